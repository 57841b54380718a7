//! Reading the log itself, in order, without queues or index.

use std::fmt;
use std::sync::Arc;

use super::{OwnedRecord, Reader};
use crate::checkpoint;
use crate::commit_log::{Check, Cursor, Step};
use crate::error::Result;
use crate::format::record::{Flaw, Record};

/// A walk along the log, from [`Store::scan`](crate::Store::scan).
#[must_use]
pub struct Scan {
    reader: Arc<Reader>,
    cursor: Cursor,
}

impl Scan {
    pub(crate) fn new(reader: Arc<Reader>, from: u64) -> Self {
        Self {
            reader,
            cursor: Cursor::at(from),
        }
    }

    /// The log offset at which the next call goes on.
    pub fn log_offset(&self) -> u64 {
        self.cursor.position()
    }

    /// The next message of any topic, prepared and rolled-back ones too, or `None` if there is none yet.
    ///
    /// A later call finds what has been put since: in a read-only store, by the process that is
    /// writing it, RocketMQ included. What retention deletes ahead of a scan is passed over, with a warning.
    ///
    /// # Errors
    /// After [`Error::Damaged`](crate::Error::Damaged), the next call goes on from the next good record.
    /// Otherwise as for [`Store::get`](crate::Store::get).
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        let (reader, files) = (&*self.reader, self.reader.log.files());
        reader.check_open()?;
        reader.log.positions().check_confirmed()?;
        let mut has_looked_again = false;
        let size = loop {
            let known_end = reader.log.positions().visible().get();
            let limit = if files.is_read_only() { u64::MAX } else { known_end };
            let flaw = match self.cursor.next(files, limit, Check::Checksums)? {
                Step::Record(record) if reader.is_shown(&record) => break record.as_bytes().len(),
                Step::Record(_) => continue,
                Step::End => None,
                Step::Invalid(flaw) => Some(flaw),
            };
            // What was read ahead may be older than what is there now.
            let position = self.cursor.position();
            self.cursor = Cursor::at(position);
            if position < files.start() {
                log::warn!(
                    "the log has expired from offset {position} to {}, which a scan had yet to read",
                    files.start()
                );
                self.cursor = Cursor::at(files.start());
            } else if !std::mem::replace(&mut has_looked_again, true) {
                reader.catch_up()?;
                // The writer removes an empty file at its close, and makes another of that name later.
                if files.is_read_only() && position >= known_end {
                    files.release();
                }
            } else {
                return flaw
                    .map_or(Ok(()), |flaw| step_over(&mut self.cursor, reader, flaw, known_end))
                    .map(|()| None);
            }
        };
        Ok(self.cursor.last_record(size))
    }

    /// Moves on to the next good record, however far that is, and says whether there is one.
    ///
    /// In a crashed store that is open read-only, this leads past the log's end into the
    /// [torn tail](crate::RecoveryReport::torn_tail), whose whole records recovery will cut too.
    ///
    /// # Errors
    /// An I/O error.
    pub fn skip_to_good_record(&mut self) -> Result<bool> {
        let parts = &self.reader;
        let limit = if parts.log.files().is_read_only() {
            u64::MAX
        } else {
            parts.log.positions().visible().get()
        };
        let next = parts.log.files().next_good_record(self.log_offset(), limit)?;
        self.cursor = Cursor::at(next.unwrap_or(self.log_offset()));
        Ok(next.is_some())
    }
}

/// Beyond `known_end` a bad record is one that is being written, or that a recovery is about to
/// cut, until the writer's checkpoint vouches for it.
fn step_over(cursor: &mut Cursor, reader: &Reader, flaw: Flaw, known_end: u64) -> Result<()> {
    let (files, position) = (reader.log.files(), cursor.position());
    let vouched_for = checkpoint::read(files.disk(), files.layout())?.map_or(0, |checkpoint| checkpoint.log_mark);
    let is_still_bad = || {
        Cursor::at(position)
            .next(files, u64::MAX, Check::Checksums)
            .map(|step| matches!(step, Step::Invalid(_)))
    };
    if position < known_end || position < vouched_for && is_still_bad()? && position >= files.start() {
        cursor.skip_damage(files, known_end.max(vouched_for))?;
        return Err(files.damage(position, flaw).into());
    }
    Ok(())
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan")
            .field("position", &self.log_offset())
            .finish_non_exhaustive()
    }
}

impl Reader {
    pub fn get_covering(&self, log_offset: u64) -> Result<Option<OwnedRecord>> {
        self.catch_up()?;
        let (files, end) = (self.log.files(), self.log.positions().visible().get());
        let longest = self.config.max_message_size + (64 << 10);
        let start = if (files.start()..end).contains(&log_offset) {
            files.last_start_near(log_offset, longest)?
        } else {
            None
        };
        let found = start.map_or(Ok(None), |start| self.get_at(start))?;
        Ok(found.filter(|found| found.record().end() > log_offset))
    }
}
