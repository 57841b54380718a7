//! How far a long pass over the log has come.

/// A report from [`verify`](crate::verify), [`rebuild`](crate::rebuild), [`repair`](crate::repair), [`backup`](crate::backup) and the like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What the pass does, in a word or two for people to read.
    pub pass: &'static str,
    /// The bytes of log that it has covered.
    pub done: u64,
    /// The bytes that it will cover, as far as that is known.
    pub total: u64,
}

/// Passes reports on, but not for every record.
pub(crate) struct ProgressReporter<'a> {
    report: Option<&'a mut dyn FnMut(Progress)>,
    pass: &'static str,
    span: std::ops::Range<u64>,
    next_at: u64,
}

impl<'a> ProgressReporter<'a> {
    const STRIDE: u64 = 4 << 20;

    pub fn new(report: Option<&'a mut dyn FnMut(Progress)>) -> Self {
        Self { report, pass: "", span: 0..0, next_at: 0 }
    }

    pub fn begin(&mut self, pass: &'static str, span: std::ops::Range<u64>) {
        (self.pass, self.next_at, self.span) = (pass, 0, span.clone());
        self.reach(span.start);
    }

    #[inline]
    pub fn reach(&mut self, offset: u64) {
        if let Some(report) = self.report.as_mut().filter(|_| offset >= self.next_at) {
            let total = self.span.end.saturating_sub(self.span.start);
            report(Progress { pass: self.pass, done: offset.saturating_sub(self.span.start).min(total), total });
            self.next_at = (offset + Self::STRIDE).min(self.span.end.max(offset + 1));
        }
    }
}
