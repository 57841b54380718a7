//! The quick way for [plain sends](crate::broker::core::plain_sends): all that one read of a socket has brought are
//! decoded in place, stored as one batch, and answered from a template. `send.rs` serves every send that is left.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::context::Context;
use super::send::{self, FieldNames, LONG_NAMES, MAX_PROPERTIES_LEN, SHORT_NAMES, SendOrigin, WAIT};
use crate::broker::core::acl::{Account, Caller};
use crate::broker::core::names::UNIQUE_KEY;
use crate::broker::core::plain_sends::PlainSends;
use crate::broker::core::produce::{Sending, Sent};
use crate::broker::remoting::signature::Signatures;
use crate::broker::remoting::wire::codes::request as code;
use crate::broker::remoting::wire::{PREFIX_LEN, Prefix, RawText, Refusal, ReturnAddress, Scan, SendReply, Stamps};
use crate::cli_support::{SentFields, add_property, set_fields};
use crate::{Message, PutReceipt};

/// One batch has at most this many sends, which bounds its memory and its time under the append lock.
const MAX_COUNT: usize = 128;
/// A send that turns out not to be plain has its signature checked again, which is too costly for a longer frame.
const MAX_SIGNED_FRAME_LEN: usize = 16 << 10;
/// The length of the `UNIQ_KEY` of a client with an IPv6 address, which is the longest that clients make.
const MAX_UNIQUE_KEY_LEN: usize = 56;

/// What has become of the frames at the start of some input.
pub enum Progress {
    /// The first `count` frames must each be served alone, if they have arrived.
    ServeAlone { count: usize },
    /// The frames in the first `len` bytes were sends, and have their turn in the log.
    Stored { len: usize, replies: Replies },
}

pub enum Replies {
    Now(SendReplies),
    Later(BoxFuture<'static, SendReplies>),
}

/// The answers to some plain sends.
pub struct SendReplies {
    pub senders: Vec<Sender>,
    pub outcome: Result<Sent, Refusal>,
}

pub struct Sender {
    /// `None` if the send was one-way.
    pub to: Option<ReturnAddress>,
    queue_id: u32,
    unique_key: SmallVec<[u8; MAX_UNIQUE_KEY_LEN]>,
}

struct PlainSend<'a> {
    sender: Sender,
    message: Message<'a>,
    frame_len: usize,
}

/// Who has signed a send.
enum Signer<'a> {
    /// The broker has no access keys.
    Anyone,
    Key(&'a Signatures, Arc<Account>),
}

impl<'a> Signer<'a> {
    /// Returns `None` if `frame` must be served alone, as one with a wrong signature must.
    #[inline]
    fn of(context: &Context<'a>, frame: &[u8]) -> Option<Self> {
        let Some(signatures) = &context.remoting.signatures else {
            return Some(Self::Anyone);
        };
        Some(Self::Key(signatures, account_of(signatures, frame)?))
    }

    fn account(&self) -> Option<Arc<Account>> {
        match self {
            Self::Anyone => None,
            Self::Key(_, account) => Some(account.clone()),
        }
    }

    #[inline]
    fn has_signed(&self, frame: &[u8]) -> bool {
        match self {
            Self::Anyone => true,
            Self::Key(signatures, account) => {
                account_of(signatures, frame).is_some_and(|signer| Arc::ptr_eq(&signer, account))
            }
        }
    }
}

fn account_of(signatures: &Signatures, frame: &[u8]) -> Option<Arc<Account>> {
    if frame.len() > MAX_SIGNED_FRAME_LEN {
        return None;
    }
    signatures.verify_in_place(frame)
}

/// Stores the plain sends at the start of `input`. On a broker with access keys, one key must have signed them all.
pub fn place(context: &Context<'_>, input: &[u8]) -> Progress {
    const NO_SEND: Progress = Progress::ServeAlone { count: 1 };
    if context.session.refusal.is_some() {
        return NO_SEND;
    }
    let origin = SendOrigin::of(context);
    let Some(first) = decode(input, origin) else {
        return NO_SEND;
    };
    let Some(signer) = Signer::of(context, &input[..first.frame_len]) else {
        return NO_SEND;
    };
    let caller = Caller::client(context.session.peer.clone(), signer.account());
    let expected_count = (input.len() / first.frame_len + 1).min(MAX_COUNT);
    let mut sends = PlainSends::new(&context.core().producers, &caller, expected_count);
    let mut senders = Vec::with_capacity(expected_count);
    let mut len = 0;
    let mut next = Some(first);
    while let Some(send) = next
        && senders.len() < MAX_COUNT
        && (len == 0 || signer.has_signed(&input[len..][..send.frame_len]))
        && sends.add(send.message)
    {
        senders.push(send.sender);
        len += send.frame_len;
        next = decode(&input[len..], origin);
    }
    if senders.is_empty() {
        return NO_SEND;
    }

    let refused = Progress::ServeAlone { count: senders.len() };
    let Ok(charge) = context.charge_to_send(senders.len() * size_of::<(Sender, PutReceipt)>()) else {
        return refused;
    };
    let replies = match sends.send() {
        None => return refused,
        Some(Sending::Done(sent)) => Replies::Now(SendReplies {
            senders,
            outcome: Ok(sent),
        }),
        Some(Sending::Waiting(waiting)) => Replies::Later(Box::pin(async move {
            let _charge = charge;
            let outcome = waiting.await.map_err(Refusal::from);
            SendReplies { senders, outcome }
        })),
    };
    Progress::Stored { len, replies }
}

