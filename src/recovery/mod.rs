//! Start-up. A *plan* only reads, and a read-only open assembles the state from it; *apply* carries it out.

mod apply;
mod assemble;
mod features;
mod listing;
mod log_dirs;
mod open;
mod plan;
mod reconcile;
mod report;
mod rewind;
mod sequence;
mod sizes;
mod start;
mod state;
mod tail;

pub(crate) use assemble::Opened;
pub(crate) use open::{Writable, close, lock, open_read_only, open_writable};
pub(crate) use plan::Intent;
pub(crate) use report::in_log_order;
pub use report::{RecoveryReport, Shutdown, TornTail};
pub(crate) use rewind::{Rewind, rewind};
pub(crate) use sequence::Sequence;
pub(crate) use state::StoreState;
