//! Progress reports for long passes over the log.

use std::ops::Range;

/// A progress report from [`verify`](crate::verify), [`rebuild`](crate::rebuild), [`repair`](crate::repair),
/// [`backup`](crate::backup) and the like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What the pass does, in a word or two for people to read.
    pub pass: &'static str,
    /// The bytes of log that the pass has covered.
    pub done: u64,
    /// The bytes that the pass will cover, as far as that is known.
    pub total: u64,
}

/// Calls the caller's progress callback, if there is one, every few MiB and not for every record.
pub(crate) struct ProgressReporter<'a> {
    callback: Option<&'a mut dyn FnMut(Progress)>,
    pass: &'static str,
    /// The log offsets that the current pass covers.
    span: Range<u64>,
    /// The log offset at which the next report is due.
    next_report_at: u64,
}

impl<'a> ProgressReporter<'a> {
    const BYTES_PER_REPORT: u64 = 4 << 20;

    pub fn new(callback: Option<&'a mut dyn FnMut(Progress)>) -> Self {
        Self {
            callback,
            pass: "",
            span: 0..0,
            next_report_at: 0,
        }
    }

    /// Starts a pass over the log offsets in `span`, and makes the first report of that pass.
    pub fn begin(&mut self, pass: &'static str, span: Range<u64>) {
        self.pass = pass;
        self.span = span;
        self.next_report_at = 0;
        self.reach(self.span.start);
    }

    /// Notes that the pass has reached `log_offset`, and makes a report if one is due.
    #[inline]
    pub fn reach(&mut self, log_offset: u64) {
        let Some(callback) = &mut self.callback else { return };
        if log_offset < self.next_report_at {
            return;
        }
        let total = self.span.end.saturating_sub(self.span.start);
        let done = log_offset.saturating_sub(self.span.start).min(total);
        callback(Progress {
            pass: self.pass,
            done,
            total,
        });
        // A report is always due at the end of the span, but never twice for one log offset.
        let latest = self.span.end.max(log_offset + 1);
        self.next_report_at = (log_offset + Self::BYTES_PER_REPORT).min(latest);
    }
}
