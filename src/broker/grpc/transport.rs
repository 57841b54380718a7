//! Reading a call's requests and writing its responses, in memory that is accounted for.
//!
//! tonic encodes the responses. Its decoder reserves the length that a client merely states, so requests are framed here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use tokio::time::timeout;
use tonic::body::Body;
use tonic::codec::{BufferSettings, EncodeBody};
use tonic_prost::ProstEncoder;

use super::refusal::{Refusal, Result};
use super::schema::Code;
use crate::broker::core::budget::{Budget, Charge};
use crate::broker::core::error::BrokerError;
use crate::broker::net::traffic::{OWN_BUFFER_LEN, Traffic};

/// Each message has a flag for compression and its length before it.
const PREFIX_LEN: usize = 5;
/// Most responses fit into a buffer of the first size. Those of a stream are written in pieces of the second.
const FIRST_BUFFER_LEN: usize = 256;
const PIECE_LEN: usize = 32 << 10;
const SMALL_REPLY_LEN: usize = 2048;

pub type Response = hyper::Response<Body>;

/// One connection's memory for requests and replies.
pub struct ConnectionMemory {
    /// Small requests take this first, so that others' large ones never hold them up.
    own_requests: Budget,
    shared_requests: Budget,
    /// The replies that the client has yet to read.
    pub replies: Budget,
    /// How many pieces of such replies have been written.
    pub written_count: AtomicU64,
}

impl ConnectionMemory {
    pub fn new(traffic: &Traffic) -> Self {
        Self {
            own_requests: Budget::new(OWN_BUFFER_LEN),
            shared_requests: traffic.request_bytes.clone(),
            replies: traffic.reply_bytes.part(traffic.max_unread_bytes),
            written_count: AtomicU64::new(0),
        }
    }

    /// Charges for a reply of this many bytes, even beyond the budget. A small one is covered by its call's charge.
    pub fn charge_reply(&self, len: usize) -> Option<Charge> {
        (len > SMALL_REPLY_LEN).then(|| {
            let mut charge = self.replies.empty_charge();
            charge.set(len);
            charge
        })
    }

    /// Fails while this connection's unread replies have used up their budget.
    pub fn check_unread(&self) -> Result<()> {
        if self.replies.used() > 0 && self.replies.charge(1).is_none() {
            return Err(BrokerError::busy("too many replies wait to be read (maxBytesInFlight)").into());
        }
        Ok(())
    }
}

/// The requests of one call.
pub struct Requests {
    body: Incoming,
    /// What has arrived of the body, and has yet to be taken.
    unread: Bytes,
    memory: Arc<ConnectionMemory>,
    stall_timeout: Duration,
}

/// A request's bytes, with their charge.
pub struct Encoded {
    pub bytes: Bytes,
    pub charge: Charge,
}

impl Requests {
    pub fn new(body: Incoming, memory: &Arc<ConnectionMemory>, stall_timeout: Duration) -> Self {
        Self {
            body,
            unread: Bytes::new(),
            memory: memory.clone(),
            stall_timeout,
        }
    }

    /// Waits until the next request begins, and returns false if there is none.
    pub async fn has_next(&mut self) -> bool {
        while self.unread.is_empty() {
            match self.body.frame().await {
                Some(Ok(frame)) => self.unread = frame.into_data().unwrap_or_default(),
                Some(Err(_)) | None => return false,
            }
        }
        true
    }

    /// Reads a request of up to `max_len` bytes. A longer one is refused with the code `too_long`, and is not read.
    pub async fn next(&mut self, max_len: usize, too_long: Code) -> Result<Encoded> {
        let stall_timeout = self.stall_timeout;
        let read = async {
            let mut prefix = self.take(PREFIX_LEN).await?.bytes;
            if prefix.get_u8() != 0 {
                return Err(BrokerError::unsupported("compressed gRPC requests").into());
            }
            let len = prefix.get_u32() as usize;
            if len > max_len {
                return Err(Refusal::new(
                    too_long,
                    format!("the request takes {len} bytes, over the limit of {max_len}"),
                ));
            }
            let encoded = self.take(len).await?;
            self.memory.check_unread()?;
            Ok(encoded)
        };
        let stalled = || {
            Refusal::new(
                Code::RequestTimeout,
                "the request has not arrived in time (stalledClientTimeout)",
            )
        };
        timeout(stall_timeout, read).await.map_err(|_| stalled())?
    }

    /// Takes `len` bytes into a buffer that grows only as they arrive.
    async fn take(&mut self, len: usize) -> Result<Encoded> {
        let mut charge = self.memory.own_requests.empty_charge();
        let mut bytes = Vec::new();
        while bytes.len() < len {
            if !self.has_next().await {
                return Err(Refusal::bad_request("the request is cut short"));
            }
            let piece = self.unread.split_to(self.unread.len().min(len - bytes.len()));
            if bytes.len() + piece.len() > bytes.capacity() {
                let capacity = len.min(4 * (bytes.len() + piece.len()));
                self.grow(&mut charge, capacity)?;
                bytes.reserve_exact(capacity - bytes.len());
            }
            bytes.extend_from_slice(&piece);
        }
        if self.unread.is_empty() {
            // An empty slice would still keep the connection's buffer.
            self.unread = Bytes::new();
        }
        Ok(Encoded {
            bytes: bytes.into(),
            charge,
        })
    }

    fn grow(&self, charge: &mut Charge, amount: usize) -> Result<()> {
        if amount > PREFIX_LEN && !charge.try_set(amount) {
            let shared = self.memory.shared_requests.charge(amount);
            *charge = shared.ok_or(BrokerError::busy("too many bytes are in flight (maxBytesInFlight)"))?;
        }
        Ok(())
    }
}

pub fn respond<T: prost::Message + 'static>(response: T) -> Response {
    respond_with_stream(stream::iter([response]))
}

pub fn respond_with_stream<T: prost::Message + 'static>(responses: impl Stream<Item = T> + Send + 'static) -> Response {
    let encoder = ProstEncoder::new(BufferSettings::new(FIRST_BUFFER_LEN, PIECE_LEN));
    let body = EncodeBody::new_server(encoder, responses.map(Ok), None, Default::default(), None);
    let mut response = Response::new(Body::new(body));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

/// Keeps `charge` until the last byte of the response has been written, or the call is gone.
pub fn keep_until_written(response: Response, charge: Charge, memory: &Arc<ConnectionMemory>) -> Response {
    let charge = Arc::new(charge);
    let memory = memory.clone();
    let attach = move |bytes: Bytes| {
        let mut excess = memory.replies.empty_charge();
        // A body that was stored compressed takes more than its record.
        excess.set(bytes.len().saturating_sub(charge.amount()));
        Bytes::from_owner(Piece {
            bytes,
            _charge: charge.clone(),
            _excess: excess,
            memory: memory.clone(),
        })
    };
    response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&attach))))
}

/// A piece of a response, until it has been written.
struct Piece {
    bytes: Bytes,
    _charge: Arc<Charge>,
    _excess: Charge,
    memory: Arc<ConnectionMemory>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.memory.written_count.fetch_add(1, Relaxed);
    }
}
