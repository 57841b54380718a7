//! The broker as a library, through `mqstore::broker`.

mod beside_clients;
mod calls;
mod dedup;
mod faults;
pub mod fixture;
mod forgetting;
mod lifecycle;
mod progress;
mod recovery;
mod time;
mod waiting;