/// Appends the replies to `senders`, whose messages have been `sent`.
pub fn write_replies(senders: &[Sender], sent: &Sent, stamps: Stamps<'_>, out: &mut Vec<u8>) {
    let code = send::code_of(sent.status);
    for (sender, receipt) in senders.iter().zip(&sent.receipts) {
        let Some(to) = sender.to else { continue };
        let reply = SendReply {
            code,
            message_id: receipt.message_id(),
            queue_id: sender.queue_id,
            queue_offset: receipt.queue_offset,
            stamps,
            unique_key: &sender.unique_key,
        };
        reply.write(to, out);
    }
}

/// The values of a send's fields.
#[derive(Default)]
struct SendFields<'a> {
    topic: Option<RawText<'a>>,
    asked_queues: Option<RawText<'a>>,
    queue_id: Option<RawText<'a>>,
    sys_flag: Option<RawText<'a>>,
    born_timestamp: Option<RawText<'a>>,
    flag: Option<RawText<'a>>,
    properties: Option<RawText<'a>>,
    reconsume_times: Option<RawText<'a>>,
    max_retries: Option<RawText<'a>>,
    is_batch: Option<RawText<'a>>,
}

impl<'a> SendFields<'a> {
    /// Keeps the value if a send has a use for it. Returns `None` if its field has had a value already.
    #[inline(always)]
    fn set(&mut self, names: &FieldNames, name: &str, value: RawText<'a>) -> Option<()> {
        let field = match name {
            _ if name == names.topic => &mut self.topic,
            _ if name == names.asked_queues => &mut self.asked_queues,
            _ if name == names.queue_id => &mut self.queue_id,
            _ if name == names.sys_flag => &mut self.sys_flag,
            _ if name == names.born_timestamp => &mut self.born_timestamp,
            _ if name == names.flag => &mut self.flag,
            _ if name == names.properties => &mut self.properties,
            _ if name == names.reconsume_times => &mut self.reconsume_times,
            _ if name == names.max_retries => &mut self.max_retries,
            _ if name == names.is_batch => &mut self.is_batch,
            _ => return Some(()),
        };
        field.replace(value).is_none().then_some(())
    }
}

/// Decodes the first frame of `input`, if all of it has arrived and its header is that of a plain send.
#[inline]
fn decode<'a>(input: &'a [u8], origin: SendOrigin<'a>) -> Option<PlainSend<'a>> {
    let prefix = Prefix::parse(input.first_chunk::<PREFIX_LEN>()?).ok()?;
    let body = input.get(prefix.header_end..prefix.frame_len)?;
    if prefix.header_end > MAX_PROPERTIES_LEN {
        return None;
    }
    let scan = Scan::start(prefix, input)?;
    let mut fields = SendFields::default();
    let scanned = match scan.code {
        code::SEND_MESSAGE_V2 => scan.finish(|name, value| fields.set(&SHORT_NAMES, name, value))?,
        code::SEND_MESSAGE => scan.finish(|name, value| fields.set(&LONG_NAMES, name, value))?,
        _ => return None,
    };
    if !matches!(fields.is_batch.unwrap_or_default().plain()?, "" | "false" | "0") {
        return None;
    }
    // A plain send has no use for these two, but is refused if they are not numbers.
    number_or_zero::<u32>(fields.asked_queues)?;
    number_or_zero::<i32>(fields.max_retries)?;
    let queue_id: i32 = fields.queue_id?.plain()?.parse().ok()?;
    let queue_id = queue_id.try_into().ok()?;
    let sent_fields = SentFields {
        queue: queue_id,
        flag: number_or_zero(fields.flag)?,
        sys_flag: number_or_zero(fields.sys_flag)?,
        born_timestamp: fields.born_timestamp?.plain()?.parse().ok()?,
        reconsume_times: number_or_zero(fields.reconsume_times)?,
        born_host: origin.born_host,
        store_host: origin.store_host,
    };
    let mut send = PlainSend {
        sender: Sender {
            to: scanned.to,
            queue_id,
            unique_key: SmallVec::new(),
        },
        message: Message::new(fields.topic?.plain()?, body),
        frame_len: prefix.frame_len,
    };
    set_fields(&mut send.message, &sent_fields);
    add_properties(&mut send, fields.properties.unwrap_or_default())?;
    for (name, value) in origin.stamps.properties() {
        add_property(&mut send.message, name, value);
    }
    Some(send)
}

#[inline(always)]
fn number_or_zero<T: std::str::FromStr + Default>(field: Option<RawText<'_>>) -> Option<T> {
    match field {
        Some(text) => text.plain()?.parse().ok(),
        None => Some(T::default()),
    }
}

#[inline(always)]
fn add_properties<'a>(send: &mut PlainSend<'a>, mut properties: RawText<'a>) -> Option<()> {
    while !properties.is_empty() {
        let (name, value) = properties.take_property()?;
        match (name, value) {
            (WAIT, "false") => return None,
            (WAIT | "", _) | (_, "") => continue,
            _ if Stamps::is_reserved(name) => continue,
            (UNIQUE_KEY, key) if is_usual_key(key) => send.sender.unique_key = SmallVec::from_slice(key.as_bytes()),
            _ if name == UNIQUE_KEY || !PlainSends::allow_property(name) => return None,
            _ => {}
        }
        add_property(&mut send.message, name, value);
    }
    Some(())
}

/// Whether the reply's template can take this `UNIQ_KEY` as it is.
#[inline(always)]
fn is_usual_key(key: &str) -> bool {
    // Without an early exit, the loop is compiled to vector instructions.
    let is_plain = key
        .bytes()
        .fold(true, |is_plain, byte| is_plain & byte.is_ascii_alphanumeric());
    key.len() <= MAX_UNIQUE_KEY_LEN && is_plain
}

#[cfg(test)]
mod tests;
