//! The command's way to a running broker. Not a stable interface.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;

use super::admin::owner_socket::{self, MAX_LINE_LEN, Outcome};
use super::config::BrokerConfig;
use super::core::acl::AccessKey;
use super::core::error::{BrokerError, Result};
use super::net::tls::Tls;
use super::operations::{DescribeLog, Operation};
use super::remoting::client::Client;
use super::remoting::wire::Frame;
use super::remoting::wire::codes::{request, response};
use super::remoting::{OPERATION, signature};
use super::tools::broker_address;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A compaction may take this long.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Connection(Way);

enum Way {
    OwnerSocket(BufReader<UnixStream>),
    Remoting(Box<Remoting>),
}

struct Remoting {
    client: Client,
    key: Option<AccessKey>,
    runtime: Runtime,
}

impl Connection {
    /// Connects to the broker that runs on the store in `dir`. Returns `None` if none does, or if it takes no commands.
    pub fn to_store(dir: &Path) -> io::Result<Option<Self>> {
        use ErrorKind::{ConnectionRefused, NotADirectory, NotFound};
        match owner_socket::connect(dir) {
            Ok(socket) => Ok(Some(Self(Way::OwnerSocket(BufReader::new(socket))))),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | ConnectionRefused) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Connects to the broker at [`address`](broker_address), with the first key and the `tls.client` settings of `config`.
    pub fn to_address(address: &str, config: &BrokerConfig) -> Result<Self> {
        let address = broker_address(address)?;
        let tls = Arc::new(Tls::load(&config.tls.for_dialling())?);
        let mut client = Client::new(&address, OPERATION_TIMEOUT).with_tls(&tls);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| BrokerError::failed(format!("cannot ask {address}: {error}")))?;
        runtime.block_on(client.connect(CONNECT_TIMEOUT)).map_err(failed)?;
        let remoting = Remoting {
            client,
            key: config.access.keys.keys.first().cloned(),
            runtime,
        };
        Ok(Self(Way::Remoting(Box::new(remoting))))
    }

    /// Returns the connection if its broker answers within `timeout`. One that is starting, stopped or busy does not.
    pub fn if_answering_within(mut self, timeout: Duration) -> Option<Self> {
        self.set_timeout(Some(timeout)).ok()?;
        self.run(&DescribeLog {}).ok()?;
        self.set_timeout(None).ok()?;
        Some(self)
    }

    fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        match &self.0 {
            Way::OwnerSocket(socket) => socket.get_ref().set_read_timeout(timeout),
            Way::Remoting(_) => Ok(()),
        }
    }

    pub fn run<O: Operation>(&mut self, operation: &O) -> Result<O::Output> {
        let arguments = serde_json::to_vec(operation).map_err(|error| failed(error.into()))?;
        if arguments.len() > MAX_LINE_LEN {
            return Err(BrokerError::invalid_request(format!(
                "a running broker takes at most {MAX_LINE_LEN} bytes at once"
            )));
        }
        let output = match &mut self.0 {
            Way::OwnerSocket(socket) => ask_through(socket, O::NAME, &arguments).map_err(lost)??,
            Way::Remoting(remoting) => remoting.ask(O::NAME, arguments)?,
        };
        let unreadable = |_| BrokerError::failed("the broker's answer cannot be read; is it of another release?");
        serde_json::from_slice(&output).map_err(unreadable)
    }
}

fn ask_through(socket: &mut BufReader<UnixStream>, name: &str, arguments: &[u8]) -> io::Result<Result<Vec<u8>>> {
    let request = [name.as_bytes(), b"\n", arguments, b"\n"].concat();
    socket.get_mut().write_all(&request)?;
    let mut read_line = || {
        let mut line = Vec::new();
        socket.read_until(b'\n', &mut line)?;
        match line.pop() {
            Some(b'\n') => Ok(line),
            _ => Err(io::Error::from(ErrorKind::UnexpectedEof)),
        }
    };
    let outcome = serde_json::from_slice(&read_line()?)?;
    let output = read_line()?;
    Ok(match outcome {
        Outcome::Done => Ok(output),
        Outcome::Failed => Err(BrokerError::failed(serde_json::from_slice::<String>(&output)?)),
        Outcome::InvalidConfig => Err(BrokerError::invalid_config(serde_json::from_slice::<String>(&output)?)),
    })
}

impl Remoting {
    fn ask(&mut self, name: &str, arguments: Vec<u8>) -> Result<Vec<u8>> {
        let mut request = Frame::new(request::MQSTORE_OPERATION)
            .with(OPERATION, name)
            .bytes(arguments);
        if let Some(key) = &self.key {
            request = signature::sign(key, request);
        }
        let reply = self.runtime.block_on(self.client.ask(&request)).map_err(failed)?;
        let address = &self.client.address;
        match reply.code {
            response::SUCCESS => Ok(reply.body.into_owned()),
            response::NO_PERMISSION if self.key.is_none() => Err(BrokerError::denied(format!(
                "{}; --access-keys FILE gives a key, and --set useTLS=true turns TLS on",
                reply.remark
            ))),
            response::REQUEST_CODE_NOT_SUPPORTED => Err(BrokerError::failed(format!(
                "{address} does not take this command: {}",
                reply.remark
            ))),
            _ => Err(BrokerError::failed(reply.remark)),
        }
    }
}

fn failed(error: anyhow::Error) -> BrokerError {
    BrokerError::failed(format!("{error:#}"))
}

fn lost(error: io::Error) -> BrokerError {
    BrokerError::failed(format!(
        "the broker has stopped, and may or may not have done what was asked: {error}"
    ))
}
