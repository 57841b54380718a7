//! Appending changes of metadata, as write headers without members.

use std::ops::Range;

use super::Appender;
use super::backpressure::{Origin, Stall};
use crate::commit_log::LogWriter;
use crate::error::Result;
use crate::format::atomic_write::{WholeWrite, WriteHeader};
use crate::format::control::Control;
use crate::format::draft::{Draft, Placement, Rules};

/// Changes are encoded under the append lock, so a record gets about this many bytes of them at most.
const MAX_TARGET_LEN: usize = 16 << 10;

/// How many bytes of changes one record takes.
#[derive(Clone, Copy)]
pub(crate) struct ChangeLimits {
    /// No change is added to a record that has this many.
    pub target_len: usize,
    /// More would not fit in a log file.
    pub max_len: usize,
}

enum Attempt {
    Placed(Range<u64>),
    NothingToLog,
    Stalled(Stall),
}

impl Appender {
    pub fn change_limits(&self) -> ChangeLimits {
        let max_len = self.max_unit_len() - self.header_size(0, 0);
        ChangeLimits {
            target_len: MAX_TARGET_LEN.min(max_len / 4),
            max_len,
        }
    }

    /// Whether the store is a master, though perhaps with too few replicas for puts, or does not replicate.
    pub fn is_master(&self) -> bool {
        self.admission.check_master().is_ok()
    }

    /// Appends the changes that `encode` returns, and returns their log offsets, or `None` if there are none.
    ///
    /// `encode` runs under the append lock, perhaps more than once, so that it sees every earlier change.
    /// `on_placed` runs under the same hold of the lock. No disk limit, and no lack of replicas, stops the record.
    pub fn log_changes(
        &self,
        mut encode: impl FnMut() -> Vec<u8>,
        on_placed: impl Fn(&WholeWrite<'_>),
    ) -> Result<Option<Range<u64>>> {
        loop {
            match self.try_log_changes(&mut encode, &on_placed)? {
                Attempt::Placed(log_range) => return Ok(Some(log_range)),
                Attempt::NothingToLog => return Ok(None),
                Attempt::Stalled(stall) => self.backpressure.wait(stall)?,
            }
        }
    }

    fn try_log_changes(
        &self,
        encode: &mut impl FnMut() -> Vec<u8>,
        on_placed: &impl Fn(&WholeWrite<'_>),
    ) -> Result<Attempt> {
        let log = &*self.log;
        log.health().check_not_halted()?;
        if let Some(stall) = self.backpressure.stall(Origin::Control) {
            return Ok(Attempt::Stalled(stall));
        }
        let mut writer = log.lock_writer();
        writer.check_not_sealed()?;
        self.admission.check_master()?;
        let changes = encode();
        if changes.is_empty() {
            return Ok(Attempt::NothingToLog);
        }
        let len = self.header_size(0, changes.len());
        if let Some(needs_room) = writer.make_room(log, len)? {
            return Ok(Attempt::Stalled(Stall::Log(needs_room)));
        }
        let start = writer.position();
        let store_timestamp = writer.stamp(log.files().disk().now_ms());
        self.append_header(
            &mut writer,
            &WriteHeader::encode(std::iter::empty(), &changes),
            store_timestamp,
        );
        let log_range = start..writer.position();
        on_placed(&WholeWrite {
            log_range: log_range.clone(),
            store_timestamp,
            changes: &changes,
        });
        log.publish_written(writer, len);
        Ok(Attempt::Placed(log_range))
    }

    /// The size of the header record of a write with this many members and bytes of changes.
    #[inline]
    pub(super) fn header_size(&self, member_count: usize, changes_len: usize) -> usize {
        self.empty_control_size + WriteHeader::body_len(member_count, changes_len)
    }

    #[inline]
    pub(super) fn append_header(&self, writer: &mut LogWriter, body: &[u8], store_timestamp: i64) {
        let message = Control::message(body);
        let placement = Placement {
            log_offset: writer.position(),
            queue_offset: 0,
            store_timestamp,
        };
        writer.append(&Draft::unchecked(&message, &control_rules(self.rules)), placement);
    }

    /// Waits until the in-sync set has the log up to `end`, if puts here wait for that.
    pub fn await_confirmed(&self, end: u64) -> Result<()> {
        self.acknowledger.require_confirmed(end)
    }
}

/// Control records always have the whole-record checksum.
pub(super) fn control_rules(rules: Rules) -> Rules {
    Rules {
        record_crc: true,
        ..rules
    }
}
