//! TLS beside plain connections on one port, with certificates that follow their files.

mod configs;
mod pem;
pub mod settings;

use std::io;

use parking_lot::{Mutex, RwLock};
use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;

use super::identity::Endpoint;
use crate::broker::core::error::{BrokerError, Result};
use configs::Configs;
use settings::TlsSettings;

/// The first byte of a TLS handshake. HTTP/2 starts with a letter, and a Remoting frame with a far smaller length.
const HANDSHAKE_RECORD: u8 = 0x16;

/// A connection: plain on the left, and with TLS on the right.
pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Who a port is for. A client that names its protocols in the handshake must name one that the port has.
#[derive(Clone, Copy)]
pub enum Protocol {
    OfClients,
    OfBrowsers,
}

pub struct Tls {
    /// This lock is held while the files are read.
    source: Mutex<Source>,
    configs: RwLock<Configs>,
}

struct Source {
    settings: TlsSettings,
    /// What the files had when they were last loaded, or last failed to load.
    contents: Contents,
}

/// The bytes of each file, or `None` for one that cannot be read.
type Contents = Vec<Option<Vec<u8>>>;

impl Tls {
    pub fn load(settings: &TlsSettings) -> Result<Self> {
        let source = Source {
            settings: settings.clone(),
            contents: read_files(settings),
        };
        Ok(Self {
            source: Mutex::new(source),
            configs: RwLock::new(load_configs(settings)?),
        })
    }

    /// This never waits.
    pub fn has_files(&self) -> bool {
        self.source.try_lock().is_some_and(|source| !source.contents.is_empty())
    }

    /// Takes other settings, for the connections that start from now on. This waits for the disk.
    pub fn reconfigure(&self, settings: &TlsSettings) -> Result<()> {
        let mut source = self.source.lock();
        let contents = read_files(settings);
        *self.configs.write() = load_configs(settings)?;
        source.settings = settings.clone();
        source.contents = contents;
        Ok(())
    }

    /// Loads the files again if any has changed, for the connections that start from now on. This waits for the disk.
    pub fn follow_files(&self) {
        let mut source = self.source.lock();
        let contents = read_files(&source.settings);
        if source.contents == contents {
            return;
        }
        source.contents = contents;
        match load_configs(&source.settings) {
            Ok(configs) => {
                *self.configs.write() = configs;
                log::info!("the certificates have been reloaded");
            }
            Err(error) => log::warn!("the old certificates stay in use: {error}"),
        }
    }

    /// Waits for the client's first byte, and shakes hands if that starts TLS.
    pub async fn accept(&self, socket: TcpStream, protocol: Protocol) -> io::Result<Stream> {
        let mut first_byte = [0];
        socket.peek(&mut first_byte).await?;
        if first_byte != [HANDSHAKE_RECORD] {
            return Ok(Either::Left(socket));
        }
        let config = match protocol {
            Protocol::OfClients => self.configs.read().server.clone(),
            Protocol::OfBrowsers => self.configs.read().console.clone(),
        };
        let Some(config) = config else {
            return Err(io::Error::other("it wants TLS, which is off (tls.server.mode)"));
        };
        match TlsAcceptor::from(config).accept(socket).await {
            Ok(stream) => Ok(Either::Right(Box::new(stream.into()))),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(io::Error::other(
                "it has left the TLS handshake, as a client does that does not trust the certificate",
            )),
            Err(error) => Err(io::Error::other(format!("the TLS handshake failed: {error}"))),
        }
    }

    /// The error with which every request on `stream` must be answered, if it is plain and must not be.
    pub fn refusal_of(&self, stream: &Stream) -> Option<BrokerError> {
        let is_refused = self.configs.read().is_enforced && matches!(stream, Either::Left(_));
        is_refused.then(|| BrokerError::denied("this broker serves only TLS connections (tls.server.mode)"))
    }

    /// Starts TLS on a connection to the server at `address`, if the settings ask for that.
    pub async fn connect(&self, socket: TcpStream, address: &str) -> anyhow::Result<Stream> {
        let Some(config) = self.configs.read().client.clone() else {
            return Ok(Either::Left(socket));
        };
        let name = ServerName::try_from(Endpoint::parse(address, 0)?.host.to_owned())?;
        let stream = TlsConnector::from(config).connect(name, socket).await?;
        Ok(Either::Right(Box::new(stream.into())))
    }
}

fn load_configs(settings: &TlsSettings) -> Result<Configs> {
    Configs::load(settings).map_err(|error| BrokerError::invalid_config(format!("{error:#}")))
}

fn read_files(settings: &TlsSettings) -> Contents {
    let paths = settings.server.paths().chain(settings.client.paths());
    paths.map(|path| std::fs::read(path).ok()).collect()
}
