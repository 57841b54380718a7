//! The index of a store that may have none.

use std::sync::Arc;

use super::Index;
use crate::error::{Error, Result};

#[derive(Clone)]
pub(crate) enum IndexHandle {
    Open(Arc<Index>),
    /// The index is turned off, or a read-only store cannot tell its geometry. Queries get this error.
    Unavailable(Error),
}

impl IndexHandle {
    #[inline]
    pub fn get(&self) -> Option<&Index> {
        match self {
            Self::Open(index) => Some(index),
            Self::Unavailable(_) => None,
        }
    }

    pub fn require(&self) -> Result<&Index> {
        match self {
            Self::Open(index) => Ok(index),
            Self::Unavailable(error) => Err(error.clone()),
        }
    }

    /// The bytes of index entries that are only in memory.
    #[inline]
    pub fn backlog(&self) -> u64 {
        self.get().map_or(0, Index::backlog)
    }

    pub fn unpublished_full_files(&self) -> usize {
        self.get().map_or(0, Index::unpublished_full_files)
    }

    /// Writes the index entries that are in memory to their files.
    pub fn spill(&self) -> Result<()> {
        self.get().map_or(Ok(()), Index::spill)
    }
}
