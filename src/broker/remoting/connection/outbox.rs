//! What waits to be written to a connection. Records go from the page cache to the socket without being copied here.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use smallvec::SmallVec;
use tokio::net::TcpStream;

use super::socket::Socket;
use crate::Batch;
use crate::broker::core::budget::{Budget, Charge};
use crate::broker::net::traffic::OWN_REPLY_BYTES;
use crate::broker::remoting::wire::{Body, Frame, ReturnAddress};

/// While this many bytes are unsent, or are allocated for what is unsent, a connection's next request waits.
const MAX_UNSENT_LEN: usize = 1 << 20;
/// A frame's head is appended to the last chunk while that chunk is shorter than this.
const MAX_SHARED_CHUNK_LEN: usize = 64 << 10;
const NEW_CHUNK_CAPACITY: usize = 512;
/// An empty outbox keeps room for this many chunks.
const MAX_SPARE_CHUNKS: usize = 32;
const MAX_SLICES_PER_WRITE: usize = 256;
/// A run is a series of records that are adjacent in the log. From about this length of a run on, a `sendfile` for
/// each run beats one vectored write from the mapping.
const MIN_SENDFILE_RUN_LEN: usize = 64 << 10;

pub struct Outbox {
    chunks: VecDeque<Chunk>,
    /// How many bytes of the first chunk have been sent.
    sent_of_first: usize,
    unsent_len: usize,
    /// The sum of the chunks' memory.
    memory: usize,
    budget: Budget,
    /// The budget's charge for the memory beyond [`OWN_REPLY_BYTES`]. Heads are charged for only by a flush.
    charge: Charge,
}

/// A frame's body, or the heads of one or more frames.
struct Chunk {
    body: Body,
    len: usize,
    /// What is allocated for the chunk, which for mapped records is far less than `len`.
    memory: usize,
}

