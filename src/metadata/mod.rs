//! Topics, groups and consumer offsets, in RocketMQ's `config/*.json`.

mod document;
mod groups;
mod offsets;
mod topics;

pub(crate) use groups::Groups;
pub(crate) use offsets::{Commit, Offsets};
pub use topics::TopicOptions;
pub(crate) use topics::Topics;

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::layout::Layout;
use document::Document;

/// One of RocketMQ's files in `config/`, for [`Store::export_metadata`](crate::Store::export_metadata).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MetadataFile {
    /// `topics.json`
    Topics,
    /// `subscriptionGroup.json`
    Groups,
    /// `consumerOffset.json`
    ConsumerOffsets,
    /// `delayOffset.json`, in which a broker notes the held messages that it has delivered. The store only keeps it.
    DelayOffsets,
}

pub(crate) struct Metadata {
    pub topics: Topics,
    pub groups: Groups,
    pub offsets: Offsets,
    delay_offsets: Document,
}

impl Metadata {
    /// A file that cannot be read fails only what needs it. `notes` is told of each that is not as it should be.
    pub fn load(disk: &Disk, layout: &Layout, notes: &mut Vec<String>) -> Self {
        let mut load = |name: &str, table| Document::load(disk, layout.config_dir().join(name), table, notes);
        Self {
            topics: Topics(load("topics.json", "topicConfigTable")),
            groups: Groups(load("subscriptionGroup.json", "subscriptionGroupTable")),
            offsets: Offsets(load("consumerOffset.json", "offsetTable")),
            delay_offsets: load("delayOffset.json", "offsetTable"),
        }
    }

    pub fn export(&self, file: MetadataFile) -> Result<String> {
        self.document(file).export()
    }

    pub fn import(&self, file: MetadataFile, text: &[u8]) -> Result<()> {
        self.document(file).import(text)
    }

    fn document(&self, file: MetadataFile) -> &Document {
        match file {
            MetadataFile::Topics => &self.topics.0,
            MetadataFile::Groups => &self.groups.0,
            MetadataFile::ConsumerOffsets => &self.offsets.0,
            MetadataFile::DelayOffsets => &self.delay_offsets,
        }
    }

    /// Why the last attempt to write the offsets failed, or a file could not be read.
    pub fn trouble(&self) -> Option<Error> {
        self.documents().into_iter().find_map(Document::trouble)
    }

    /// Writes what is unsaved, and refuses changes from now on.
    pub fn close(&self) -> Result<()> {
        self.documents().into_iter().chain([&self.delay_offsets]).for_each(Document::seal);
        self.documents().into_iter().try_for_each(Document::save)
    }

    /// Those that the store itself uses.
    fn documents(&self) -> [&Document; 3] {
        [&self.topics.0, &self.groups.0, &self.offsets.0]
    }
}
