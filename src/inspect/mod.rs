//! Looking at a store: its metrics, an overview of its content, and single files field by field.

mod disk_use;
mod dump;
mod metrics;
mod overview;

pub use disk_use::DiskUse;
pub use dump::{Dump, DumpFault, DumpField, DumpItem, DumpValue, FileKind};
pub(crate) use metrics::of as metrics_of;
pub use metrics::{Lag, Metrics};
pub(crate) use overview::of as overview_of;
pub use overview::{Durable, Overview, TopicUse};
