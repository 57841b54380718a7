//! What takes an input to the code under test. The targets in `fuzz/` share these files.

pub mod ha_streams;
pub mod live_broker;
pub mod settings;
pub mod sql92;
