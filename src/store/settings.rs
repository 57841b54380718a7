//! The part of [`Store`] that gives the settings of one topic or group from memory.

use std::sync::Arc;

use super::Store;
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;
use crate::format::changes::TableId;
use crate::metadata::{GroupSettings, TopicSettings};

impl Store {
    /// A topic's row in `topics.json`. A topic that has only been put to has none.
    /// This takes one short lock and never waits for the disk, so a server can call it for every request.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// store.set_topic("orders", &mqstore::TopicOptions::default().queues(4))?;
    /// assert_eq!(store.topic_settings("orders")?.unwrap().write_queues, 4);
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::BadMetadata`].
    pub fn topic_settings(&self, name: &str) -> Result<Option<Arc<TopicSettings>>> {
        self.with(|engine| engine.state().metadata().topic(name))
    }

    /// A group's row in `subscriptionGroup.json`. A group that has only committed offsets has none.
    /// This is as cheap as [`Store::topic_settings`].
    ///
    /// # Errors
    /// [`Error::BadMetadata`].
    pub fn group_settings(&self, name: &str) -> Result<Option<Arc<GroupSettings>>> {
        self.with(|engine| engine.state().metadata().group(name))
    }

    /// What `look` makes of the tables of topics, groups and offsets.
    #[cfg(feature = "broker")]
    pub(crate) fn with_metadata<T>(&self, look: impl FnOnce(&crate::metadata::Metadata) -> T) -> T {
        look(self.0.engine.get().state().metadata())
    }

    #[cfg(feature = "broker")]
    #[inline]
    pub(crate) fn serve_waiting_readers(&self) {
        self.0.engine.get().dispatcher().serve_waiting_readers();
    }

    /// How many topics have [settings](Store::topic_settings). It is 0 if `topics.json` could not be loaded.
    #[doc(hidden)]
    pub fn topic_count(&self) -> usize {
        self.0.engine.get().state().metadata().table_len(TableId::Topics)
    }

    /// How many groups have [settings](Store::group_settings). It is 0 if `subscriptionGroup.json` could not be loaded.
    #[doc(hidden)]
    pub fn group_count(&self) -> usize {
        self.0.engine.get().state().metadata().table_len(TableId::Groups)
    }
}
