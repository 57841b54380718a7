//! Reading entries from an index file, a block at a time.

use std::sync::Arc;

use super::RawEntry;
use crate::disk::File;
use crate::error::Result;
use crate::format::index::{ENTRY_LEN, Entry, Geometry};

const CHAIN_BLOCK_ENTRIES: usize = 128;
const SCAN_BLOCK_ENTRIES: usize = 8192;

/// Reads the entries of one index file by number, and caches the block of entries that it read last.
pub(crate) struct EntryReader {
    file: Arc<File>,
    geometry: Geometry,
    block: Vec<RawEntry>,
    /// The number of the first entry in `block`, once a block has been read.
    block_start: Option<u32>,
}

impl EntryReader {
    /// A reader with small blocks, for following a chain, whose entries may be far apart.
    pub fn for_chain(file: Arc<File>, geometry: Geometry) -> Self {
        Self::new(file, geometry, CHAIN_BLOCK_ENTRIES)
    }

    /// A reader with large blocks, for reading consecutive entries.
    pub fn for_scan(file: Arc<File>, geometry: Geometry) -> Self {
        Self::new(file, geometry, SCAN_BLOCK_ENTRIES.min(geometry.entries as usize))
    }

    fn new(file: Arc<File>, geometry: Geometry, block_entries: usize) -> Self {
        Self {
            file,
            geometry,
            block: vec![[0; ENTRY_LEN]; block_entries],
            block_start: None,
        }
    }

    pub fn get(&mut self, number: u32) -> Result<Entry> {
        let index_in_block = number % self.block.len() as u32;
        let block_start = number - index_in_block;
        if self.block_start != Some(block_start) {
            self.file
                .read(self.geometry.entry_position(block_start), self.block.as_flattened_mut())?;
            self.block_start = Some(block_start);
        }
        Ok(Entry::decode(&self.block[index_in_block as usize]))
    }
}
