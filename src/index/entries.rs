//! Reading entries from an index file, a block at a time.

use std::sync::Arc;

use crate::disk::File;
use crate::error::Result;
use crate::format::index::{ENTRY_LEN, Entry, Geometry};

pub(crate) struct EntryReader {
    file: Arc<File>,
    geometry: Geometry,
    block: Vec<[u8; ENTRY_LEN]>,
    /// The number of the block's first entry.
    loaded: Option<u32>,
}

impl EntryReader {
    /// For following a chain, whose links may be far apart.
    pub fn for_chain(file: Arc<File>, geometry: Geometry) -> Self {
        Self { file, geometry, block: vec![[0; ENTRY_LEN]; 128], loaded: None }
    }

    pub fn for_scan(file: Arc<File>, geometry: Geometry) -> Self {
        Self { file, geometry, block: vec![[0; ENTRY_LEN]; 8192.min(geometry.entries as usize)], loaded: None }
    }

    pub fn get(&mut self, number: u32) -> Result<Entry> {
        let within = number % self.block.len() as u32;
        if self.loaded != Some(number - within) {
            self.file.read(self.geometry.entry_position(number - within), self.block.as_flattened_mut())?;
            self.loaded = Some(number - within);
        }
        Ok(Entry::decode(&self.block[within as usize]))
    }
}
