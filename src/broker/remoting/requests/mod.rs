//! Which request goes to which handler, and on which thread.

mod admin;
mod assignment;
mod clients;
mod context;
mod groups;
mod heartbeat;
mod lookup;
mod not_served;
mod offsets;
pub mod plain_sends;
mod pop;
mod pull;
mod replication;
mod reply;
mod retry;
mod routes;
mod runtime_info;
mod send;
mod settings;
mod stats;

use std::time::Duration;

pub use context::{Answer, Context, Session};

use super::wire::codes::request as code;
use super::wire::{Outcome, Refusal, Request};
use crate::broker::core::acl::{Caller, Privilege};
use context::{Answered, LaneHandler};
use not_served::not_served;

/// A change of routes waits no longer than this for a NameServer that does not answer.
const MAX_PUBLICATION_WAIT: Duration = Duration::from_secs(1);

enum Handler {
    /// The handler never waits, and serves requests that are not signed.
    Public(fn(&Context<'_>, &Request<'_>) -> Outcome),
    /// The handler never waits.
    Quick(fn(&Context<'_>, &Caller, &Request<'_>) -> Outcome),
    /// The handler answers at once or later, as the request needs.
    Either(fn(&Context<'_>, &Caller, &Request<'_>) -> Answered),
    /// The handler may wait for the disk.
    Reading(LaneHandler),
    /// The handler changes topics, groups or offsets for an admin, and may wait for the replicas.
    Changing(LaneHandler),
    /// Like `Changing`, and the reply waits until the NameServers have the new routes.
    ChangingRoutes(LaneHandler),
    EndingTransaction(LaneHandler),
}

fn handler_of(code: i32) -> Option<Handler> {
    use Handler::{Changing, ChangingRoutes, Either, EndingTransaction, Public, Quick, Reading};
    Some(match code {
        code::SEND_MESSAGE | code::SEND_MESSAGE_V2 | code::SEND_BATCH_MESSAGE => Either(send::send),
        code::PULL_MESSAGE | code::LITE_PULL_MESSAGE => Either(pull::pull),
        code::CONSUMER_SEND_MSG_BACK => Either(retry::send_back),
        code::END_TRANSACTION => EndingTransaction(send::end_transaction),
        code::RECALL_MESSAGE => Reading(send::recall),
        code::SEND_REPLY_MESSAGE | code::SEND_REPLY_MESSAGE_V2 => Either(reply::pass_on),
        code::POP_MESSAGE => Either(pop::pop),
        code::ACK_MESSAGE => Either(pop::acknowledge),
        code::BATCH_ACK_MESSAGE => Either(pop::acknowledge_batch),
        code::CHANGE_MESSAGE_INVISIBLETIME => Either(pop::change_invisible_time),
        code::QUERY_ASSIGNMENT => Either(assignment::query),
        code::SET_MESSAGE_REQUEST_MODE => Changing(assignment::set_mode),
        code::GET_ALL_MESSAGE_REQUEST_MODE => Reading(assignment::all_modes),
        code::HEART_BEAT => Either(heartbeat::heartbeat),
        code::CHECK_CLIENT_CONFIG => Quick(heartbeat::check_subscription),
        code::UNREGISTER_CLIENT => Quick(groups::unregister),
        code::GET_CONSUMER_LIST_BY_GROUP => Quick(groups::members),
        code::GET_CONSUMER_CONNECTION_LIST => Quick(clients::consumers),
        code::QUERY_SUBSCRIPTION_BY_CONSUMER => Reading(clients::subscription),
        code::GET_PRODUCER_CONNECTION_LIST => Reading(clients::producers_of_group),
        code::GET_ALL_PRODUCER_INFO => Reading(clients::all_producers),
        code::GET_CONSUMER_RUNNING_INFO => Either(clients::running_info),
        code::CONSUME_MESSAGE_DIRECTLY => Either(clients::consume_directly),
        code::LOCK_BATCH_MQ => Quick(groups::lock),
        code::UNLOCK_BATCH_MQ => Quick(groups::unlock),
        code::UPDATE_CONSUMER_OFFSET => Quick(offsets::commit),
        code::QUERY_CONSUMER_OFFSET => Reading(offsets::start_offset),
        code::GET_MIN_OFFSET | code::GET_MAX_OFFSET => Reading(offsets::queue_bound),
        code::SEARCH_OFFSET_BY_TIMESTAMP => Reading(offsets::by_time),
        code::GET_EARLIEST_MSG_STORETIME => Reading(offsets::earliest_time),
        code::QUERY_MESSAGE => Reading(lookup::by_key),
        code::VIEW_MESSAGE_BY_ID => Reading(lookup::by_id),
        // Apache's NameServer asks for no key either, and some clients sign nothing that they send it.
        code::GET_ROUTEINFO_BY_TOPIC => Public(routes::route),
        code::GET_BROKER_CLUSTER_INFO => Quick(routes::cluster),
        code::GET_ALL_TOPIC_LIST_FROM_NAMESERVER => Reading(routes::topic_names),
        code::GET_TOPICS_BY_CLUSTER => Reading(routes::topics_of_cluster),
        code::GET_SYSTEM_TOPIC_LIST_FROM_NS => Quick(routes::system_topic_names),
        code::WIPE_WRITE_PERM_OF_BROKER | code::ADD_WRITE_PERM_OF_BROKER => Changing(routes::change_write_perm),
        code::GET_KV_CONFIG => Reading(settings::key_value),
        code::GET_KVLIST_BY_NAMESPACE => Reading(settings::key_values),
        code::PUT_KV_CONFIG | code::DELETE_KV_CONFIG => Changing(settings::change_key_value),
        code::GET_BROKER_CONFIG | code::GET_NAMESRV_CONFIG => Reading(settings::read),
        code::UPDATE_BROKER_CONFIG => ChangingRoutes(settings::change),
        code::DELETE_TOPIC_IN_NAMESRV => Quick(routes::delete_route),
        // The notice is only a hint to ask the Controller, so anyone may send it.
        code::NOTIFY_BROKER_ROLE_CHANGED => Public(replication::role_changed),
        code::GET_BROKER_HA_STATUS => Reading(replication::status),
        code::GET_BROKER_EPOCH_CACHE => Reading(replication::epochs),
        code::GET_TIMER_CHECK_POINT => Quick(admin::timer_checkpoint),
        code::GET_BROKER_RUNTIME_INFO => Reading(runtime_info::broker),
        code::VIEW_BROKER_STATS_DATA => Reading(stats::rates),
        code::QUERY_CONSUME_QUEUE => Reading(stats::queue_entries),
        code::GET_BROKER_CONSUME_STATS => Reading(stats::progress_of_all_groups),
        code::QUERY_CONSUME_TIME_SPAN => Reading(stats::time_spans),
        code::QUERY_TOPICS_BY_CONSUMER => Reading(stats::topics_of_group),
        code::GET_TOPIC_STATS_INFO => Reading(stats::topic),
        code::GET_CONSUME_STATS => Reading(stats::group_progress),
        code::QUERY_TOPIC_CONSUME_BY_WHO => Reading(stats::groups_of_topic),
        code::GET_TOPIC_CONFIG => Quick(admin::topic),
        code::GET_SUBSCRIPTIONGROUP_CONFIG => Reading(admin::group),
        code::GET_SYSTEM_TOPIC_LIST_FROM_BROKER => Reading(admin::system_topics),
        code::DELETE_EXPIRED_COMMITLOG => Reading(admin::delete_expired_files),
        code::CLEAN_EXPIRED_CONSUMEQUEUE | code::CLEAN_UNUSED_TOPIC => Quick(admin::clean_queues),
        code::GET_ALL_TOPIC_CONFIG => Reading(admin::all_topics),
        code::GET_ALL_SUBSCRIPTIONGROUP_CONFIG => Reading(admin::all_groups),
        code::GET_ALL_CONSUMER_OFFSET => Reading(admin::all_offsets),
        code::GET_ALL_DELAY_OFFSET => Reading(admin::all_delay_offsets),
        code::UPDATE_AND_CREATE_TOPIC => ChangingRoutes(admin::set_topic),
        code::UPDATE_AND_CREATE_TOPIC_LIST => ChangingRoutes(admin::set_topics),
        code::DELETE_TOPIC_IN_BROKER => ChangingRoutes(admin::delete_topic),
        code::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => Changing(admin::set_group),
        code::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => Changing(admin::set_groups),
        code::DELETE_SUBSCRIPTIONGROUP => Changing(admin::delete_group),
        code::INVOKE_BROKER_TO_RESET_OFFSET => Changing(offsets::reset),
        code::CLONE_GROUP_OFFSET => Changing(offsets::clone),
        _ => return None,
    })
}

