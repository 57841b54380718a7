//! The CommitLog: one chain of preallocated files that every topic appends to.

mod allocator;
mod cold;
mod cursor;
mod cut;
mod files;
pub(crate) mod flush;
mod limits;
mod stage;
mod times;
mod view;
pub(crate) mod warmer;
mod writer;

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use allocator::{Allocator, Supply};
pub(crate) use cursor::{Check, Cursor, Step};
pub(crate) use cut::Cut;
pub(crate) use files::LogFiles;
pub(crate) use limits::{Limits, percent_used};
pub(crate) use view::View;
pub(crate) use writer::{LogWriter, Shortage};

use crate::config::Config;
use crate::error::Result;
use crate::marks::Marks;
use crate::metrics::Meters;
use flush::Flusher;

pub(crate) struct CommitLog {
    pub files: Arc<LogFiles>,
    marks: Arc<Marks>,
    /// The append lock. Nothing slow happens under it.
    pub writer: Mutex<LogWriter>,
    pub supply: Supply,
    pub meters: Meters,
    flusher: Flusher,
}

impl CommitLog {
    /// A log that goes on at the written mark, after a record stored at `last_store_time`.
    pub fn new(files: Arc<LogFiles>, marks: Arc<Marks>, config: &Config, last_store_time: i64) -> Result<Self> {
        Ok(Self {
            writer: Mutex::new(LogWriter::new(&marks, config, last_store_time)?),
            supply: Supply::default(),
            meters: Meters::new(config),
            flusher: Flusher::new(&marks, config)?,
            files,
            marks,
        })
    }

    /// Lets go of every file that no reader holds.
    pub fn release(&self) {
        self.supply.release();
        self.files.release();
    }
}
