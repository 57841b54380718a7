//! A replica's appends: records that have their places already.

use super::Appender;
use super::obstacle::{Obstacle, Turn};
use crate::clock::StoreClock;
use crate::commit_log::{Check, Cursor, Step};
use crate::error::{Error, Result};
use crate::format::record::Record;
use crate::queue_map::QueueMap;

impl Appender {
    /// Appends checked records, the first of which starts at the log's end.
    pub fn copy(&self, mut records: &[Record<'_>]) -> Result<()> {
        let (log, marks) = (&self.parts.log, &self.parts.marks);
        while !records.is_empty() {
            marks.check_not_halted()?;
            let mut obstacle = self.obstacle(Turn::Overdue);
            let mut writer = log.writer.lock();
            if writer.is_sealed() {
                return Err(Error::Closed);
            }
            while let Some((record, rest)) = records.split_first().filter(|_| obstacle.is_none()) {
                obstacle = writer.make_room(log, record.as_bytes().len())?.map(Obstacle::Log);
                if obstacle.is_none() {
                    assert_eq!(writer.position(), record.log_offset(), "a copied record must keep its place");
                    writer.append_copy(record.as_bytes());
                    writer.clock = StoreClock::after(record.store_timestamp());
                    marks.written.set(writer.position());
                    records = rest;
                }
            }
            drop(writer);
            marks.written.notify(marks.written.get());
            obstacle.map_or(Ok(()), |obstacle| self.wait_out(obstacle))?;
        }
        Ok(())
    }

    /// Closes the file that starts at `base`, as the master has.
    pub fn copy_blank(&self, base: u64) -> Result<()> {
        self.end_file(base, || Ok(()))
    }

    /// Before the first put after copying: finds the queues' ends among the records that are not dispatched.
    pub fn learn_queue_ends(&self) -> Result<()> {
        let (log, marks) = (&self.parts.log, &self.parts.marks);
        let (mut ends, mut cursor) = (QueueMap::default(), Cursor::at(marks.dispatched.get()));
        loop {
            match cursor.next(&log.files, marks.committed().get(), Check::Frame)? {
                Step::Record(record) if record.transaction().is_queued() => {
                    *ends.get_or_insert_with(record.topic_bytes(), record.queue_id(), || 0) = record.queue_offset() + 1;
                }
                Step::Record(_) => {}
                Step::End => break,
                Step::Invalid(flaw) => return Err(log.files.damage(cursor.position(), flaw).into()),
            }
        }
        log.writer.lock().queue_ends = ends;
        Ok(())
    }
}
