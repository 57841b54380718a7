//! Which master wrote which stretch of the log, and RocketMQ's `epochFileCheckpoint`, which keeps that.

use super::record::masked;

/// One master's term, and the log offset at which it began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch {
    pub number: u32,
    pub start: u64,
}

/// Numbers and starts both rise.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epochs(pub Vec<Epoch>);

impl Epochs {
    pub fn last_number(&self) -> u32 {
        self.0.last().map_or(0, |epoch| epoch.number)
    }

    /// Adds an epoch that is newer than all others, and forgets those that thus wrote nothing. Returns whether it was.
    pub fn begin(&mut self, epoch: Epoch) -> bool {
        let is_new = epoch.number > self.last_number();
        if is_new {
            self.cut_at(epoch.start);
            self.0.push(epoch);
        }
        is_new
    }

    pub fn cut_at(&mut self, log_offset: u64) {
        self.0.retain(|epoch| epoch.start < log_offset);
    }

    /// The epoch that has `log_offset`, and its end. The first also stands for what was written before any.
    pub fn at(&self, log_offset: u64) -> Option<(Epoch, u64)> {
        let index = self.0.partition_point(|epoch| epoch.start <= log_offset).saturating_sub(1);
        Some((*self.0.get(index)?, self.end_of(index, u64::MAX)))
    }

    fn end_of(&self, index: usize, log_end: u64) -> u64 {
        self.0.get(index + 1).map_or(log_end, |next| next.start.min(log_end))
    }

    /// How far our log and a master's are the same; `None` if they have nothing to do with each other.
    pub fn common_end(&self, log_end: u64, masters: &Self, masters_end: u64) -> Option<u64> {
        let Some(first) = self.0.first().filter(|first| first.start < log_end) else { return Some(log_end) };
        let shared = self.0.iter().enumerate().rev().find_map(|(index, epoch)| {
            let masters_index = masters.0.iter().position(|other| other == epoch)?;
            Some(self.end_of(index, log_end).min(masters.end_of(masters_index, masters_end)))
        });
        // A master that got nothing of the very first epoch has forgotten it.
        let replaces_ours = |other: &&Epoch| other.start == first.start && other.number > first.number;
        shared.or(masters.0.iter().find(replaces_ours).map(|epoch| epoch.start))
    }

    pub fn encode(&self) -> String {
        let lines: String = self.0.iter().map(|epoch| format!("{}-{}\n", epoch.number, epoch.start)).collect();
        format!("{}\n{}\n{lines}", self.0.len(), masked(crc32fast::hash(lines.as_bytes())))
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [count, crc, lines] = str::from_utf8(bytes).ok()?.splitn(3, '\n').collect::<Vec<_>>().try_into().ok()?;
        let epoch = |line: &str| {
            let (number, start) = line.split_once('-')?;
            Some(Epoch { number: number.parse().ok()?, start: start.parse().ok()? })
        };
        let epochs = Self(lines.lines().map(epoch).collect::<Option<_>>()?);
        let is_whole =
            count.parse() == Ok(epochs.0.len()) && crc.parse() == Ok(masked(crc32fast::hash(lines.as_bytes())));
        (is_whole && epochs.is_in_order()).then_some(epochs)
    }

    pub fn is_in_order(&self) -> bool {
        self.0.is_sorted_by(|one, next| one.number < next.number && one.start <= next.start)
    }
}
