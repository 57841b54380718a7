//! The broker's hold on the log, which keeps retention from deleting a message that still waits.

use parking_lot::Mutex;

use crate::Store;

pub struct LogHold {
    store: Store,
    log_file_size: u64,
    state: Mutex<State>,
}

struct State {
    /// The log offset from which the log is kept.
    kept_from: u64,
    highest_kept_from: u64,
    /// The lowest offset that [`LogHold::lower_to`] has had since the last [`LogHold::begin_review`].
    lowest_since_review: u64,
    /// Where the hold was before [`LogHold::suspend_release`], until a review has ended that.
    before_suspension: Option<u64>,
}

impl LogHold {
    /// Holds the whole log, until the first review has found what of it is needed.
    pub fn new(store: &Store) -> Self {
        store.keep_from(Some(0));
        Self {
            store: store.clone(),
            log_file_size: store.status().log_file_size,
            state: Mutex::new(State {
                kept_from: 0,
                highest_kept_from: 0,
                lowest_since_review: u64::MAX,
                before_suspension: None,
            }),
        }
    }

    pub fn kept_from(&self) -> u64 {
        self.state.lock().kept_from
    }

    /// The highest offset that the hold has been at. A cleaning that began back then may still delete up to there.
    pub fn highest_kept_from(&self) -> u64 {
        self.state.lock().highest_kept_from
    }

    /// Keeps the log from `log_offset` on, for an old message that begins to wait again.
    pub fn lower_to(&self, log_offset: u64) {
        let mut state = self.state.lock();
        state.lowest_since_review = state.lowest_since_review.min(log_offset);
        if log_offset < state.kept_from {
            state.kept_from = log_offset;
            self.store.keep_from(Some(log_offset));
        }
    }

    /// Holds the whole log until the next review, because old messages may wait that the last review has not seen.
    pub fn suspend_release(&self) {
        let mut state = self.state.lock();
        state.before_suspension = state.before_suspension.or(Some(state.kept_from));
        state.kept_from = 0;
        self.store.keep_from(Some(0));
    }

    /// Releases again what was released before [`Self::suspend_release`], as far as it is below `oldest_needed`.
    /// A review calls this first, since only a release of more than that must wait for the replicas.
    pub fn resume_release(&self, oldest_needed: u64) {
        let before_suspension = self.state.lock().before_suspension;
        if let Some(released_below) = before_suspension {
            self.finish_review(oldest_needed.min(released_below));
        }
    }

    /// Marks the start of a search for the oldest message that waits, which [`Self::finish_review`] ends.
    pub fn begin_review(&self) {
        self.state.lock().lowest_since_review = u64::MAX;
    }

    /// Whether moving the hold to `log_offset` would let retention delete another log file.
    pub fn would_free_file(&self, log_offset: u64) -> bool {
        log_offset / self.log_file_size > self.state.lock().kept_from / self.log_file_size
    }

    pub fn finish_review(&self, oldest_needed: u64) {
        let mut state = self.state.lock();
        state.kept_from = oldest_needed.min(state.lowest_since_review);
        state.before_suspension = None;
        state.highest_kept_from = state.highest_kept_from.max(state.kept_from);
        self.store.keep_from(Some(state.kept_from));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    #[test]
    fn a_suspension_holds_everything_and_then_gives_back_no_more_than_was_released() {
        let dir = tempfile::tempdir().unwrap();
        let hold = LogHold::new(&Store::open(dir.path(), Config::small()).unwrap());
        for (oldest_needed, expected) in [(900, 500), (200, 200)] {
            hold.finish_review(500);
            hold.suspend_release();
            hold.suspend_release();
            assert_eq!(hold.kept_from(), 0);
            hold.resume_release(oldest_needed);
            assert_eq!(hold.kept_from(), expected);
        }
        hold.resume_release(900);
        assert_eq!(hold.kept_from(), 200);
    }
}
