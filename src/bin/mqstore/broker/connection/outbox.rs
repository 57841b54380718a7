//! What waits to be written to a connection. Records go from their mapping to the socket in vectored writes.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use smallvec::SmallVec;
use tokio::net::TcpStream;

use crate::broker::budget::{Budget, Charge};
use crate::broker::wire::{Body, Frame, ReturnAddress};

/// With this much unsent, a connection's next request waits.
const FULL_LEN: usize = 1 << 20;
const MOST_SLICES: usize = 256;

pub struct Outbox {
    /// Each with its length.
    chunks: VecDeque<(Body, usize)>,
    /// How much of the first has been sent.
    sent: usize,
    len: usize,
    budget: Budget,
    charge: Charge,
}

impl Outbox {
    pub fn new(budget: &Budget) -> Self {
        Self { chunks: VecDeque::new(), sent: 0, len: 0, budget: budget.clone(), charge: budget.nothing() }
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// When memory is short, a client gets one reply at a time, so only those that do not read are held up.
    pub fn has_room(&self) -> bool {
        self.is_empty() || self.len < FULL_LEN && !self.budget.is_spent()
    }

    /// A reply, or with no address a one-way request.
    pub fn push(&mut self, frame: Frame, to: Option<ReturnAddress>) {
        let body_len = frame.body.len();
        if !matches!(self.chunks.back(), Some((Body::Bytes(_), len)) if *len < FULL_LEN / 16) {
            self.chunks.push_back((Body::Bytes(Vec::with_capacity(512)), 0));
        }
        if let Some((Body::Bytes(bytes), len)) = self.chunks.back_mut() {
            frame.write_head(to, body_len, bytes);
            self.len += bytes.len() - std::mem::replace(len, bytes.len()) + body_len;
        }
        if body_len > 0 {
            self.chunks.push_back((frame.body, body_len));
        }
    }

    /// Writes as much as the socket takes. Returns whether that was anything.
    pub fn flush(&mut self, socket: &TcpStream) -> io::Result<bool> {
        let before = self.len;
        while !self.is_empty() {
            let count = match socket.try_write_vectored(&self.slices()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                result => result?,
            };
            (self.len, self.sent) = (self.len - count, self.sent + count);
            while let Some(&(_, len)) = self.chunks.front().filter(|(_, len)| *len <= self.sent) {
                self.chunks.pop_front();
                self.sent -= len;
            }
        }
        self.charge.set(self.len);
        Ok(self.len < before)
    }

    fn slices(&self) -> SmallVec<[IoSlice<'_>; 40]> {
        let mut to_skip = self.sent;
        let unsent = self.chunks.iter().flat_map(|(body, _)| body.pieces()).filter_map(|piece| {
            let skipped = to_skip.min(piece.len());
            to_skip -= skipped;
            (skipped < piece.len()).then(|| IoSlice::new(&piece[skipped..]))
        });
        unsent.take(MOST_SLICES).collect()
    }
}
