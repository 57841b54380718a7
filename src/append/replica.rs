//! A replica's appends: records to which the master has given their offsets already.

use super::Appender;
use super::backpressure::{Origin, Stall};
use crate::commit_log::{Check, Cursor, Step};
use crate::error::Result;
use crate::format::atomic_write::WriteHeader;
use crate::format::record::Record;
use crate::queue_map::QueueMap;

impl Appender {
    /// Appends checked records from the master, the first of which starts at the log's end.
    /// The log never ends between two of `records` that belong to one atomic write.
    pub fn copy(&self, mut records: &[Record<'_>]) -> Result<()> {
        let log = &*self.log;
        let written = log.positions().written();
        let mut replayer = self.replayer.lock();
        while !records.is_empty() {
            log.health().check_not_halted()?;
            let mut stall = self.backpressure.stall(Origin::Master);
            let mut writer = log.lock_writer();
            writer.check_not_sealed()?;
            while stall.is_none() && !records.is_empty() {
                let (unit, rest) = records.split_at(first_unit_len(records));
                let len = unit.iter().map(|record| record.as_bytes().len()).sum();
                stall = writer.make_room(log, len)?.map(Stall::Log);
                if stall.is_none() {
                    for record in unit {
                        writer.append_copy(record);
                        replayer.replay(record);
                    }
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

/// How many of `records`, which are not empty, go into the log together: a whole atomic write, or else one.
#[inline]
fn first_unit_len(records: &[Record<'_>]) -> usize {
    match WriteHeader::of(&records[0]) {
        Some(header) => records.partition_point(|record| record.end() <= header.end),
        None => 1,
    }
}
