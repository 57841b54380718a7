//! The stores in `tests/releases`. Every later release must open them whole, and deliver the messages that wait in them.

mod v0_1_0;
mod v0_1_1;
mod writer;
