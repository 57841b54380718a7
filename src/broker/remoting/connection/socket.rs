//! Reading and writing a connection without waiting, whether it is plain or has TLS.
//!
//! A plain socket is served by `recv` and `send` where possible, since `read` and `writev` also cross the kernel's file layer.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncBufRead, AsyncWrite, Interest};
use tokio::net::TcpStream;
use tokio_util::either::Either;

use crate::broker::net::tls::Stream;

pub struct Socket(pub Stream);

pub enum Readiness {
    Readable,
    Writable,
}

impl Socket {
    /// The connection, if bytes can be written straight to it.
    #[inline]
    pub fn as_plain(&self) -> Option<&TcpStream> {
        match &self.0 {
            Either::Left(socket) => Some(socket),
            Either::Right(_) => None,
        }
    }

    /// Waits until one of the calls that the connection wants to make can get on. Meanwhile TLS sends what it has kept.
    pub async fn ready(&mut self, wants_read: bool, wants_write: bool) -> io::Result<Readiness> {
        poll_fn(|context| {
            if wants_read && self.poll_readable(context)?.is_ready() {
                return Poll::Ready(Ok(Readiness::Readable));
            }
            match &mut self.0 {
                Either::Left(socket) if wants_write => ready!(socket.poll_write_ready(context))?,
                Either::Left(_) => return Poll::Pending,
                Either::Right(stream) => ready!(Pin::new(stream).poll_flush(context))?,
            }
            if wants_write {
                return Poll::Ready(Ok(Readiness::Writable));
            }
            Poll::Pending
        })
        .await
    }

    fn poll_readable(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.0 {
            Either::Left(socket) => socket.poll_read_ready(context),
            Either::Right(stream) => Pin::new(stream).poll_fill_buf(context).map_ok(drop),
        }
    }

    /// Appends what has arrived to `buffer`, within its capacity. Returns false at the end of the stream.
    #[inline]
    pub fn read_into(&mut self, buffer: &mut Vec<u8>) -> io::Result<bool> {
        let room = buffer.capacity() - buffer.len();
        let result = match &mut self.0 {
            Either::Left(socket) => socket.try_io(Interest::READABLE, || {
                let (read_len, _) = recv(&*socket, spare_capacity(buffer), RecvFlags::empty())?;
                // A short read has emptied the socket. Telling the runtime so spares the read that would find that out.
                if read_len > 0 && read_len < room {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                Ok(read_len)
            }),
            Either::Right(stream) => without_waiting(|context| {
                let plaintext = ready!(Pin::new(&mut *stream).poll_fill_buf(context))?;
                let read_len = plaintext.len().min(room);
                buffer.extend_from_slice(&plaintext[..read_len]);
                Pin::new(stream).consume(read_len);
                Poll::Ready(Ok(read_len))
            }),
        };
        match result {
            Ok(read_len) => Ok(read_len > 0),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Returns how many bytes the connection has taken, or fails with `WouldBlock`.
    #[inline]
    pub fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.0 {
            Either::Left(socket) if slices.len() == 1 => socket.try_write(&slices[0]),
            Either::Left(socket) => socket.try_write_vectored(slices),
            Either::Right(stream) => without_waiting(|context| Pin::new(stream).poll_write_vectored(context, slices)),
        }
    }
}

/// Polls once. [`Socket::ready`] then leaves the task's own waker with the socket.
fn without_waiting<T>(poll: impl FnOnce(&mut Context<'_>) -> Poll<io::Result<T>>) -> io::Result<T> {
    match poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
    }
}
