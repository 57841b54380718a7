//! The part of [`Store`] that deals with topics, retention and compaction.

use std::time::Duration;

use super::Store;
use crate::compaction::Compaction;
use crate::error::{Error, Result};
use crate::format::control::Control;
use crate::metadata::{MetadataFile, TopicOptions};
use crate::retention::{Cleaning, Trigger};
use crate::topics::Topic;

impl Store {
    /// Every topic, sorted by name.
    ///
    /// # Errors
    /// [`Error::BadMetadata`], [`Error::Closed`], or an I/O error.
    pub fn topics(&self) -> Result<Vec<Topic>> {
        self.with(|engine| {
            engine.reader().catch_up()?;
            engine.topics().list()
        })
    }

    /// One topic, if it has settings or has been put to.
    ///
    /// # Errors
    /// As for [`Store::topics`].
    pub fn topic(&self, name: &str) -> Result<Option<Topic>> {
        self.with(|engine| {
            engine.reader().catch_up()?;
            engine.topics().get(name)
        })
    }

    /// How long a topic's messages are really kept: the shorter of its own retention and the log's, or `None` for ever.
    /// For a compacted topic, that is how long every version of a key is kept.
    ///
    /// # Errors
    /// [`Error::UnknownTopic`], and otherwise as for [`Store::topics`].
    pub fn effective_retention(&self, topic: &str) -> Result<Option<Duration>> {
        self.with(|engine| {
            engine.reader().catch_up()?;
            let topic = engine.topics().require(topic)?;
            Ok(engine.topics().effective_retention(&topic))
        })
    }

