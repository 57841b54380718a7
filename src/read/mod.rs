//! The paths of a get and a query.

mod ahead;
mod compacted;
mod from_log;
mod get;
mod heal;
mod index;
mod lookup;
mod options;
mod records;
mod scan;
mod windows;

use std::sync::Arc;

pub(crate) use index::LazyIndex;
pub use options::{GetOptions, QueryOptions, TagFilter, TimeBound};
pub use records::{Batch, FileRange, GetStatus, Hits, Iter, OwnedRecord, Records};
pub use scan::Scan;

use crate::commit_log::CommitLog;
use crate::config::Config;
use crate::dispatch::Dispatcher;
use crate::error::Result;
use crate::queue_view::QueueView;
use crate::wait::Timer;

pub(crate) struct Reader {
    config: Arc<Config>,
    log: Arc<CommitLog>,
    queue_view: Arc<QueueView>,
    index: LazyIndex,
    dispatcher: Arc<Dispatcher>,
    timer: Arc<Timer>,
    windows: windows::Windows,
    /// The log's start at the open, or 0 if a writer may have been deleting what lies below it.
    settled_start: u64,
}

impl Reader {
    /// `had_writer` says that another process was writing the store when it was opened.
    pub fn new(
        config: Arc<Config>,
        log: Arc<CommitLog>,
        queue_view: Arc<QueueView>,
        index: LazyIndex,
        dispatcher: Arc<Dispatcher>,
        timer: Arc<Timer>,
        had_writer: bool,
    ) -> Self {
        let settled_start = if had_writer { 0 } else { log.files().start() };
        Self {
            config,
            log,
            queue_view,
            index,
            dispatcher,
            timer,
            windows: Default::default(),
            settled_start,
        }
    }

    #[inline]
    fn check_open(&self) -> Result<()> {
        self.log.health().check_not_stopped()
    }

    /// Makes every acknowledged message readable.
    pub fn catch_up(&self) -> Result<()> {
        self.check_open()?;
        self.dispatcher.catch_up()
    }
}
