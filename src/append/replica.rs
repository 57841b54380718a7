//! A replica's appends: records to which the master has given their offsets already.

use super::Appender;
use super::backpressure::{Origin, Stall};
use crate::commit_log::{Check, Cursor, Step};
use crate::error::Result;
use crate::format::record::Record;
use crate::queue_map::QueueMap;

impl Appender {
    /// Appends checked records from the master, the first of which starts at the log's end.
    pub fn copy(&self, mut records: &[Record<'_>]) -> Result<()> {
        let log = &*self.log;
        let written = log.positions().written();
        while !records.is_empty() {
            log.health().check_not_halted()?;
            let mut stall = self.backpressure.stall(Origin::Master);
            let mut writer = log.lock_writer();
            writer.check_not_sealed()?;
            while stall.is_none()
                && let Some((record, rest)) = records.split_first()
            {
                stall = writer.make_room(log, record.as_bytes().len())?.map(Stall::Log);
                if stall.is_none() {
                    writer.append_copy(record);
                    written.set(writer.position());
                    records = rest;
                }
            }
            drop(writer);
            written.notify(written.get());
            if let Some(stall) = stall {
                self.backpressure.wait(stall)?;
            }
        }
        Ok(())
    }

    /// Closes the log file that starts at `base` with a blank record, as the master has.
    pub fn copy_blank(&self, base: u64) -> Result<()> {
        self.end_file(base, || Ok(()))
    }

    /// Readies a replica that becomes the master for its first put. Copying does not track where the queues end, so
    /// this finds the ends of those queues whose last records are not yet dispatched.
    pub fn learn_queue_ends(&self) -> Result<()> {
        let files = self.log.files();
        let positions = self.log.positions();
        let mut ends = QueueMap::default();
        let mut cursor = Cursor::at(positions.dispatched().get());
        loop {
            match cursor.next(files, positions.committed().get(), Check::Lengths)? {
                Step::Record(record) if record.transaction().is_queued() => {
                    let end = ends.get_or_insert_with(record.topic_bytes(), record.queue_id(), || 0);
                    *end = record.queue_offset() + 1;
                }
                Step::Record(_) => {}
                Step::End => break,
                Step::Invalid(flaw) => return Err(files.damage(cursor.position(), flaw).into()),
            }
        }
        *self.log.lock_writer().queue_ends() = ends;
        Ok(())
    }
}
