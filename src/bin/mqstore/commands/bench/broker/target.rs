//! The broker under test: where it is, how to address it, and how long to wait for it.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Result, anyhow};
use mqstore::broker::broker_address;

use super::options::Options;
use super::request::Encoder;
use crate::access_keys;
use crate::settings::UsageError;

pub struct Target {
    /// The addresses that the broker's name stands for.
    addresses: Vec<SocketAddr>,
    pub encoder: Encoder,
    pub timeout: Duration,
}

impl Target {
    pub fn new(options: &Options) -> Result<Self> {
        let name = options.broker.as_deref().expect("clap requires DIR or --broker");
        let addresses = resolve(name)?;
        let keys = options.access_keys.as_deref().map(access_keys::read).transpose()?;
        let first_key = keys.as_ref().and_then(|keys| keys.first());
        Ok(Self {
            addresses,
            encoder: Encoder::new(options.header, first_key),
            timeout: options.timeout,
        })
    }

    /// Opens a blocking connection to the first of the broker's addresses that accepts one.
    pub fn connect(&self) -> Result<TcpStream> {
        let mut failure = anyhow!("the broker's name has no address");
        for address in &self.addresses {
            match TcpStream::connect_timeout(address, self.timeout) {
                Ok(socket) => {
                    socket.set_nodelay(true).map_err(socket_error)?;
                    return Ok(socket);
                }
                Err(error) => failure = anyhow!("cannot connect to {address}: {error}"),
            }
        }
        Err(failure)
    }
}

fn resolve(name: &str) -> Result<Vec<SocketAddr>, UsageError> {
    let unknown = format!("{name:?} is not a known HOST, HOST:PORT or PORT");
    let address = broker_address(name).map_err(|_| UsageError(unknown.clone()))?;
    let addresses = address.to_socket_addrs();
    Ok(addresses
        .map_err(|error| UsageError(format!("{unknown}: {error}")))?
        .collect())
}

/// Describes a failed read or write. The result is no `io::Error`, since `main` takes a broken pipe for a success.
pub fn socket_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
            anyhow!("the broker closed the connection")
        }
        _ => anyhow!("the connection to the broker failed: {error}"),
    }
}
