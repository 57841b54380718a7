//! The library, through its public API and on real files.

#[path = "../support/mod.rs"]
mod support;

mod backup;
mod bad_input;
mod batches;
mod clock;
mod compaction;
mod compression;
mod concurrent;
mod dedup;
mod dump;
mod files;
mod flush_modes;
mod futures;
mod holds;
mod hooks;
mod java_stores;
mod latest;
mod logged_state;
mod metrics;
mod model;
mod offsets;
mod overtaken;
mod page_cache;
mod reads;
mod releases;
mod replication;
mod resources;
mod retention;
mod room;
mod settings_rows;
mod small;
mod start_and_stop;
mod topic_reader;
mod topics;
mod writes;
