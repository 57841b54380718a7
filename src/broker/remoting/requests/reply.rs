//! Request-reply. A request is an ordinary message, and its consumer's reply goes straight to the producer that waits.

use super::context::{Answer, Answered, Context};
use super::send::{self, FieldNames, SendOrigin};
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::names::TEMPLATE_TOPIC;
use crate::broker::remoting::wire::codes::{request as code, response};
use crate::broker::remoting::wire::{Frame, Refusal, Request};

const REPLY_TO_CLIENT: &str = "REPLY_TO_CLIENT";
const PUSH_REPLY_TIME: &str = "PUSH_REPLY_TIME";

/// Passes a reply on, and answers once the producer has taken it. As in RocketMQ, the reply is stored in any case.
pub fn pass_on(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Answered {
    let decoded = send::decode(request, SendOrigin::of(context))?;
    caller.authorize(Action::Send {
        topic: &decoded.whole.topic,
    })?;
    let Some(client_id) = decoded.whole.get(REPLY_TO_CLIENT) else {
        return Err(Refusal::error(format!("the reply has no {REPLY_TO_CLIENT}")));
    };
    let charge = context.charge_to_wait(request.size())?;
    // The producer that waits has no use for the stored copy, so a failure to store it must not cost the reply.
    match send::send(context, caller, request) {
        Ok(Answer::Now(_)) => {}
        // The end of a send counts its message, and announces a topic that it has created.
        Ok(Answer::Later(stored)) => drop(tokio::spawn(stored)),
        Err(refusal) => context
            .core()
            .warnings
            .warn(format_args!("a reply is not stored: {refusal}")),
    }
    let Some(producer) = context.core().members.find_producer(client_id) else {
        return Err(Refusal::error(format!(
            "the producer {client_id:?} that waits for the reply is not connected"
        )));
    };
    let push = push_request(context, request)?;
    let queue_id = decoded.queue_id;
    let remoting = context.remoting.clone();
    let memory = context.session.unread.shared.clone();
    Ok(Answer::Later(Box::pin(async move {
        let _charge = charge;
        let answer = remoting.client_calls.call(producer.id(), push, &memory).await?;
        if answer.code != response::SUCCESS {
            return Err(Refusal::error(format!(
                "the producer has not taken the reply: {}",
                answer.remark
            )));
        }
        Ok(Frame::ok()
            .with("msgId", 0)
            .with("queueId", queue_id)
            .with("queueOffset", 0))
    })))
}

fn push_request(context: &Context<'_>, reply: &Request<'_>) -> Result<Frame, Refusal> {
    let names = FieldNames::of(reply);
    let number = |name| reply.optional::<i64>(name).map(Option::unwrap_or_default);
    let origin = SendOrigin::of(context);
    let now = context.core().clock.now_ms();
    let properties = reply.text(names.properties)?.trim_end_matches('\u{2}');
    let producer_group = reply.field("producerGroup").or(reply.field("a"));
    Ok(Frame::new(code::PUSH_REPLY_MESSAGE_TO_CLIENT)
        .with("producerGroup", producer_group.unwrap_or_default())
        .with("topic", reply.text(names.topic)?)
        .with("defaultTopic", TEMPLATE_TOPIC)
        .with("defaultTopicQueueNums", number(names.asked_queues)?)
        .with("queueId", number(names.queue_id)?)
        .with("sysFlag", number(names.sys_flag)?)
        .with("bornTimestamp", number(names.born_timestamp)?)
        .with("flag", number(names.flag)?)
        .with("reconsumeTimes", number(names.reconsume_times)?)
        .with(
            "properties",
            format!("{properties}\u{2}{PUSH_REPLY_TIME}\u{1}{now}\u{2}"),
        )
        .with("bornHost", origin.born_host)
        .with("storeHost", origin.store_host)
        .with("storeTimestamp", now)
        .bytes(&*reply.body))
}
