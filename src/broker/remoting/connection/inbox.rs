//! Cutting a connection's bytes into frames, in memory that is accounted for.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::socket::Socket;
use crate::broker::core::budget::Charge;
use crate::broker::net::traffic::{OWN_BUFFER_LEN, Traffic};
use crate::broker::remoting::signature::Signatures;
use crate::broker::remoting::wire::codes::response;
use crate::broker::remoting::wire::{PREFIX_LEN, Prefix, Refusal, Request};

/// A buffer that a large frame has filled grows by this factor.
const GROWTH_FACTOR: usize = 4;
/// A client whose sends fill its own buffer gets one of this length, so that fewer reads and writes serve them.
const BURST_BUFFER_LEN: usize = 128 << 10;

pub struct Inbox {
    client: SocketAddr,
    buffer: Vec<u8>,
    /// Where the next frame starts in the buffer.
    start: usize,
    /// How many bytes of a refused frame have yet to arrive and be dropped.
    to_skip: usize,
    /// When [`Self::unfinished_frame_age`] first found the current frame unfinished.
    unfinished_since: Option<Instant>,
    max_frame_len: usize,
    /// The charge for a large frame's buffer, beyond [`Self::usual_len`].
    charge: Charge,
    /// The charge for the rest of [`BURST_BUFFER_LEN`] during a burst, and otherwise zero.
    burst_charge: Charge,
}

pub struct Arrival<'a> {
    pub request: Request<'a>,
    /// Why the request is refused whatever its body says. The body may then be incomplete.
    pub refusal: Option<Refusal>,
}

impl Inbox {
    pub fn new(traffic: &Traffic, max_frame_len: usize, client: SocketAddr) -> Self {
        Self {
            client,
            buffer: Vec::new(),
            start: 0,
            to_skip: 0,
            unfinished_since: None,
            max_frame_len,
            charge: traffic.request_bytes.empty_charge(),
            burst_charge: traffic.burst_bytes.empty_charge(),
        }
    }

    /// For how long the calls of this method have found the same frame unfinished.
    pub fn unfinished_frame_age(&mut self) -> Duration {
        let is_within_frame = !self.unread().is_empty() || self.to_skip > 0;
        if !is_within_frame {
            self.unfinished_since = None;
            return Duration::ZERO;
        }
        self.unfinished_since.get_or_insert_with(Instant::now).elapsed()
    }

    /// Reads what the socket has, and returns false at the end of the stream.
    /// Call this only after [`Self::next`] has returned `None`, which makes room in the buffer.
    pub fn fill(&mut self, socket: &mut Socket) -> io::Result<bool> {
        self.buffer
            .reserve_exact(OWN_BUFFER_LEN.saturating_sub(self.buffer.len()));
        socket.read_into(&mut self.buffer)
    }

    /// Takes the next frame, if enough of it has arrived. An error says why the connection must end.
    pub fn next(&mut self, signatures: Option<&Signatures>) -> Result<Option<Arrival<'_>>, String> {
        self.skip_refused_bytes();
        let Some(prefix_bytes) = self.unread().first_chunk() else {
            self.make_room(PREFIX_LEN);
            return Ok(None);
        };
        let prefix = Prefix::parse(prefix_bytes)?;
        let mut refusal = self.refusal_by_header(prefix, signatures)?;

        let available = self.unread().len();
        let has_header = available >= prefix.header_end;
        let wants_body = has_header && refusal.is_none();
        let wanted = if wants_body {
            prefix.frame_len
        } else {
            prefix.header_end
        };
        if available < wanted {
            if self.make_room(wanted) {
                return Ok(None);
            }
            if !has_header {
                return Err("too many bytes are in flight to read its header (maxBytesInFlight)".to_owned());
            }
            refusal = Some(Refusal::busy("too many bytes are in flight (maxBytesInFlight)"));
        }
        let request = Request::parse(prefix, self.take_frame(prefix.frame_len))?;
        Ok(Some(Arrival { request, refusal }))
    }

    /// The bytes from the start of the next frame on.
    pub fn frames(&mut self) -> &[u8] {
        self.skip_refused_bytes();
        self.unread()
    }

    /// Drops the first `len` bytes of [`Self::frames`], which are sends that have been stored.
    /// If they have come with a full buffer, a burst begins.
    pub fn drop_sends(&mut self, len: usize) {
        self.start += len;
        self.unfinished_since = None;
        if self.buffer.len() == OWN_BUFFER_LEN {
            self.burst_charge.try_set(BURST_BUFFER_LEN - OWN_BUFFER_LEN);
        }
    }

    /// Gives back the buffer of a burst, unless unread bytes need it. A client that is still busy soon has it again.
    pub fn end_burst(&mut self) {
        if self.burst_charge.amount() > 0 && self.unread().len() < OWN_BUFFER_LEN {
            self.burst_charge.set(0);
            self.make_room(0);
        }
    }

    /// The buffer's length while no large frame is in it.
    fn usual_len(&self) -> usize {
        OWN_BUFFER_LEN + self.burst_charge.amount()
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    fn skip_refused_bytes(&mut self) {
        let skipped = self.to_skip.min(self.unread().len());
        self.start += skipped;
        self.to_skip -= skipped;
    }

    /// Refuses a frame that is too large, and a large frame that names no known access key.
    /// A stranger thus gets no more memory than a header takes.
    fn refusal_by_header(&self, prefix: Prefix, signatures: Option<&Signatures>) -> Result<Option<Refusal>, String> {
        let frame_len = prefix.frame_len;
        if frame_len > self.max_frame_len {
            let limit = self.max_frame_len;
            let remark = format!("the request takes {frame_len} bytes, over the limit of {limit}");
            return Ok(Some(Refusal::new(response::MESSAGE_ILLEGAL, remark)));
        }
        let awaits_body = (prefix.header_end..frame_len).contains(&self.unread().len());
        if let Some(signatures) = signatures
            && frame_len > OWN_BUFFER_LEN
            && awaits_body
        {
            let header = Request::parse(prefix, self.unread())?;
            return Ok(signatures.check_key_name(self.client, &header).err().map(Refusal::from));
        }
        Ok(None)
    }

    /// Takes what has arrived of the next frame. Any rest of that frame will be skipped.
    fn take_frame(&mut self, frame_len: usize) -> &[u8] {
        let frame_start = self.start;
        let taken_len = frame_len.min(self.unread().len());
        self.start += taken_len;
        self.to_skip = frame_len - taken_len;
        self.unfinished_since = None;
        &self.buffer[frame_start..self.start]
    }

    /// Makes room for more of a frame's first `wanted` bytes, and returns false if the budget does not allow that.
    /// The buffer grows only as bytes arrive, so a length that a client merely states costs nothing.
    fn make_room(&mut self, wanted: usize) -> bool {
        self.buffer.drain(..self.start);
        self.start = 0;
        let is_full = self.buffer.len() == self.buffer.capacity();
        let capacity = if wanted <= self.usual_len() {
            self.usual_len()
        } else if is_full {
            (GROWTH_FACTOR * self.buffer.capacity()).clamp(self.usual_len(), wanted)
        } else {
            return true;
        };
        if !self.charge.try_set(capacity - self.usual_len()) {
            return false;
        }
        self.buffer.shrink_to(capacity);
        self.buffer.reserve_exact(capacity - self.buffer.len());
        true
    }
}
