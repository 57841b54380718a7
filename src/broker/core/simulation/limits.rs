//! The limits under which a seed runs. Sizes are in log files.

use super::node::LOG_FILE_SIZE;
use crate::Config;

/// One seed in so many has no limits and no faults, so that no call of it may be refused.
const SEEDS_PER_AMPLE_SEED: u64 = 4;

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub has_faults: bool,
    pub max_log_files: Option<u64>,
    pub retained_files: Option<u64>,
    pub cleans_forcibly: bool,
    /// Whether a failover may come right after a receive, before any review has seen the new leases.
    pub fails_over_after_receives: bool,
    /// The disks of the first master and of the first replica.
    pub disk_files: [Option<u64>; 2],
}

impl Limits {
    pub fn pick(seed: u64, random: &mut fastrand::Rng) -> Self {
        if seed % SEEDS_PER_AMPLE_SEED == 1 {
            return Self::default();
        }
        let mut limits = Self {
            has_faults: true,
            fails_over_after_receives: seed.is_multiple_of(2),
            cleans_forcibly: random.u32(0..4) == 0,
            retained_files: (random.u32(0..4) == 0).then(|| random.u64(4..=12)),
            ..Self::default()
        };
        match random.u32(0..6) {
            0..3 => limits.max_log_files = Some(random.u64(4..=12)),
            3..5 => limits.disk_files = [Some(random.u64(6..=13)), Some(random.u64(6..=13))],
            _ => limits.disk_files = [None, Some(random.u64(6..=13))],
        }
        limits
    }

    /// Whether a log file may be deleted before it has expired.
    pub fn deletes_by_size(&self) -> bool {
        self.cleans_forcibly || self.retained_files.is_some()
    }

    pub fn apply(&self, mut config: Config) -> Config {
        if let Some(count) = self.max_log_files {
            config = config.max_log_size(count * LOG_FILE_SIZE);
        }
        if let Some(count) = self.retained_files {
            config = config.retention_size(count * LOG_FILE_SIZE);
        }
        config.clean_forcibly(self.cleans_forcibly)
    }
}
