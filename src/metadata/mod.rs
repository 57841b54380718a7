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

pub(crate) struct Metadata {
    pub topics: Topics,
    pub groups: Groups,
    pub offsets: Offsets,
}

impl Metadata {
    /// A file that cannot be read fails only what needs it. `notes` is told of each that is not as it should be.
    pub fn load(disk: &Disk, layout: &Layout, notes: &mut Vec<String>) -> Self {
        let mut load = |name: &str, table| Document::load(disk, layout.config_dir().join(name), table, notes);
        Self {
            topics: Topics(load("topics.json", "topicConfigTable")),
            groups: Groups(load("subscriptionGroup.json", "subscriptionGroupTable")),
            offsets: Offsets(load("consumerOffset.json", "offsetTable")),
        }
    }

    /// Why the last attempt to write the offsets failed, or a file could not be read.
    pub fn trouble(&self) -> Option<Error> {
        self.documents().into_iter().find_map(Document::trouble)
    }

    /// Writes what is unsaved, and refuses changes from now on.
    pub fn close(&self) -> Result<()> {
        self.documents().iter().for_each(|document| document.seal());
        self.documents().into_iter().try_for_each(Document::save)
    }

    fn documents(&self) -> [&Document; 3] {
        [&self.topics.0, &self.groups.0, &self.offsets.0]
    }
}
