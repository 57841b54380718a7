//! An embeddable message store whose directory is an Apache RocketMQ store directory.
//!
//! All topics append to one log. Each queue is a list of places in that log, and a hash index
//! finds messages by key. [`Store::open`] recovers from a crash if it must.
//!
//! ```
//! use mqstore::{Config, GetOptions, Message, QueryOptions, Store};
//!
//! # let scratch = tempfile::tempdir().unwrap();
//! # let dir = scratch.path();
//! let store = Store::open(dir, Config::default())?;
//! let at = store.put(&Message::new("orders", b"paid").queue(0).tag("eu").key("order-7"))?;
//!
//! for record in &store.get("orders", 0, at.queue_offset, &GetOptions::default())? {
//!     assert_eq!(record.body(), b"paid"); // borrowed from the mapped file
//! }
//! assert_eq!(store.query("orders", "order-7", &QueryOptions::default())?.len(), 1);
//! store.close()?;
//! # Ok::<(), mqstore::Error>(())
//! ```
//!
//! [`FlushMode`] says what an acknowledged put survives. Puts and waiting gets also come as
//! futures that need no particular runtime: see [`Store::put_async`] and [`Store::get_async`].

#![deny(unsafe_code)]

mod append;
mod checkpoint;
mod clock;
mod commit_log;
mod config;
mod consume_queue;
mod disk;
mod dispatch;
mod error;
mod few;
mod format;
mod hook;
mod index;
mod layout;
mod maintenance;
mod marks;
mod message;
mod parts;
mod progress;
mod queue_map;
mod read;
mod recovery;
mod store;
mod wait;

pub use config::{Config, FlushMode};
pub use error::{Damage, Error, Result};
pub use format::record::Record;
pub use hook::DispatchHook;
pub use maintenance::{Hole, LostMessages, Mismatch, Repair, Verification, plan_repair, rebuild, repair, verify};
pub use message::{Message, MessageId, PutReceipt, PutStatus, Transaction};
pub use progress::Progress;
pub use read::{
    Batch, FileRange, GetOptions, GetStatus, Hits, Iter, OwnedRecord, QueryOptions, Records, TagFilter, TimeBound,
};
pub use recovery::{CutTail, RecoveryReport, Shutdown};
pub use store::{QueueStatus, Status, Store};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeExamples;

/// For this package's own tests. Not a stable interface.
#[cfg(feature = "test-seam")]
#[doc(hidden)]
pub mod seam {
    pub use crate::disk::{Call, Op, Seam};
    pub use crate::format::exercise::decode_everything;
}
