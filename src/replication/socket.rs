//! The TCP sockets between a master and its replicas: connecting, their options, and their errors.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::config::Replication;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Connects to `master`, which is `HOST:PORT`, trying each of its addresses in turn. If all fail, returns the first
/// address's error.
pub(super) fn connect(master: &str, source: Option<IpAddr>) -> io::Result<TcpStream> {
    let mut first_error = None;
    for address in master.to_socket_addrs()? {
        match connect_to_address(address, source) {
            Ok(socket) => return Ok(socket),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
}

/// Connects to `master`, from the local address `source` if the master can be reached from there.
fn connect_to_address(master: SocketAddr, source: Option<IpAddr>) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(master), Type::STREAM, None)?;
    if let Some(source) = source
        && source.is_ipv4() == master.is_ipv4()
        && source.is_loopback() == master.ip().is_loopback()
    {
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    socket.connect_timeout(&master.into(), CONNECT_TIMEOUT)?;
    Ok(socket.into())
}

/// Sets the options that both ends of a connection use.
pub(super) fn configure(socket: &TcpStream, options: &Replication) -> io::Result<()> {
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(options.silence_timeout))?;
    socket.set_write_timeout(Some(options.silence_timeout))
}

/// Tells an operator why a connection has ended. "It" in the text is the peer.
pub(super) fn describe_error(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => {
            "it has closed the connection".to_owned()
        }
        io::ErrorKind::WouldBlock => "it has been silent for too long".to_owned(),
        _ => error.to_string(),
    }
}
