//! The package `apache.rocketmq.v2`, as far as the broker reads or writes it.
//!
//! Names and numbers are the official schema's, and the interop suite holds them against that. The members of a `oneof`
//! are optional fields here, which is the same on the wire.

mod calls;
mod enums;
mod types;

pub use calls::*;
pub use enums::*;
pub use types::*;

use prost_types::Timestamp;

/// A response that has only a status.
pub type StatusResponse = HeartbeatResponse;

/// The name in a field that may be missing.
pub fn name_of(resource: &Option<Resource>) -> &str {
    resource.as_ref().map_or("", |resource| &resource.name)
}

/// A time outside the years 1 to 9999 is moved into them, since an SDK would fail the whole reply for it.
pub fn timestamp(unix_ms: i64) -> Timestamp {
    let unix_ms = unix_ms.clamp(-62_135_596_800_000, 253_402_300_799_999);
    Timestamp {
        seconds: unix_ms.div_euclid(1000),
        nanos: unix_ms.rem_euclid(1000) as i32 * 1_000_000,
    }
}

/// Rounds up, so that a message is never delivered before its time.
pub fn unix_ms(time: Timestamp) -> i64 {
    let millis = (i64::from(time.nanos) + 999_999).div_euclid(1_000_000);
    time.seconds.saturating_mul(1000).saturating_add(millis)
}

/// `None` if the field is missing or negative.
pub fn period_of(duration: Option<prost_types::Duration>) -> Option<std::time::Duration> {
    duration?.try_into().ok()
}

pub fn duration(period: std::time::Duration) -> prost_types::Duration {
    period.try_into().unwrap_or_default()
}
