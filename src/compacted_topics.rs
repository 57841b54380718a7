//! Which topics are compacted, and the disk space that is reserved for them.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::commit_log::LogFiles;
use crate::compacted::Compacted;
use crate::error::Result;
use crate::metadata::Metadata;
use crate::removals::Removals;

pub(crate) struct CompactedTopics {
    metadata: Arc<Metadata>,
    compacted: Arc<Compacted>,
    removals: Arc<Removals>,
    log_files: Arc<LogFiles>,
}

impl CompactedTopics {
    pub fn new(
        metadata: Arc<Metadata>,
        compacted: Arc<Compacted>,
        removals: Arc<Removals>,
        log_files: Arc<LogFiles>,
    ) -> Self {
        Self {
            metadata,
            compacted,
            removals,
            log_files,
        }
    }

    /// Whether `topic` is compacted. Where its settings do not say, as after RocketMQ 4 has dropped the attribute,
    /// having compacted data keeps it so.
    pub fn contains(&self, topic: &str) -> Result<bool> {
        let settings = self.metadata.topic(topic)?;
        if let Some(is_compacted) = settings.and_then(|settings| settings.compact) {
            return Ok(is_compacted);
        }
        let deleted_at = self.removals.of(topic).deleted_at;
        Ok(self
            .compacted
            .of_topic(topic)
            .iter()
            .any(|queue| queue.manifest.log_end > deleted_at))
    }

    /// The compacted topics, sorted.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut candidates: BTreeSet<String> = self.metadata.topics()?.into_keys().collect();
        candidates.extend(self.compacted.all().iter().map(|queue| queue.topic.clone()));
        let mut names = Vec::new();
        for topic in candidates {
            if self.contains(&topic)? {
                names.push(topic);
            }
        }
        Ok(names)
    }

    /// Has the log leave two files' worth of disk free while any topic is compacted. Without room to copy a log
    /// file's compacted messages, retention could never delete that file.
    pub fn update_disk_reserve(&self) {
        let topics = self.metadata.topics().unwrap_or_default();
        let is_configured = topics.values().any(|topic| topic.compact == Some(true));
        let is_needed = is_configured || !self.compacted.all().is_empty();
        self.log_files
            .reserve_free_space(if is_needed { 2 * self.log_files.file_len() } else { 0 });
    }
}
