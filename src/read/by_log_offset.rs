//! Reading single records by their log offsets.

use super::records::RecordSpan;
use super::{OwnedRecord, Reader, Records};
use crate::commit_log::{Check, Cursor, Step};
use crate::error::Result;
use crate::format::record::{Flaw, Record};

/// No record is expected to exceed `maxMessageSize` by more than this.
const MAX_RECORD_OVERHEAD: u64 = 64 << 10;

/// What [`Reader::add_record_at`] has found at a log offset.
pub(super) enum Lookup {
    Added,
    /// The log offset has expired, or has no record that users may see and that the caller wants.
    NotFound,
    /// No valid record starts at the log offset.
    Invalid(Flaw),
}

impl Reader {
    /// The message whose record starts exactly at `log_offset`.
    pub fn get_at(&self, log_offset: u64) -> Result<Option<OwnedRecord>> {
        self.check_open()?;
        if log_offset >= self.visible_end() {
            self.catch_up()?;
        }
        let mut records = Records::default();
        match self.add_record_at(&mut records, log_offset, |_| true)? {
            Lookup::Added => {
                self.log.positions().check_confirmed()?;
                Ok(Some(OwnedRecord::in_file(records)))
            }
            Lookup::Invalid(flaw @ (Flaw::BodyCrc | Flaw::RecordCrc | Flaw::NoRecordCrc | Flaw::Properties)) => {
                Err(self.log.files().damage(log_offset, flaw).into())
            }
            // Any other flaw could as well mean that no record ever started here.
            Lookup::Invalid(_) | Lookup::NotFound => Ok(None),
        }
    }

    /// The message whose record contains the byte at `log_offset`.
    pub fn get_covering(&self, log_offset: u64) -> Result<Option<OwnedRecord>> {
        self.catch_up()?;
        let files = self.log.files();
        let visible_end = self.visible_end();
        if !(files.start()..visible_end).contains(&log_offset) {
            return Ok(None);
        }
        let max_record_len = self.config.max_message_size + MAX_RECORD_OVERHEAD;
        let Some(start) = files.find_record_start_backward(log_offset, max_record_len)? else {
            return Ok(None);
        };
        let found = self.get_at(start)?;
        Ok(found.filter(|found| found.record().end() > log_offset))
    }

    /// Adds the record that starts at `log_offset` to `records`, if users may see it and `is_wanted` accepts it.
    pub(super) fn add_record_at(
        &self,
        records: &mut Records,
        log_offset: u64,
        is_wanted: impl Fn(&Record<'_>) -> bool,
    ) -> Result<Lookup> {
        let files = self.log.files();
        if log_offset < files.start() {
            return Ok(Lookup::NotFound);
        }
        let mut cursor = Cursor::at(log_offset);
        let record = match cursor.next(files, self.visible_end(), Check::Checksums)? {
            Step::Record(record) => record,
            // A file that has expired during the read is missing, which is no damage.
            Step::Invalid(_) if log_offset < files.start() => return Ok(Lookup::NotFound),
            Step::Invalid(flaw) => return Ok(Lookup::Invalid(flaw)),
            Step::End => return Ok(Lookup::NotFound),
        };
        let is_match = record.log_offset() == log_offset && self.is_shown(&record) && is_wanted(&record);
        if !is_match {
            return Ok(Lookup::NotFound);
        }
        let size = record.as_bytes().len() as u32;
        let Some(view) = cursor.into_view() else {
            return Ok(Lookup::NotFound);
        };
        records.push_view(view, &[RecordSpan { log_offset, size }]);
        Ok(Lookup::Added)
    }
}
