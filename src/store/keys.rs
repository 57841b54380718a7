//! The latest value of a key.

use super::Store;
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;
use crate::read::OwnedRecord;

impl Store {
    /// The latest value of `key` in `topic`: the newest message with that key, in any of the topic's queues.
    /// It is `None` if there is no such message, or if that message has an empty body, and so is a tombstone.
    ///
    /// As in compaction, a message's key is its whole `KEYS` property: one with the keys `a` and `b` has the key `a b`.
    /// The call takes a few reads for each queue, however much compacted data there is. In a topic that is not
    /// compacted, a value lasts as long as its log file.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// use mqstore::{Message, TopicOptions};
    ///
    /// store.set_topic("prices", &TopicOptions::default().compact(true))?;
    /// store.put(&Message::new("prices", "3.10").key("tea"))?;
    /// store.put(&Message::new("prices", "3.20").key("tea"))?;
    /// assert_eq!(store.get_latest("prices", "tea")?.unwrap().record().body(), b"3.20");
    ///
    /// store.put(&Message::new("prices", "").key("tea"))?;
    /// assert!(store.get_latest("prices", "tea")?.is_none());
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidSetting`] if the store has no usable key index; [`Error::InvalidRequest`] if `key` is blank;
    /// [`Error::Damaged`] if a damaged record may be the latest; [`Error::CatchingUp`]; [`Error::Closed`];
    /// or an I/O error.
    pub fn get_latest(&self, topic: &str, key: &str) -> Result<Option<OwnedRecord>> {
        self.with(|engine| engine.reader().get_latest(topic, key))
    }
}
