//! Asking another server: a broker, a NameServer or a Controller.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::wire::{Frame, PREFIX_LEN, Prefix, Request};

const MOST_FRAME_LEN: usize = 64 << 20;

/// It connects when it is first needed, and again after a failure.
pub struct Client {
    pub address: String,
    patience: Duration,
    socket: Option<TcpStream>,
    last_opaque: i32,
}

impl Client {
    pub fn new(address: &str, patience: Duration) -> Self {
        Self { address: address.to_owned(), patience, socket: None, last_opaque: 0 }
    }

    /// The reply, whatever its code. An error leaves open whether the request was carried out.
    pub async fn ask(&mut self, request: &Frame) -> Result<Request<'static>> {
        let answered = timeout(self.patience, self.exchange(request)).await;
        let answered = answered.unwrap_or_else(|_| Err(anyhow!("no answer within {:?}", self.patience)));
        answered.with_context(|| format!("cannot ask {}", self.address))
    }

    /// The socket is put back only after a whole exchange, so that one that is cut short spoils no other.
    async fn exchange(&mut self, request: &Frame) -> Result<Request<'static>> {
        self.last_opaque = self.last_opaque.wrapping_add(1);
        let mut socket = self.connected().await?;
        socket.write_all(&request.to_request(Some(self.last_opaque))).await?;
        loop {
            let reply = read_frame(&mut socket).await?;
            if reply.is_response() && reply.opaque == self.last_opaque {
                self.socket = Some(socket);
                return Ok(reply);
            }
        }
    }

    async fn connected(&mut self) -> Result<TcpStream> {
        if let Some(socket) = self.socket.take() {
            return Ok(socket);
        }
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }
}

async fn read_frame(socket: &mut TcpStream) -> Result<Request<'static>> {
    let mut first = [0; PREFIX_LEN];
    socket.read_exact(&mut first).await.context("it has closed the connection")?;
    let prefix = Prefix::parse(&first).map_err(anyhow::Error::msg)?;
    if prefix.frame_len > MOST_FRAME_LEN {
        bail!("its reply takes {} bytes, over the limit of {MOST_FRAME_LEN}", prefix.frame_len);
    }
    let mut frame = first.to_vec();
    frame.resize(prefix.frame_len, 0);
    socket.read_exact(&mut frame[PREFIX_LEN..]).await?;
    Ok(Request::parse(prefix, &frame).map_err(anyhow::Error::msg)?.to_owned())
}
