//! Asking another server: a broker, a NameServer or a Controller.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;

use super::wire::codes::response;
use super::wire::{Frame, PREFIX_LEN, Prefix, Request};
use crate::broker::net::tls::{Stream, Tls};

const MAX_FRAME_LEN: usize = 64 << 20;
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);

/// A client of one server. It connects at its first request, and again after a failure.
pub struct Client {
    pub address: String,
    /// How long one request may take, with the connecting.
    timeout: Duration,
    /// A request takes the socket, and puts it back only at its end. A request that is cut short thus spoils no other.
    socket: Option<Stream>,
    tls: Option<Arc<Tls>>,
    last_opaque: i32,
}

impl Client {
    pub fn new(address: &str, timeout: Duration) -> Self {
        Self {
            address: address.to_owned(),
            timeout,
            socket: None,
            tls: None,
            last_opaque: 0,
        }
    }

    /// Has the client use TLS if the broker's settings ask for that.
    pub fn with_tls(mut self, tls: &Arc<Tls>) -> Self {
        self.tls = Some(tls.clone());
        self
    }

    /// Connects now, so that a server that cannot be reached is told from one that takes long.
    pub async fn connect(&mut self, limit: Duration) -> Result<()> {
        let socket = within(limit, self.take_or_connect()).await;
        self.socket = Some(socket.with_context(|| format!("cannot connect to {}", self.address))?);
        Ok(())
    }

    /// Sends a request and returns the reply, whatever its code. After an error the request may still be carried out.
    pub async fn ask(&mut self, request: &Frame) -> Result<Request<'static>> {
        let reply = within(self.timeout, self.exchange(request)).await;
        reply.with_context(|| format!("cannot ask {}", self.address))
    }

    /// Like [`Self::ask`], but a reply other than `SUCCESS` is an error.
    pub async fn ask_ok(&mut self, request: &Frame) -> Result<Request<'static>> {
        let reply = self.ask(request).await?;
        self.check(reply)
    }

    /// Turns a reply other than `SUCCESS` into an error.
    pub fn check(&self, reply: Request<'static>) -> Result<Request<'static>> {
        if reply.code != response::SUCCESS {
            bail!("{} answers: {} (code {})", self.address, reply.remark, reply.code);
        }
        Ok(reply)
    }

    /// Makes a one-way request.
    pub async fn tell(&mut self, request: &Frame) -> Result<()> {
        within(self.timeout, self.send_one_way(request)).await
    }

    /// Resolves a moment after the server has closed the connection, and never if there is no connection.
    pub async fn closed(&mut self) {
        let Some(socket) = &mut self.socket else {
            return std::future::pending().await;
        };
        _ = tokio::io::copy(socket, &mut tokio::io::sink()).await;
        self.socket = None;
        sleep(RECONNECT_PAUSE).await;
    }

    async fn send_one_way(&mut self, request: &Frame) -> Result<()> {
        let mut socket = self.take_or_connect().await?;
        socket.write_all(&request.to_request(None)).await?;
        socket.flush().await?;
        self.socket = Some(socket);
        Ok(())
    }

    async fn exchange(&mut self, request: &Frame) -> Result<Request<'static>> {
        self.last_opaque = self.last_opaque.wrapping_add(1);
        let mut socket = self.take_or_connect().await?;
        socket.write_all(&request.to_request(Some(self.last_opaque))).await?;
        socket.flush().await?;
        loop {
            let reply = read_frame(&mut socket).await?;
            if reply.is_response() && reply.opaque == self.last_opaque {
                self.socket = Some(socket);
                return Ok(reply);
            }
        }
    }

    async fn take_or_connect(&mut self) -> Result<Stream> {
        if let Some(socket) = self.socket.take() {
            return Ok(socket);
        }
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => tls.connect(socket, &self.address).await,
            None => Ok(Either::Left(socket)),
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    match timeout(limit, work).await {
        Ok(result) => result,
        Err(_) => bail!("no answer within {limit:?}"),
    }
}

async fn read_frame(socket: &mut Stream) -> Result<Request<'static>> {
    let mut prefix_bytes = [0; PREFIX_LEN];
    socket
        .read_exact(&mut prefix_bytes)
        .await
        .context("it has closed the connection")?;
    let prefix = Prefix::parse(&prefix_bytes).map_err(anyhow::Error::msg)?;
    if prefix.frame_len > MAX_FRAME_LEN {
        bail!(
            "its reply takes {} bytes, over the limit of {MAX_FRAME_LEN}",
            prefix.frame_len
        );
    }
    let mut frame = prefix_bytes.to_vec();
    frame.resize(prefix.frame_len, 0);
    socket.read_exact(&mut frame[PREFIX_LEN..]).await?;
    let reply = Request::parse(prefix, &frame).map_err(anyhow::Error::msg)?;
    Ok(reply.to_owned())
}
