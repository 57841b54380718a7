//! The frames of RocketMQ's Remoting protocol: a prefix, a header and a body. No I/O, and no input causes a panic.

mod binary;
pub mod codes;
mod cursor;
mod frame;
mod header;
mod json;
mod prefix;
mod queue_table;
mod record;
mod refusal;
mod request;
mod scan;
mod send_reply;

pub use cursor::Cursor;
pub use frame::{Body, Frame};
pub use header::{ReturnAddress, VERSION, VERSION_NAME};
pub use prefix::{MAX_HEADER_LEN, PREFIX_LEN, Prefix};
pub use queue_table::{QueueTable, message_queue};
pub use record::Readdressed;
pub use refusal::Refusal;
pub use request::Request;
pub use scan::{RawText, Scan};
pub use send_reply::SendReply;

pub use crate::broker::net::stamps::Stamps;
use header::Form;

/// The reply to a request, or why the request was refused.
pub type Outcome = Result<Frame, Refusal>;

impl<'a> Request<'a> {
    /// Parses a frame in place. `frame` starts with `prefix` and has the whole header, but may lack the body's end.
    pub fn parse(prefix: Prefix, frame: &'a [u8]) -> Result<Self, String> {
        let header = &frame[PREFIX_LEN..prefix.header_end];
        let mut request = match prefix.form {
            Form::Json => json::parse(header).map_err(|cause| format!("a header is not a request in JSON: {cause}"))?,
            Form::Binary => binary::parse(header).ok_or("a binary header's lengths do not add up")?,
        };
        request.form = prefix.form;
        request.body = frame[prefix.header_end..].into();
        Ok(request)
    }
}
