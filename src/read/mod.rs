//! The paths of a get and a query.

mod ahead;
mod compacted;
mod from_log;
mod get;
mod heal;
mod lookup;
mod options;
mod records;
mod scan;
mod windows;

use std::sync::{Arc, OnceLock};

pub use options::{GetOptions, QueryOptions, TagFilter, TimeBound};
pub use records::{Batch, FileRange, GetStatus, Hits, Iter, OwnedRecord, Records};
pub use scan::Scan;

use crate::dispatch::{Builder, Dispatcher, Replay};
use crate::error::{Error, Result};
use crate::index::Index;
use crate::parts::Parts;

pub(crate) struct Reader {
    windows: windows::Windows,
    parts: Arc<Parts>,
    dispatcher: Arc<Dispatcher>,
    /// The log's start at the open, or 0 if a writer may have been deleting what lies below it.
    settled_start: u64,
    /// A read-only store brings its index up to date only when it is first asked for a key.
    index_replay: Option<Replay>,
    index_replayed: OnceLock<Result<()>>,
}

impl Reader {
    pub fn new(parts: Arc<Parts>, dispatcher: Arc<Dispatcher>, index_replay: Option<Replay>, had_writer: bool) -> Self {
        Self {
            windows: Default::default(),
            settled_start: if had_writer { 0 } else { parts.log.files.start() },
            parts,
            dispatcher,
            index_replay,
            index_replayed: OnceLock::new(),
        }
    }

    #[inline]
    fn check_open(&self) -> Result<()> {
        if self.parts.marks.is_stopped() { Err(Error::Closed) } else { Ok(()) }
    }

    /// For a read that must see every acknowledged message.
    pub fn catch_up(&self) -> Result<()> {
        self.check_open()?;
        self.dispatcher.catch_up()
    }

    fn index(&self) -> Result<&Index> {
        let index = self.parts.index.as_ref().map_err(Error::clone)?;
        let Some(replay) = self.index_replay else { return Ok(index) };
        let replayed = self.index_replayed.get_or_init(|| {
            let (mut builder, end) = (Builder::new(&self.parts, replay), self.parts.marks.visible().get());
            while builder.step(&self.parts, end)? < end {}
            Ok(())
        });
        replayed.clone().map(|()| index)
    }
}