impl Outbox {
    pub fn new(budget: &Budget) -> Self {
        Self {
            chunks: VecDeque::new(),
            sent_of_first: 0,
            unsent_len: 0,
            memory: 0,
            budget: budget.clone(),
            charge: budget.empty_charge(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.unsent_len == 0
    }

    /// When the budget is spent, each client gets one reply at a time. Only clients that do not read are then held up.
    pub fn has_room(&self) -> bool {
        self.is_empty() || (self.unsent_len.max(self.memory) < MAX_UNSENT_LEN && !self.budget.is_spent())
    }

    /// Charges for a body that is about to be pushed. Returns false if there is no memory to keep it.
    pub fn reserve(&mut self, body: &Body) -> bool {
        let body_memory = body.memory();
        let beyond_own = (self.memory + body_memory).saturating_sub(OWN_REPLY_BYTES);
        body_memory <= NEW_CHUNK_CAPACITY || self.charge.try_set(beyond_own)
    }

    /// Queues a reply to `to`, or with `None` a one-way request.
    pub fn push(&mut self, frame: Frame, to: Option<ReturnAddress>) {
        let body_len = frame.body.len();
        self.push_heads(NEW_CHUNK_CAPACITY, |out| frame.write_head(to, body_len, out));
        if body_len > 0 {
            self.push_chunk(frame.body, body_len);
        }
    }

    fn push_chunk(&mut self, body: Body, len: usize) {
        let memory = size_of::<Chunk>() + body.memory();
        self.unsent_len += len;
        self.memory += memory;
        self.chunks.push_back(Chunk { body, len, memory });
    }

    /// Queues the heads of frames that `write` appends, which take about `expected_len` bytes.
    pub fn push_heads(&mut self, expected_len: usize, write: impl FnOnce(&mut Vec<u8>)) {
        if let Some(last) = self.chunks.back_mut()
            && let Body::Bytes(bytes) = &mut last.body
            && last.len < MAX_SHARED_CHUNK_LEN
        {
            let capacity_before = bytes.capacity();
            write(bytes);
            let growth = bytes.capacity() - capacity_before;
            last.memory += growth;
            self.memory += growth;
            self.unsent_len += bytes.len() - last.len;
            last.len = bytes.len();
            return;
        }
        let mut bytes = Vec::with_capacity(expected_len);
        write(&mut bytes);
        let len = bytes.len();
        if len > 0 {
            self.push_chunk(Body::Bytes(bytes), len);
        }
    }

    /// Writes as much as the socket takes, and returns whether it took anything.
    pub fn flush(&mut self, socket: &mut Socket) -> io::Result<bool> {
        let unsent_before = self.unsent_len;
        while !self.is_empty() {
            match self.write(socket) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(sent_len) => self.advance(sent_len),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        if self.is_empty() {
            self.chunks.shrink_to(MAX_SPARE_CHUNKS);
        }
        self.charge.set(self.memory.saturating_sub(OWN_REPLY_BYTES));
        Ok(self.unsent_len < unsent_before)
    }

    /// Counts `sent_len` more bytes as sent, and drops the chunks that are done.
    fn advance(&mut self, sent_len: usize) {
        self.unsent_len -= sent_len;
        self.sent_of_first += sent_len;
        while let Some(first) = self.chunks.front()
            && first.len <= self.sent_of_first
        {
            self.sent_of_first -= first.len;
            self.memory -= first.memory;
            self.chunks.pop_front();
        }
    }

    fn write(&self, socket: &mut Socket) -> io::Result<usize> {
        let plain = socket.as_plain();
        #[cfg(target_os = "linux")]
        if let Some(plain) = plain
            && let Some(batch) = self.chunks.front().and_then(Chunk::batch_for_sendfile)
        {
            return send_next_run(plain, batch, self.sent_of_first as u64);
        }
        let slices = self.unsent_slices(plain.is_some());
        socket.write(&slices)
    }

    /// The unsent bytes, up to the first chunk that goes by `sendfile` if the connection has that.
    fn unsent_slices(&self, has_sendfile: bool) -> SmallVec<[IoSlice<'_>; 40]> {
        let chunks = self
            .chunks
            .iter()
            .take_while(|chunk| !has_sendfile || chunk.batch_for_sendfile().is_none());
        let pieces = chunks.flat_map(|chunk| chunk.body.pieces());
        let mut to_skip = self.sent_of_first;
        let unsent = pieces.filter_map(|piece| {
            let skipped = to_skip.min(piece.len());
            to_skip -= skipped;
            (skipped < piece.len()).then(|| IoSlice::new(&piece[skipped..]))
        });
        unsent.take(MAX_SLICES_PER_WRITE).collect()
    }
}

impl Chunk {
    /// The chunk's batch, if that is in the page cache and its runs are long enough on average.
    fn batch_for_sendfile(&self) -> Option<&Batch> {
        let Body::Cached(batch) = &self.body else {
            return None;
        };
        if !cfg!(target_os = "linux") || self.len < MIN_SENDFILE_RUN_LEN {
            return None;
        }
        let run_count = batch.records().file_ranges().count();
        (self.len / run_count >= MIN_SENDFILE_RUN_LEN).then_some(batch)
    }
}

/// Sends from the run in which the batch's first `sent_len` bytes end, and returns how many bytes the socket took.
#[cfg(target_os = "linux")]
fn send_next_run(socket: &TcpStream, batch: &Batch, sent_len: u64) -> io::Result<usize> {
    let mut to_skip = sent_len;
    for run in batch.records().file_ranges() {
        let run_len = run.range.end - run.range.start;
        if to_skip < run_len {
            let mut position = run.range.start + to_skip;
            let unsent_len = (run_len - to_skip) as usize;
            let send = || Ok(rustix::fs::sendfile(socket, run.file, Some(&mut position), unsent_len)?);
            return socket.try_io(tokio::io::Interest::WRITABLE, send);
        }
        to_skip -= run_len;
    }
    Ok(0)
}