pub fn answer(context: &Context<'_>, request: &Request<'_>) -> Answered {
    if let Some(refusal) = &context.session.refusal
        && !routes::is_ping(request)
    {
        return Err(refusal.clone().into());
    }
    let lanes = &context.remoting.lanes;
    let caller = || authenticate(context, request);
    match handler_of(request.code).ok_or_else(|| not_served(request.code))? {
        Handler::Public(handle) => handle(context, request).map(Answer::Now),
        Handler::Quick(handle) => handle(context, &caller()?, request).map(Answer::Now),
        Handler::Either(handle) => handle(context, &caller()?, request),
        Handler::Reading(handle) => context.answer_in(&lanes.reads, handle, caller()?, request),
        Handler::EndingTransaction(handle) => context.answer_in(&lanes.transactions, handle, caller()?, request),
        Handler::Changing(handle) => change(context, handle, request),
        Handler::ChangingRoutes(handle) => Ok(after_publication(context, change(context, handle, request)?)),
    }
}

fn change(context: &Context<'_>, handle: LaneHandler, request: &Request<'_>) -> Answered {
    // A caller that the core would refuse anyway gets no place in the lane.
    let caller = authenticate(context, request)?;
    caller.require_admin()?;
    context.answer_in(&context.remoting.lanes.metadata, handle, caller, request)
}

/// Holds a successful answer back until the NameServers have the broker's routes as they then are.
fn after_publication(context: &Context<'_>, answer: Answer) -> Answer {
    let topics = context.core().topics.clone();
    Answer::Later(Box::pin(async move {
        let frame = match answer {
            Answer::Now(frame) => frame,
            Answer::Later(outcome) => outcome.await?,
        };
        _ = tokio::time::timeout(MAX_PUBLICATION_WAIT, topics.route_changes.publication()).await;
        Ok(frame)
    }))
}

/// A broker without access keys takes every client for an admin.
fn authenticate(context: &Context<'_>, request: &Request<'_>) -> Result<Caller, Refusal> {
    let privilege = match &context.remoting.signatures {
        Some(signatures) => signatures.verify(request)?,
        None => Privilege::Admin,
    };
    Ok(Caller::client(context.session.peer.clone(), privilege))
}
