//! What a tool needs of the broker's rules while it runs no broker itself.

use std::time::Duration;

use super::core::error::{BrokerError, Result};
use super::core::names::TEMPLATE_TOPIC;
use super::core::waiting::WaitingWatch;
use super::net::identity::with_port;
use super::remoting::WANTS_HEALTH;
use super::remoting::client::Client;
use super::remoting::wire::Frame;
use super::remoting::wire::codes::{request, response};
use crate::Store;
use crate::cli_support::store_dir;

const DEFAULT_PORT: u16 = 10911;
const PING_TIMEOUT: Duration = Duration::from_secs(3);

/// Keeps retention from deleting what a broker has yet to deliver from `store`: scheduled messages, open
/// transactions and messages in flight. Call it before [`Store::clean`] on a store that a broker uses at other times.
///
/// The call replaces any offset that [`Store::keep_from`] was given, and lasts until `store` is closed.
///
/// # Errors
/// An error of the store, such as [`Error::BadMetadata`](crate::Error::BadMetadata).
pub fn keep_waiting_messages(store: &Store) -> Result<()> {
    WaitingWatch::hold_log(store, &store_dir(store))
}

/// The `HOST:PORT` of the broker that a user has named as `HOST`, as `HOST:PORT`, or as a port of this machine.
///
/// # Errors
/// [`BrokerError::InvalidConfig`] if `text` has none of those forms.
pub fn broker_address(text: &str) -> Result<String> {
    match text.parse::<u16>() {
        Ok(port) => Ok(format!("127.0.0.1:{port}")),
        Err(_) => with_port(text, DEFAULT_PORT),
    }
}

/// Checks that the broker at [`address`](broker_address) is ready, and returns that address with its port.
/// A master is not ready while it refuses sends for a fault, such as a full disk, nor a replica while it has no room.
/// The call needs no access key, and blocks for up to 3 seconds.
///
/// # Errors
/// [`BrokerError::InvalidConfig`] if `address` is no address, or [`BrokerError::Failed`] if the broker does not
/// answer or is not ready.
///
/// # Panics
/// If it is called from an async task of tokio.
pub fn ping(address: &str) -> Result<String> {
    let address = broker_address(address)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| BrokerError::failed(format!("cannot ask {address}: {error}")))?;
    let route_request = Frame::new(request::GET_ROUTEINFO_BY_TOPIC)
        .with("topic", TEMPLATE_TOPIC)
        .with(WANTS_HEALTH, true);
    let reply = runtime.block_on(async { Client::new(&address, PING_TIMEOUT).ask(&route_request).await });
    let reply = reply.map_err(|error| BrokerError::failed(format!("{error:#}")))?;
    if reply.code == response::SERVICE_NOT_AVAILABLE {
        return Err(BrokerError::failed(format!("{address} is not ready: {}", reply.remark)));
    }
    Ok(address)
}
