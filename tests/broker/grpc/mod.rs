//! The gRPC service, through a client of the tests' own. The interop suite runs the official SDKs.

pub mod client;
pub mod proto;

mod consuming;
mod guards;
mod producing;
mod routes;
