//! Turns a stored record back into a message that can be put.

use super::compression::COMPRESSION_BITS;
use super::record::Record;
use crate::message::Message;

/// A message with the record's topic, queue, body, tag, keys, properties, flag, born time and born host. It borrows
/// them from the record. A compressed body stays compressed, and is flagged as such.
///
/// The message is a plain, first-time one: it has neither the record's transaction state, nor its count of
/// redeliveries, its store host, or the properties that the store writes itself.
///
/// ```
/// # let scratch = tempfile::tempdir().unwrap();
/// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
/// # store.put(&mqstore::Message::new("orders", "paid").key("order-7"))?;
/// use mqstore::{GetOptions, Message, QueryOptions};
///
/// for record in &store.get("orders", 0, 0, &GetOptions::default())? {
///     store.put(&Message::from(&record).topic("archive"))?;
/// }
/// assert_eq!(store.query("archive", "order-7", &QueryOptions::default())?.len(), 1);
/// # Ok::<(), mqstore::Error>(())
/// ```
impl<'a> From<&Record<'a>> for Message<'a> {
    fn from(record: &Record<'a>) -> Self {
        let mut message = Message::new(record.topic(), record.body())
            .queue(record.queue_id())
            .flag(record.flag())
            .sys_flag(record.sys_flag() & COMPRESSION_BITS)
            .born_timestamp(record.born_timestamp())
            .born_host(record.born_host());
        // The tag and the keys are among the properties.
        for (name, value) in record.properties() {
            message = message.property(name, value);
        }
        message
    }
}
