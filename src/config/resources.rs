//! The caps on mappings and descriptors. By default they leave most of the system's limits to the embedder.

use super::{Config, setters};
use crate::disk::{Limit, most_mappings, usable_memory};

impl Config {
    setters! {
        /// How many of the log's newest bytes stay mapped (`maxMappedBytes`): by default 40% of the
        /// machine's memory, or of the container's limit. Older records are read without a mapping,
        /// and take little of the page cache.
        max_mapped_size: u64;
        /// The most log files that stay mapped for readers (`maxMappedFiles`), and as many again open
        /// without a mapping. By default an eighth of the limit on open files, up to 1024.
        max_mapped_files: u32;
        /// The most queue files that stay open (`maxOpenQueueFiles`). By default a quarter of the limit
        /// on open files, up to 4096.
        max_open_queue_files: u32;
    }

    pub(crate) fn mapped_size_cap(&self) -> u64 {
        self.max_mapped_size.unwrap_or_else(|| usable_memory() / 5 * 2)
    }

    pub(crate) fn log_files_cap(&self) -> usize {
        let by_limits = || (Limit::OpenFiles.value() / 8).min(most_mappings() / 8).clamp(4, 1024);
        self.max_mapped_files.map_or_else(by_limits, u64::from) as usize
    }

    pub(crate) fn queue_files_cap(&self) -> usize {
        self.max_open_queue_files.map_or_else(|| (Limit::OpenFiles.value() / 4).clamp(4, 4096), u64::from) as usize
    }
}
