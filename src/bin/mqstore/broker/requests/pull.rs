//! Pulls, which push consumers make too. One that finds nothing may be held until a message comes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mqstore::{Batch, GetOptions, GetStatus, TagFilter};

use super::{Answer, Answered, Context, blocking, groups, offsets};
use crate::broker::Broker;
use crate::broker::catalog::READ;
use crate::broker::counts::Meter;
use crate::broker::wire::codes::response;
use crate::broker::wire::{Body, Frame, Outcome, Refusal, Request};

const COMMITS: i32 = 1;
const MAY_BE_HELD: i32 = 2;
const HAS_SUBSCRIPTION: i32 = 4;
const MOST_MESSAGES: usize = 1024;
const MOST_BYTES: usize = 1 << 20;
const LONGEST_HOLD: Duration = Duration::from_secs(60);

struct Pull {
    broker: Arc<Broker>,
    group: String,
    topic: String,
    queue_id: u32,
    options: GetOptions,
    delivered: Option<Arc<Meter>>,
}

pub fn pull(context: &Context<'_>, request: &Request<'_>) -> Answered {
    context.broker.cluster.require_role()?;
    let (flags, pull): (i32, _) = (request.number("sysFlag")?, Pull::of(context.broker, request)?);
    let Ok(from) = request.number::<i64>("queueOffset")?.try_into() else {
        let held = pull.broker.store.queue_range(&pull.topic, pull.queue_id)?;
        return Ok(Answer::Now(with_offsets(response::OFFSET_MOVED, held.start, held)));
    };
    if let Some(reset) = pull.reset()? {
        return Ok(Answer::Now(reset));
    }
    if flags & COMMITS != 0 {
        // The pull itself tells the client if its offset makes no sense.
        _ = offsets::commit(context, request);
    }
    let hold = Duration::from_millis(request.optional("suspendTimeoutMillis")?.unwrap_or(0)).min(LONGEST_HOLD);
    let batch = pull.broker.store.get(&pull.topic, pull.queue_id, from, &pull.options)?;
    // A consumer that has read further on the master must not be sent back.
    if batch.status() == GetStatus::BeyondEnd {
        context.broker.cluster.require_master()?;
    }
    let is_held = flags & MAY_BE_HELD != 0 && !hold.is_zero() && is_at_end(&batch);
    if !is_held && batch.status() != GetStatus::NotCached {
        return Ok(Answer::Now(pull.reply(batch, Body::Cached)));
    }
    let charge = context.charge_to_wait(&pull.broker.held_pulls, 1, "too many pulls are held (maxHeldPulls)")?;
    Ok(Answer::Later(Box::pin(async move {
        (pull.finish(batch, Instant::now() + hold).await, charge).0
    })))
}

fn is_at_end(batch: &Batch) -> bool {
    matches!(batch.status(), GetStatus::NothingNew | GetStatus::NothingMatched)
        && batch.next_offset() == batch.queue_range().end
}

