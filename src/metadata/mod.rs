//! Topics, consumer groups and consumer offsets, in RocketMQ's `config/*.json`.

mod document;
mod groups;
mod json;
mod offsets;
mod topics;

pub(crate) use groups::Groups;
pub(crate) use offsets::{CommittedOffset, Offsets};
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
    /// `delayOffset.json`, in which a broker records which scheduled messages it has delivered.
    /// The store keeps this file, but does not use it.
    DelayOffsets,
}

/// The metadata files of an open store.
pub(crate) struct Metadata {
    topics: Topics,
    groups: Groups,
    offsets: Offsets,
    /// The broker's file, which the store only imports and exports.
    delay_offsets: Document,
}

impl Metadata {
    /// Loads every file. A file that cannot be read fails only the calls that need that file.
    /// A line is added to `notes` for each file that cannot be read, or whose backup is used.
    pub fn load(disk: &Disk, layout: &Layout, notes: &mut Vec<String>) -> Self {
        let mut load =
            |file_name: &str, table_name| Document::load(disk, layout.config_dir().join(file_name), table_name, notes);
        Self {
            topics: Topics {
                document: load("topics.json", "topicConfigTable"),
            },
            groups: Groups {
                document: load("subscriptionGroup.json", "subscriptionGroupTable"),
            },
            offsets: Offsets {
                document: load("consumerOffset.json", "offsetTable"),
            },
            delay_offsets: load("delayOffset.json", "offsetTable"),
        }
    }

    #[inline]
    pub fn topics(&self) -> &Topics {
        &self.topics
    }

    #[inline]
    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    #[inline]
    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    /// The content of `file` as JSON text.
    pub fn export(&self, file: MetadataFile) -> Result<String> {
        self.document(file).export()
    }

    /// Durably replaces the content of `file` with the JSON in `text`.
    pub fn import(&self, file: MetadataFile, text: &[u8]) -> Result<()> {
        self.document(file).import(text)
    }

    /// Why a file that the store uses could not be read, or why the last attempt to save the offsets failed.
    pub fn last_error(&self) -> Option<Error> {
        self.documents_in_use().into_iter().find_map(Document::last_error)
    }

    /// Refuses all further changes, and saves those that are unsaved.
    pub fn close(&self) -> Result<()> {
        for document in self.documents_in_use() {
            document.refuse_changes();
        }
        self.delay_offsets.refuse_changes();
        for document in self.documents_in_use() {
            document.save()?;
        }
        Ok(())
    }

    fn document(&self, file: MetadataFile) -> &Document {
        match file {
            MetadataFile::Topics => &self.topics.document,
            MetadataFile::Groups => &self.groups.document,
            MetadataFile::ConsumerOffsets => &self.offsets.document,
            MetadataFile::DelayOffsets => &self.delay_offsets,
        }
    }

    /// The documents that the store itself uses.
    fn documents_in_use(&self) -> [&Document; 3] {
        [&self.topics.document, &self.groups.document, &self.offsets.document]
    }
}
