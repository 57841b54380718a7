//! Looking at a store: its metrics, an overview of its content, and single files field by field.

mod disk_use;
mod dump;
mod metrics;
mod overview;
mod topic_use;

pub use disk_use::DiskUse;
pub use dump::{Dump, DumpFault, DumpField, DumpItem, DumpValue, FileKind};
pub(crate) use metrics::metrics_of;
pub use metrics::{Lag, Metrics};
pub(crate) use overview::overview_of;
pub use overview::{Durable, Overview};
pub use topic_use::TopicUse;