    /// Durably changes a topic's settings, creating it if need be. A put needs no such step first.
    /// On a master whose puts wait for replicas, this waits for them as [`Store::flush_offsets`] does.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// use mqstore::{GetOptions, Message, TopicOptions};
    ///
    /// store.set_topic("prices", &TopicOptions::default().compact(true))?;
    /// store.put(&Message::new("prices", "3.10").key("tea"))?;
    /// store.put(&Message::new("prices", "3.20").key("tea"))?;
    /// store.compact()?;
    /// assert_eq!(store.get("prices", 0, 0, &GetOptions::default())?.len(), 1);
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidRequest`] for a bad name or options, [`Error::ReadOnly`],
    /// and otherwise as for [`Store::topics`].
    pub fn set_topic(&self, name: &str, options: &TopicOptions) -> Result<Topic> {
        self.with(|engine| {
            engine.check_writable()?;
            engine.reader().catch_up()?;
            engine.topics().set(name, options, engine.metadata_log()?)
        })
    }

    /// Durably removes the messages that were put to a topic before this call. Its settings and its
    /// groups' offsets stay, and its queues go on from their ends. The space returns with the log files.
    ///
    /// # Errors
    /// [`Error::UnknownTopic`], [`Error::BadMetadata`], and otherwise as for
    /// [`Store::put`]. After [`Error::Replication`] the messages are gone here, but perhaps not on the replicas.
    pub fn purge_topic(&self, name: &str) -> Result<()> {
        self.remove(Control::Purge(name))
    }

    /// Like [`Store::purge_topic`], and removes the topic's settings and offsets too. A later put
    /// creates it again, and its queues then go on from their old ends.
    ///
    /// # Errors
    /// As for [`Store::purge_topic`].
    pub fn delete_topic(&self, name: &str) -> Result<()> {
        self.remove(Control::Delete(name))
    }

    /// The log offset at which `topic` was last deleted. The topic's records below it belong to its earlier life.
    /// A purge does not count. This reads only memory.
    ///
    /// A deletion shows once [`Store::delete_topic`] has returned, even with [`Error::Replication`]. It goes again if a
    /// new master lacks it. A replica shows a deletion once its readers see it.
    #[doc(hidden)]
    pub fn deleted_at(&self, topic: &str) -> Option<u64> {
        self.0.engine.get().state().removals().last_deletion(topic)
    }

    fn remove(&self, control: Control<'_>) -> Result<()> {
        self.with(|engine| {
            let writers = engine.writers()?;
            let log = engine.state().log();
            let removed = engine
                .topics()
                .remove_messages(control, log, &writers.appender, engine.reader());
            // A removal that the replicas have yet to confirm is made here, so its other half must follow.
            if !matches!(removed, Ok(()) | Err(Error::Replication { .. })) {
                return removed;
            }
            // A crash before this leaves an empty topic, which can be deleted again.
            if let Control::Delete(name) = control {
                writers.metadata_log.delete_topic(name)?;
            }
            removed?;
            writers.cleaner.remove_purged()
        })
    }

    /// A number that rises whenever a topic's or a group's settings change, as they do on a replica when its master's
    /// do. Whoever keeps a copy of those settings can tell by it, at the cost of one load, that the copy is stale.
    #[doc(hidden)]
    pub fn metadata_version(&self) -> u64 {
        self.0.engine.get().state().metadata().version()
    }

    /// A file of `config/` as JSON, with the members that only RocketMQ uses. Brokers hand these to their replicas.
    ///
    /// # Errors
    /// [`Error::BadMetadata`].
    pub fn export_metadata(&self, file: MetadataFile) -> Result<String> {
        self.with(|engine| engine.state().metadata().export(file))
    }

    /// Durably replaces a file of `config/` with JSON that this store, or a RocketMQ broker, exported.
    /// A change that another thread has made since the export is overwritten.
    ///
    /// # Errors
    /// [`Error::InvalidRequest`] if `json` is not such a file, and otherwise as for
    /// [`Store::create_group`].
    pub fn import_metadata(&self, file: MetadataFile, json: impl AsRef<[u8]>) -> Result<()> {
        self.with(|engine| {
            engine.metadata_log()?.import(file, json.as_ref())?;
            engine.state().compacted_topics().update_disk_reserve();
            Ok(())
        })
    }

    /// Keeps retention from deleting the log from this offset on, as a broker does for the messages
    /// that it has yet to deliver. `None` lifts that. [`Config::keep_from`](crate::Config::keep_from) does so from the open.
    /// Unlike [`Store::set_hold`], this is not saved, and a topic's own retention does not wait for it.
    /// Moving it past a file that only it has kept starts a background cleaning at once: see [`Store::wanted_log_start`].
    pub fn keep_from(&self, log_offset: Option<u64>) {
        self.0.engine.keep_from(log_offset);
    }

    /// Runs retention now, at whatever hour. Records that readers hold stay valid.
    ///
    /// # Errors
    /// [`Error::Damaged`] or [`Error::DiskFull`] if a compacted
    /// topic's messages cannot be saved, and their log files therefore stay; [`Error::ReadOnly`];
    /// otherwise as for [`Store::topics`].
    pub fn clean(&self) -> Result<Cleaning> {
        self.clean_for(Trigger::Manual)
    }

    pub(crate) fn clean_for(&self, trigger: Trigger) -> Result<Cleaning> {
        self.with(|engine| engine.writers()?.cleaner.clean(trigger))
    }

    /// Works out what [`Store::clean`] would delete, short of what hooks hold back. It changes
    /// nothing, and works on a read-only store.
    ///
    /// # Errors
    /// As for [`Store::topics`].
    pub fn plan_clean(&self) -> Result<Cleaning> {
        self.plan_clean_for(Trigger::Manual)
    }

    #[cfg(feature = "broker")]
    pub(crate) fn change_retention(&self, retention: Option<Duration>) -> Result<()> {
        self.with(|engine| {
            engine.check_writable()?;
            let state = engine.state();
            state.holds().change_retention(state.config(), retention)
        })
    }

    pub(crate) fn plan_clean_for(&self, trigger: Trigger) -> Result<Cleaning> {
        self.with(|engine| {
            engine.reader().catch_up()?;
            engine.retention().preview(trigger)
        })
    }

    /// Compacts the compacted topics now, up to the end of the log. In the background, a message is
    /// compacted only when its log file expires.
    ///
    /// # Errors
    /// As for [`Store::clean`].
    pub fn compact(&self) -> Result<Compaction> {
        self.with(|engine| engine.writers()?.cleaner.compact())
    }
}
