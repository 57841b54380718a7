//! What the protocols do with a client's connection before they serve it, and once it has failed.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::tls::{Protocol, Stream, Tls};
use super::traffic::{NetSettings, Traffic};
use crate::broker::core::error::BrokerError;
use crate::broker::core::warnings::Warnings;
use crate::broker::supervisor::Supervisor;

pub struct Opener {
    pub tls: Arc<Tls>,
    pub settings: NetSettings,
    pub supervisor: Arc<Supervisor>,
    pub traffic: Arc<Traffic>,
    pub warnings: Arc<Warnings>,
}

/// A connection that is ready for its first request.
pub struct Opened {
    pub stream: Stream,
    pub remote: SocketAddr,
    pub local: SocketAddr,
    /// The answer to every request, if the connection lacks TLS that is enforced.
    pub refusal: Option<BrokerError>,
}

impl Opener {
    /// Opens the connection, has `serve` serve it, and reports why it has ended.
    /// An error of the kind `Other` means that the broker has closed the connection, for a fault or a limit.
    pub async fn run<F>(
        self: Arc<Self>,
        socket: TcpStream,
        remote: SocketAddr,
        protocol: Protocol,
        serve: impl FnOnce(Opened) -> F,
    ) where
        F: Future<Output = io::Result<()>>,
    {
        let opened = tokio::select! {
            opened = Box::pin(self.open(socket, remote, protocol)) => opened,
            () = self.supervisor.stopped() => return,
        };
        let ended = match opened {
            Ok(opened) => serve(opened).await,
            Err(error) => Err(error),
        };
        match ended {
            Err(error) if error.kind() == io::ErrorKind::Other => {
                self.traffic.dropped_connections.fetch_add(1, Relaxed);
                self.warnings
                    .warn(format_args!("closed the connection from {remote}: {error}"));
            }
            Err(error) => log::debug!("the connection from {remote} ended: {error}"),
            Ok(()) => {}
        }
    }

    async fn open(&self, socket: TcpStream, remote: SocketAddr, protocol: Protocol) -> io::Result<Opened> {
        socket.set_nodelay(true)?;
        #[cfg(target_os = "linux")]
        if let Some(len) = self.settings.max_unsent_in_socket {
            // Unlike a smaller buffer, this leaves the bytes that are on their way to the client unlimited.
            _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(len);
        }
        let local = socket.local_addr()?;
        timeout(self.settings.idle_timeout, socket.peek(&mut [0])).await??;
        let Ok(stream) = timeout(self.settings.stall_timeout, self.tls.accept(socket, protocol)).await else {
            return Err(io::Error::other(
                "it has stopped in the middle of the TLS handshake (stalledClientTimeout)",
            ));
        };
        let stream = stream?;
        Ok(Opened {
            refusal: self.tls.refusal_of(&stream),
            stream,
            remote: SocketAddr::new(remote.ip().to_canonical(), remote.port()),
            local,
        })
    }
}
