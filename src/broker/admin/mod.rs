//! What operators reach beside the clients' ports: the metrics, the probes, and the owner's socket.

pub mod http;
pub mod metrics;
pub mod owner_socket;
