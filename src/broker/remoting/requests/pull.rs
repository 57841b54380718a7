//! Pulls, which push consumers make too.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::context::{Answer, Answered, Context, UnreadReplies};
use super::offsets;
use crate::broker::core::acl::Caller;
use crate::broker::core::budget::Charge;
use crate::broker::core::filter::Expression;
use crate::broker::core::pull::{MAX_PULL_BYTES, Pull, PullFilter, PullRequest, Pulled};
use crate::broker::remoting::Remoting;
use crate::broker::remoting::wire::codes::response;
use crate::broker::remoting::wire::{Body, Frame, Outcome, Refusal, Request};
use crate::{Batch, GetStatus};

// The bits of a pull's `sysFlag`.
const FLAG_COMMIT_OFFSET: i32 = 1;
const FLAG_SUSPEND: i32 = 2;
const FLAG_SUBSCRIPTION: i32 = 4;

pub fn pull(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Answered {
    let flags: i32 = request.number("sysFlag")?;
    let mut pull = context.core().pulls.start(caller, &decode(request, flags)?)?;
    if !context.remoting.traffic.reply_bytes.has_room_for(MAX_PULL_BYTES) {
        pull.make_small();
    }
    let from: i64 = request.number("queueOffset")?;
    let pulled = match (pull.take_reset()?, u64::try_from(from)) {
        (Some(moved), _) => moved,
        (None, Err(_)) => pull.move_to_start()?,
        (None, Ok(from)) => {
            if flags & FLAG_COMMIT_OFFSET != 0 {
                // The pull itself tells the client if its offset makes no sense.
                _ = offsets::commit(context, caller, request);
            }
            pull.read(from)?
        }
    };

    let hold = Duration::from_millis(request.optional("suspendTimeoutMillis")?.unwrap_or(0));
    let may_hold = flags & FLAG_SUSPEND != 0 && !hold.is_zero();
    let wait = match pulled.end_of_queue().filter(|_| may_hold) {
        Some(from) => PullWait::Hold { from },
        None => match encode(pulled) {
            Encoded::Reply(frame) => return Ok(Answer::Now(frame)),
            Encoded::NotCached { from } => PullWait::ReadFromDisk { from },
        },
    };
    let charge = context.charge_to_hold_pull(pull.filter_memory())?;
    let unread = context.session.unread.clone();
    let remoting = context.remoting.clone();
    Ok(Answer::Later(Box::pin(async move {
        let _charge = charge;
        finish(remoting, unread, pull, wait, hold).await
    })))
}

/// Why a pull cannot be answered at once.
enum PullWait {
    Hold { from: u64 },
    ReadFromDisk { from: u64 },
}

fn decode<'a>(request: &'a Request<'_>, flags: i32) -> Result<PullRequest<'a>, Refusal> {
    let given = request.field("subscription").filter(|_| flags & FLAG_SUBSCRIPTION != 0);
    let filter = match Expression::new(request.field("expressionType"), given.unwrap_or_default()) {
        expression @ (Expression::Tags(_) | Expression::Sql92(_)) if given.is_none() => PullFilter::Subscribed {
            min_version: request.optional("subVersion")?.unwrap_or(0),
            is_sql: matches!(expression, Expression::Sql92(_)),
        },
        expression => PullFilter::Given(expression),
    };
    if request.number::<i64>("queueId")? < 0 {
        return Err(Refusal::new(response::INVALID_PARAMETER, "queueId is negative"));
    }
    Ok(PullRequest {
        queue: offsets::group_queue(request)?,
        max_count: request.number("maxMsgNums")?,
        max_bytes: request.optional("maxMsgBytes")?.filter(|bytes| *bytes > 0),
        filter,
    })
}

async fn finish(
    remoting: Arc<Remoting>,
    unread: Arc<UnreadReplies>,
    pull: Pull,
    wait: PullWait,
    hold: Duration,
) -> Outcome {
    let from = match wait {
        PullWait::ReadFromDisk { from } => from,
        PullWait::Hold { from } => match encode(pull.wait(from, hold).await?) {
            Encoded::Reply(frame) => return Ok(frame),
            Encoded::NotCached { from } => from,
        },
    };
    let read = move || read_from_disk(pull, from, &unread);
    let (frame, _charge) = remoting.lanes.reads.run(read).await?;
    Ok(frame)
}

/// Makes the reply, and charges for it. While stalled clients hold the shared memory, the reply is kept small enough
/// for the connection's own.
fn read_from_disk(mut pull: Pull, from: u64, unread: &UnreadReplies) -> Result<(Frame, Charge), Refusal> {
    let reserved = unread.shared.charge(MAX_PULL_BYTES);
    if reserved.is_none() {
        pull.make_small();
    }
    let mut frame = batch_reply(pull.read_from_disk(from)?, Body::Batch);
    frame.body.compact();
    drop(reserved);
    let charge = unread.charge(&frame.body)?;
    Ok((frame, charge))
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each pull an allocation")]
enum Encoded {
    Reply(Frame),
    /// The messages must be read from the disk, from this queue offset on.
    NotCached {
        from: u64,
    },
}

fn encode(pulled: Pulled) -> Encoded {
    match pulled {
        Pulled::Batch(batch) => Encoded::Reply(batch_reply(batch, Body::Cached)),
        Pulled::Moved {
            next_offset,
            queue_range,
        } => Encoded::Reply(with_offsets(response::PULL_OFFSET_MOVED, next_offset, queue_range)),
        Pulled::NotCached { from } => Encoded::NotCached { from },
    }
}

fn batch_reply(batch: Batch, into_body: fn(Batch) -> Body) -> Frame {
    let code = match batch.status() {
        GetStatus::Found => response::SUCCESS,
        GetStatus::NothingNew => response::PULL_NOT_FOUND,
        GetStatus::Expired | GetStatus::BeyondEnd => response::PULL_OFFSET_MOVED,
        _ => response::PULL_RETRY_IMMEDIATELY,
    };
    let mut frame = with_offsets(code, batch.next_offset(), batch.queue_range());
    frame.body = into_body(batch);
    frame
}

fn with_offsets(code: i32, next_offset: u64, queue_range: Range<u64>) -> Frame {
    Frame::new(code)
        .with("nextBeginOffset", next_offset)
        .with("suggestWhichBrokerId", 0)
        .with("minOffset", queue_range.start)
        .with("maxOffset", queue_range.end)
}
