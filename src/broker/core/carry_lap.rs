//! Keeping waiting messages from being carried round in circles.
//!
//! Forced cleaning or `retentionBytes` may want more room than there is to free, and so want the copies' files at once.

use std::time::Duration;

/// Copies are carried again after this time at the latest, if retention wants their files.
pub const MAX_REST: Duration = Duration::from_secs(60);

/// The carrying of what lay below one log offset.
#[derive(Default)]
pub struct CarryLap {
    /// Where the log ended when the lap began. The lap's copies lie behind that.
    start: u64,
    copied_bytes: u64,
    /// The clock's elapsed time at the last copy.
    last_copy_at: Duration,
}

impl CarryLap {
    /// How far to carry, up to `wanted`. A new lap begins only if it frees room that is not the last lap's copies.
    pub fn horizon(&mut self, wanted: u64, log_end: u64, elapsed: Duration) -> u64 {
        if wanted <= self.start {
            return wanted;
        }
        let other_bytes = log_end.saturating_sub(self.start + self.copied_bytes);
        if other_bytes < self.copied_bytes / 3 && elapsed < self.last_copy_at + MAX_REST {
            return self.start;
        }
        self.start = log_end;
        self.copied_bytes = 0;
        wanted
    }

    /// The log has grown by `bytes` during a round of carrying. Producers may have written some of those, so the lap
    /// counts no more than `max_bytes` in all.
    pub fn note_copies(&mut self, bytes: u64, max_bytes: u64, elapsed: Duration) {
        if bytes > 0 {
            self.copied_bytes = (self.copied_bytes + bytes).min(max_bytes);
            self.last_copy_at = elapsed;
        }
    }
}
