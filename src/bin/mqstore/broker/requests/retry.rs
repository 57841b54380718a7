//! Messages that a consumer could not handle: later again, and in the end to the dead-letter queue.

use std::sync::atomic::Ordering::Relaxed;

use std::sync::Arc;

use mqstore::{PutReceipt, PutStatus};

use super::{Answer, Answered, Context, blocking, create_topic};
use crate::broker::envelope::Envelope;
use crate::broker::names::{self, DELAY_LEVEL, RETRY_PREFIX};
use crate::broker::records::record_at;
use crate::broker::wire::codes::response;
use crate::broker::wire::{Frame, Refusal, Request};
use crate::broker::{Broker, held};

/// 10 seconds with the usual levels. Each further retry takes the next.
const FIRST_RETRY_LEVEL: i32 = 3;

/// No thread waits for the replicas, or retries could take all of them from the cluster's own work.
pub fn send_back(context: &Context<'_>, request: &Request<'_>) -> Answered {
    let (broker, charge, request) = (
        context.broker,
        context.room_to_wait(request.size())?,
        request.to_owned(),
    );
    let shared_broker = broker.clone();
    let started = blocking(broker, broker.client_memory.nothing(), move |_| {
        start_copy(&shared_broker, &request)
    });
    Ok(Answer::Later(Box::pin(async move {
        let _charge = charge;
        // The consumer moves on as soon as it hears that this has worked.
        match started.await?.await?.status {
            PutStatus::Acknowledged => Ok(Frame::ok()),
            _ => Err(Refusal::new(
                response::UNAVAILABLE,
                "the copy for the retry was not acknowledged in time",
            )),
        }
    })))
}

fn start_copy(
    broker: &Arc<Broker>,
    request: &Request<'_>,
) -> Result<impl Future<Output = Result<PutReceipt, Refusal>> + Send + use<>, Refusal> {
    broker
        .cluster
        .require_master()
        .and_then(|()| broker.held.check_room())?;
    let name = request.text("group")?;
    let group = broker.catalog.group(name)?;
    let found = record_at(&broker.store, request.number("offset")?)?;
    let record = found.record();
    let (level, retries) = (
        request.optional("delayLevel")?.unwrap_or(0),
        record.reconsume_times().max(0),
    );
    let is_dead = level < 0 || retries >= most_retries(group.most_retries, request.optional("maxReconsumeTimes")?);

    let topic = if is_dead {
        names::dead_letter_topic(name)
    } else {
        names::retry_topic(name)
    };
    let mut envelope = Envelope {
        topic: topic.into(),
        queue_id: 0,
        reconsume_times: retries.saturating_add(1),
        ..Envelope::of(&record)
    };
    for (name, first) in [
        ("RETRY_TOPIC", record.topic().to_owned()),
        ("ORIGIN_MESSAGE_ID", record.message_id().to_string()),
    ] {
        if envelope.get(name).is_none() {
            envelope.set(name, first);
        }
    }
    let is_new = broker.catalog.existing_topic(&envelope.topic).is_err();
    let created = is_new.then(|| create_topic(broker, envelope.topic.to_string(), 1));
    if is_dead {
        bury(broker, &mut envelope);
    } else {
        envelope.set(
            DELAY_LEVEL,
            if level == 0 {
                retries.saturating_add(FIRST_RETRY_LEVEL)
            } else {
                level
            }
            .to_string(),
        );
        held::divert_if_delayed(broker, &mut envelope)?;
    }
    let put = broker.store.put_async(&envelope.message());
    Ok(async move {
        let receipt = put.await?;
        if let Some(created) = created {
            created.await?;
        }
        Ok(receipt)
    })
}

/// Turns a message that a client itself sends to a retry topic into a dead letter, if it has had its
/// retries. A consumer that keeps order has done those in place.
pub fn gives_up_on(broker: &Broker, envelope: &mut Envelope<'_>, asked_retries: Option<i32>) -> Result<bool, Refusal> {
    let Some(name) = envelope.topic.strip_prefix(RETRY_PREFIX) else {
        return Ok(false);
    };
    let most_retries = most_retries(broker.catalog.group(name)?.most_retries, asked_retries);
    let is_dead = envelope.reconsume_times > most_retries || broker.locks.has_any(name);
    if is_dead {
        envelope.topic = names::dead_letter_topic(name).into();
        bury(broker, envelope);
    }
    Ok(is_dead)
}

/// Some clients send -1 for "as usual".
fn most_retries(of_group: i32, asked: Option<i32>) -> i32 {
    asked.filter(|asked| *asked >= 0).unwrap_or(of_group)
}

fn bury(broker: &Broker, envelope: &mut Envelope<'_>) {
    held::remove_delay(envelope);
    broker.counts.dead_letters.fetch_add(1, Relaxed);
}
