//! Opening a store: finding out what state its files are in, and recovering from that state.
//!
//! An open first makes a *plan*, which only reads. A writable open then *applies* the plan, while a read-only open
//! uses it in memory and changes no file. `open.rs` takes these steps in order, and also closes a store.
//!
//! | Step | What it does | File |
//! |---|---|---|
//! | 1 | Refuse a directory that must be left alone. A writable open then locks it | `preflight.rs` |
//! | 2 | Plan: read the checkpoints, `abort` and `lock`, which say how the store was left | `plan/root_files.rs` |
//! | 3 | Plan: list the log's files, and find the file sizes | `listing.rs`, `sizes.rs` |
//! | 4 | Plan: find how far the queues are durable, or that they must be rebuilt | `plan/queues.rs` |
//! | 5 | Plan: scan the log to its end, and tell a torn tail from damage | `plan/log.rs`, `tail.rs` |
//! | 6 | Plan: choose the index files to keep; load the deduplication ids | `plan/index.rs`, `plan/logged_state.rs` |
//! | 7 | Apply: create `abort`, prepare the directories, and truncate the torn tail | `apply.rs` |
//! | 8 | Build the store's components, which together are the [`StoreState`] | `assemble.rs`, `state.rs` |
//! | 9 | Apply: write a checkpoint, and replay the log into queues, index and metadata | `apply.rs` |
//! | 10 | Bring compacted queues and consumer offsets in line with the log | `reconcile.rs` |
//!
//! A read-only open skips step 7, and in place of step 9 replays the log into queues that it keeps in memory.
//!
//! The other files:
//!
//! - `intent.rs` says why a store is being opened, and `report.rs` what the open found and did.
//! - `plan/adopt.rs` serves step 4 where there is no checkpoint to trust, as in a store that RocketMQ left.
//! - `sequence.rs` and `log_dirs.rs` are two checks of step 5: of queue offsets, and of `storePathCommitLog`.
//! - `good_run.rs` speeds step 5 up, by checking pieces of the log on several cores.
//! - `rewind.rs` truncates a replica's log, by making the store look as if it had crashed.

mod apply;
mod assemble;
mod good_run;
mod intent;
mod listing;
mod log_dirs;
mod open;
mod plan;
mod preflight;
mod reconcile;
mod report;
mod rewind;
mod sequence;
mod sizes;
mod state;
mod tail;

pub(crate) use assemble::Opened;
pub(crate) use intent::Intent;
pub(crate) use open::{Writable, close, lock, open_read_only, open_writable};
pub(crate) use report::sort_and_dedup_damage;
pub use report::{RecoveryReport, Shutdown, TornTail};
pub(crate) use rewind::{Rewind, rewind};
pub(crate) use sequence::Sequence;
pub(crate) use state::StoreState;
