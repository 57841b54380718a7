//! The names and the address under which clients are told to find the broker.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use crate::broker::core::error::{BrokerError, Result};

/// The names under which routes and traces list the broker.
#[derive(Clone, Debug)]
pub struct BrokerNames {
    pub cluster: String,
    pub broker: String,
    /// The region that traces name (`regionId`).
    pub region: String,
}

impl Default for BrokerNames {
    fn default() -> Self {
        Self {
            cluster: "DefaultCluster".to_owned(),
            broker: "broker-a".to_owned(),
            region: "DefaultRegion".to_owned(),
        }
    }
}

/// The broker's address, in the two forms in which clients get it.
#[derive(Clone)]
pub struct Address {
    /// `HOST:PORT` for routes. The host may be a name.
    pub text: Arc<str>,
    /// The address in records and message ids. Clients dial it to look a message up by its id.
    pub store_host: SocketAddr,
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self {
            text: address.to_string().into(),
            store_host: address,
        }
    }
}

pub struct Identity {
    listen: SocketAddr,
    /// `None` if the broker listens on every address of its machine, and no setting chooses one.
    advertised: Option<Address>,
}

impl Identity {
    /// `advertise` is `HOST` or `HOST:PORT`.
    pub fn new(listen: SocketAddr, advertise: Option<&str>) -> Result<Self> {
        let advertised = match advertise {
            Some(advertise) => Some(resolve_advertised(advertise, listen)?),
            None if listen.ip().is_unspecified() => None,
            None => Some(listen.into()),
        };
        Ok(Self { listen, advertised })
    }

    /// The address that every client is told, if they are all told the same.
    pub fn advertised(&self) -> Option<&Address> {
        self.advertised.as_ref()
    }

    /// The address for other servers.
    pub fn address(&self) -> Address {
        self.seen_from(self.listen)
    }

    /// The address for a client that has reached this machine at `local`.
    pub fn seen_from(&self, local: SocketAddr) -> Address {
        match &self.advertised {
            Some(advertised) => advertised.clone(),
            None => SocketAddr::new(local.ip().to_canonical(), self.listen.port()).into(),
        }
    }
}

fn resolve_advertised(advertise: &str, listen: SocketAddr) -> Result<Address> {
    let endpoint = Endpoint::parse(advertise, listen.port())?;
    let store_host = match endpoint.resolve() {
        Some(resolved) if resolved.ip().is_unspecified() => {
            return Err(BrokerError::invalid_config(format!(
                "clients cannot dial {advertise}; advertise an address of this machine"
            )));
        }
        Some(resolved) => resolved,
        None => {
            let host = endpoint.host;
            log::warn!("{host} does not resolve here, so clients cannot look messages up by their offset ids");
            SocketAddr::new(listen.ip(), endpoint.port)
        }
    };
    Ok(Address {
        text: endpoint.to_string().into(),
        store_host,
    })
}

/// Checks `HOST` or `HOST:PORT`, and returns it as `HOST:PORT`.
pub fn with_port(text: &str, default_port: u16) -> Result<String> {
    Ok(Endpoint::parse(text, default_port)?.to_string())
}

pub struct Endpoint<'a> {
    /// A name or an IP address, without brackets.
    pub host: &'a str,
    pub port: u16,
}

impl<'a> Endpoint<'a> {
    pub fn parse(text: &'a str, default_port: u16) -> Result<Self> {
        let invalid = || BrokerError::invalid_config(format!("{text:?} is not HOST or HOST:PORT"));
        let mut host = text;
        let mut port = default_port;
        // The last colon of an IPv6 address without brackets starts no port.
        if let Some((before, after)) = text.rsplit_once(':')
            && (!before.contains(':') || before.ends_with(']'))
        {
            host = before;
            port = after.parse().map_err(|_| invalid())?;
        }
        let host = host.trim_start_matches('[').trim_end_matches(']');
        // The system would take a lone number for an IPv4 address.
        let is_number = host.chars().all(|c| c.is_ascii_digit());
        let is_plain = host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c));
        if is_number || !is_plain {
            return Err(invalid());
        }
        Ok(Self { host, port })
    }

    /// Looks the host up, and prefers an IPv4 address.
    fn resolve(&self) -> Option<SocketAddr> {
        let addresses = (self.host, self.port).to_socket_addrs().ok()?;
        addresses.min_by_key(SocketAddr::is_ipv6)
    }
}

impl fmt::Display for Endpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}
