//! What every protocol needs of the network: listeners, TLS, access keys, the broker's address and its cluster's
//! routes, and limits on connections and bytes.

pub mod activity;
pub mod identity;
pub mod keyring;
pub mod listener;
pub mod opening;
pub mod routes;
pub mod stamps;
pub mod tls;
pub mod traffic;
