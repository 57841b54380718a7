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
//! **Messages are deleted after 72 hours**, unless [`Config::retention`] says otherwise.
//!
//! [`FlushMode`] says what an acknowledged put survives. Puts and waiting gets also come as
//! futures that need no particular runtime: see [`Store::put_async`] and [`Store::get_async`].
//! [`Store::lead`] and [`Store::follow`] replicate a store, and [`verify`], [`repair`] and [`backup`] work on its directory.
//!
//! # Features and systems
//!
//! - `compression`, on by default: zlib, LZ4 and zstd for bodies.
//! - `broker`: the module `broker`, with a job queue and a server for RocketMQ's clients. It brings in tokio.
//! - `cli`, on by default: the `mqstore` command, and with it `broker`. Turn it off in a dependency.
//!
//! The crate needs a Unix system, and is tested on Linux.

#![deny(unsafe_code)]

mod ack_policy;
mod admission;
mod append;
mod background;
mod backlog;
mod backup;
#[cfg(feature = "broker")]
pub mod broker;
mod checkpoint;
#[cfg(feature = "broker")]
#[doc(hidden)]
pub mod cli_support;
mod clock;
mod commit_log;
mod compacted;
mod compacted_topics;
mod compaction;
mod config;
mod consume_queue;
mod consumers;
mod dedup;
mod disk;
mod dispatch;
mod error;
mod format;
mod health;
mod holds;
mod hook;
mod index;
mod inline_vec;
mod inspect;
mod last_error;
mod layout;
mod logged_state;
mod maintenance;
mod message;
mod metadata;
mod metadata_log;
mod metrics;
mod positions;
mod progress;
mod queue_map;
mod queue_view;
mod rate_limit;
mod read;
mod recovery;
mod removals;
mod replication;
mod retention;
mod store;
mod topics;
mod wait;
mod write;

pub use backup::{Backup, backup};
pub use clock::Clock;
pub use compaction::Compaction;
pub use config::{Acks, Config, FlushMode, Replication};
pub use consumers::ConsumerOffset;
pub use error::{Damage, Error, Result};
pub use format::holds::Hold;
pub use format::record::Record;
pub use hook::{DispatchHook, HookStart};
pub use inspect::{
    DiskUse, Dump, DumpFault, DumpField, DumpItem, DumpValue, Durable, FileKind, Lag, Metrics, Overview, TopicUse,
};
pub use maintenance::{
    Hole, LostMessages, Mismatch, PartialWrite, Repair, Verification, plan_repair, rebuild, repair, verify,
};
pub use message::{Compression, Message, MessageId, PutReceipt, PutStatus, Transaction};
pub use metadata::{GroupOptions, GroupSettings, MetadataFile, TopicOptions, TopicSettings};
pub use metrics::{FailedPuts, Histogram};
pub use progress::Progress;
pub use read::{
    Batch, FileRange, GetOptions, GetStatus, Hits, Iter, OwnedRecord, QueryOptions, Records, Scan, StartAt, TagFilter,
    TimeBound, TopicBatch,
};
pub use recovery::{RecoveryReport, Shutdown, TornTail};
pub use replication::{ReplicaStatus, Role, Term};
pub use retention::{Cleaning, HoldStatus};
pub use store::{HookStatus, QueueStatus, Room, Status, Store, TopicReader};
pub use topics::Topic;
pub use write::{Write, WriteReceipt};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/consuming.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/hooks.md")]
#[doc = include_str!("../docs/writes.md")]
struct ManualExamples;

#[cfg(all(doctest, feature = "broker"))]
#[doc = include_str!("../docs/jobs.md")]
struct BrokerManualExamples;

/// For this package's own tests. Not a stable interface.
#[cfg(feature = "test-seam")]
#[doc(hidden)]
pub mod seam {
    #[cfg(feature = "broker")]
    pub use crate::broker::exercise::{Sql92Outcome, decode_remoting_frame, evaluate_sql92};
    pub use crate::disk::{Call, Op, Seam, Space};
    pub use crate::format::exercise::decode_everything;
    pub use crate::replication::exercise::decode_ha_messages;
}
