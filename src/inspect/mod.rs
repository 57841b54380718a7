//! Looking at a store: its metrics, an overview of its content, and single files field by field.

mod disk_use;
mod dump;
mod metrics;
mod overview;
mod topic_use;

pub use disk_use::DiskUse;
pub use dump::{Dump, DumpFault, DumpField, DumpItem, DumpValue, FileKind};
pub(crate) use metrics::collect_metrics;
pub use metrics::{Lag, Metrics};
pub(crate) use overview::collect_overview;
pub use overview::{Durable, Overview};
pub use topic_use::TopicUse;