impl Pull {
    fn of(broker: &Arc<Broker>, request: &Request<'_>) -> Result<Self, Refusal> {
        let (group, name, queue_id) = (
            request.text("consumerGroup")?,
            request.text("topic")?,
            request.number("queueId")?,
        );
        let topic = broker.catalog.topic(name)?;
        if !broker.catalog.group(group)?.may_consume {
            return Err(Refusal::new(
                response::DENIED,
                format!("group {group} may not consume: consumeEnable is off"),
            ));
        } else if topic.permission & READ == 0 {
            return Err(Refusal::new(
                response::DENIED,
                format!("topic {name:?} cannot be read: its perm forbids it"),
            ));
        } else if queue_id >= topic.read_queues {
            return Err(Refusal::error(format!(
                "topic {name:?} has {} queues, so no queue {queue_id}",
                topic.read_queues
            )));
        }
        let version = request.optional("subVersion")?.unwrap_or(0);
        let (registered, delivered) = broker
            .clients
            .with_group(group, |group| {
                let current = group.subscription(name).filter(|found| found.version >= version);
                (current.map(|found| found.filter.clone()), group.delivered.clone())
            })
            .unzip();
        let expression = request.field("subscription").filter(|_| {
            request
                .number("sysFlag")
                .is_ok_and(|flags: i32| flags & HAS_SUBSCRIPTION != 0)
        });
        let filter = match (
            groups::filter_of(request.field("expressionType"), expression.unwrap_or("*")),
            expression,
        ) {
            (None, _) => None,
            (given, Some(_)) => given,
            // After a restart the next heartbeat may be half a minute away, and clients check tags themselves too.
            (_, None) => registered.flatten().unwrap_or(Some(TagFilter::default())),
        };
        let options = GetOptions::default()
            .max_count(request.number::<usize>("maxMsgNums")?.min(MOST_MESSAGES))
            .max_bytes(
                request
                    .optional("maxMsgBytes")?
                    .filter(|bytes| *bytes > 0)
                    .unwrap_or(MOST_BYTES)
                    .min(MOST_BYTES),
            )
            .tags(filter.ok_or_else(groups::no_sql)?)
            .cached_only(true);
        Ok(Self {
            broker: broker.clone(),
            group: group.to_owned(),
            topic: name.to_owned(),
            queue_id,
            options,
            delivered,
        })
    }

    async fn finish(self, mut batch: Batch, deadline: Instant) -> Outcome {
        let broker = self.broker.clone();
        while is_at_end(&batch) && Instant::now() < deadline {
            let woken = broker.wake_pulls.notified();
            if let Some(reset) = self.reset()? {
                return Ok(reset);
            } else if broker.is_stopping() {
                break;
            }
            let options = self
                .options
                .clone()
                .wait(deadline.saturating_duration_since(Instant::now()));
            tokio::select! {
                biased;
                got = broker.store.get_async(&self.topic, self.queue_id, batch.next_offset(), &options) => batch = got?,
                () = woken => {}
            }
        }
        if batch.status() != GetStatus::NotCached {
            return Ok(self.reply(batch, Body::Cached));
        }
        // One at a time for each connection would slow a replay down, so their memory is counted instead.
        let charge = broker
            .in_flight
            .charge(MOST_BYTES)
            .ok_or_else(|| Refusal::busy("too many bytes are in flight"))?;
        let from_disk = move |broker: &Broker| {
            let options = self.options.clone().cached_only(false);
            Ok(self.reply(
                broker
                    .store
                    .get(&self.topic, self.queue_id, batch.next_offset(), &options)?,
                Body::Batch,
            ))
        };
        blocking(&broker, charge, from_disk).await
    }

    /// The reply that sends the consumer to the offset that an admin has chosen.
    fn reset(&self) -> Result<Option<Frame>, Refusal> {
        let Some(offset) = self.broker.resets.take(&self.group, &self.topic, self.queue_id) else {
            return Ok(None);
        };
        Ok(Some(with_offsets(
            response::OFFSET_MOVED,
            offset,
            self.broker.store.queue_range(&self.topic, self.queue_id)?,
        )))
    }

    fn reply(&self, batch: Batch, body: fn(Batch) -> Body) -> Frame {
        let code = match batch.status() {
            GetStatus::Found => response::OK,
            GetStatus::NothingNew => response::NOTHING_NEW,
            GetStatus::Expired | GetStatus::BeyondEnd => response::OFFSET_MOVED,
            _ => response::NOTHING_MATCHED,
        };
        self.delivered
            .as_deref()
            .into_iter()
            .chain([&self.broker.counts.delivered])
            .for_each(|meter| meter.add(batch.len()));
        let frame = with_offsets(code, batch.next_offset(), batch.queue_range());
        Frame {
            body: body(batch),
            ..frame
        }
    }
}

fn with_offsets(code: i32, next: u64, held: std::ops::Range<u64>) -> Frame {
    let frame = Frame::new(code)
        .with("nextBeginOffset", next)
        .with("suggestWhichBrokerId", 0);
    frame.with("minOffset", held.start).with("maxOffset", held.end)
}
