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
mod rights;
mod routes;
mod runtime_info;
mod send;
mod settings;
mod stats;
mod users;

use std::time::Duration;

pub use context::{Answer, Context, Session};

use super::wire::codes::request as code;
use super::wire::{Outcome, Refusal, Request};
use crate::broker::core::acl::Caller;
use context::{Answered, LaneHandler};
use not_served::not_served;
use rights::Need;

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
    Recalling(LaneHandler),
    /// The handler works for an operator, and may take long.
    Operating(LaneHandler),
}

/// The rights that a request needs, and its handler.
fn handler_of(code: i32) -> Option<(Need, Handler)> {
    use Handler::{Changing, ChangingRoutes, Either, EndingTransaction, Operating, Public, Quick, Reading, Recalling};
    use Need::{
        Admin, AllGroups, AllTopics, AnyKey, ChangeCluster, CheckedLater, Cluster, Group, Messages, Topic,
        TopicAndGroup,
    };
    Some(match code {
        code::SEND_MESSAGE | code::SEND_MESSAGE_V2 | code::SEND_BATCH_MESSAGE => (CheckedLater, Either(send::send)),
        code::PULL_MESSAGE | code::LITE_PULL_MESSAGE => (CheckedLater, Either(pull::pull)),
        code::CONSUMER_SEND_MSG_BACK => (CheckedLater, Either(retry::send_back)),
        code::END_TRANSACTION => (CheckedLater, EndingTransaction(send::end_transaction)),
        code::RECALL_MESSAGE => (CheckedLater, Recalling(send::recall)),
        code::SEND_REPLY_MESSAGE | code::SEND_REPLY_MESSAGE_V2 => (CheckedLater, Either(reply::pass_on)),
        code::POP_MESSAGE => (CheckedLater, Either(pop::pop)),
        code::ACK_MESSAGE => (CheckedLater, Either(pop::acknowledge)),
        code::BATCH_ACK_MESSAGE => (CheckedLater, Either(pop::acknowledge_batch)),
        code::CHANGE_MESSAGE_INVISIBLETIME => (CheckedLater, Either(pop::change_invisible_time)),
        code::QUERY_ASSIGNMENT => (CheckedLater, Either(assignment::query)),
        code::SET_MESSAGE_REQUEST_MODE => (CheckedLater, Changing(assignment::set_mode)),
        code::GET_ALL_MESSAGE_REQUEST_MODE => (AllGroups, Reading(assignment::all_modes)),
        code::HEART_BEAT => (CheckedLater, Either(heartbeat::heartbeat)),
        code::CHECK_CLIENT_CONFIG => (AnyKey, Quick(heartbeat::check_subscription)),
        code::UNREGISTER_CLIENT => (CheckedLater, Quick(groups::unregister)),
        code::GET_CONSUMER_LIST_BY_GROUP => (Group("consumerGroup"), Quick(groups::members)),
        code::GET_CONSUMER_CONNECTION_LIST => (Group("consumerGroup"), Quick(clients::consumers)),
        code::QUERY_SUBSCRIPTION_BY_CONSUMER => (TopicAndGroup("group"), Reading(clients::subscription)),
        code::GET_PRODUCER_CONNECTION_LIST => (Cluster, Reading(clients::producers_of_group)),
        code::GET_ALL_PRODUCER_INFO => (Cluster, Reading(clients::all_producers)),
        code::GET_CONSUMER_RUNNING_INFO => (Admin, Either(clients::running_info)),
        code::CONSUME_MESSAGE_DIRECTLY => (Admin, Either(clients::consume_directly)),
        code::LOCK_BATCH_MQ => (CheckedLater, Quick(groups::lock)),
        code::UNLOCK_BATCH_MQ => (CheckedLater, Quick(groups::unlock)),
        code::UPDATE_CONSUMER_OFFSET => (CheckedLater, Quick(offsets::commit)),
        code::QUERY_CONSUMER_OFFSET => (TopicAndGroup("consumerGroup"), Reading(offsets::start_offset)),
        code::GET_MIN_OFFSET | code::GET_MAX_OFFSET => (Topic, Reading(offsets::queue_bound)),
        code::SEARCH_OFFSET_BY_TIMESTAMP => (Topic, Reading(offsets::by_time)),
        code::GET_EARLIEST_MSG_STORETIME => (Topic, Reading(offsets::earliest_time)),
        code::QUERY_MESSAGE => (Messages, Reading(lookup::by_key)),
        code::VIEW_MESSAGE_BY_ID => (CheckedLater, Reading(lookup::by_id)),
        // Apache's NameServer asks for no key either, and some clients sign nothing that they send it.
        code::GET_ROUTEINFO_BY_TOPIC => (AnyKey, Public(routes::route)),
        code::GET_BROKER_CLUSTER_INFO => (AnyKey, Quick(routes::cluster)),
        code::GET_ALL_TOPIC_LIST_FROM_NAMESERVER => (AllTopics, Reading(routes::topic_names)),
        code::GET_TOPICS_BY_CLUSTER => (AllTopics, Reading(routes::topics_of_cluster)),
        code::GET_SYSTEM_TOPIC_LIST_FROM_NS => (AnyKey, Quick(routes::system_topic_names)),
        code::WIPE_WRITE_PERM_OF_BROKER | code::ADD_WRITE_PERM_OF_BROKER => {
            (ChangeCluster, Changing(routes::change_write_perm))
        }
        code::GET_KV_CONFIG => (Cluster, Reading(settings::key_value)),
        code::GET_KVLIST_BY_NAMESPACE => (Cluster, Reading(settings::key_values)),
        code::PUT_KV_CONFIG | code::DELETE_KV_CONFIG => (CheckedLater, Changing(settings::change_key_value)),
        code::GET_BROKER_CONFIG | code::GET_NAMESRV_CONFIG => (Cluster, Reading(settings::read)),
        code::UPDATE_BROKER_CONFIG => (CheckedLater, ChangingRoutes(settings::change)),
        code::DELETE_TOPIC_IN_NAMESRV => (CheckedLater, Quick(routes::delete_route)),
        // The notice is only a hint to ask the Controller, so anyone may send it.
        code::NOTIFY_BROKER_ROLE_CHANGED => (AnyKey, Public(replication::role_changed)),
        code::GET_BROKER_HA_STATUS => (Cluster, Reading(replication::status)),
        code::GET_BROKER_EPOCH_CACHE => (Cluster, Reading(replication::epochs)),
        code::GET_TIMER_CHECK_POINT => (Cluster, Quick(admin::timer_checkpoint)),
        code::GET_BROKER_RUNTIME_INFO => (Cluster, Reading(runtime_info::broker)),
        code::VIEW_BROKER_STATS_DATA => (Cluster, Reading(stats::rates)),
        code::QUERY_CONSUME_QUEUE => (Topic, Reading(stats::queue_entries)),
        code::GET_BROKER_CONSUME_STATS => (AllGroups, Reading(stats::progress_of_all_groups)),
        code::QUERY_CONSUME_TIME_SPAN => (TopicAndGroup("group"), Reading(stats::time_spans)),
        code::QUERY_TOPICS_BY_CONSUMER => (Group("group"), Reading(stats::topics_of_group)),
        code::GET_TOPIC_STATS_INFO => (Topic, Reading(stats::topic)),
        code::GET_CONSUME_STATS => (Group("consumerGroup"), Reading(stats::group_progress)),
        code::QUERY_TOPIC_CONSUME_BY_WHO => (Topic, Reading(stats::groups_of_topic)),
        code::GET_TOPIC_CONFIG => (Topic, Quick(admin::topic)),
        code::GET_SUBSCRIPTIONGROUP_CONFIG => (Group("group"), Reading(admin::group)),
        code::GET_SYSTEM_TOPIC_LIST_FROM_BROKER => (AllTopics, Reading(admin::system_topics)),
        code::DELETE_EXPIRED_COMMITLOG => (CheckedLater, Reading(admin::delete_expired_files)),
        code::CLEAN_EXPIRED_CONSUMEQUEUE | code::CLEAN_UNUSED_TOPIC => (ChangeCluster, Quick(admin::clean_queues)),
        code::GET_ALL_TOPIC_CONFIG => (AllTopics, Reading(admin::all_topics)),
        code::GET_ALL_SUBSCRIPTIONGROUP_CONFIG => (AllGroups, Reading(admin::all_groups)),
        code::GET_ALL_CONSUMER_OFFSET => (AllGroups, Reading(admin::all_offsets)),
        code::GET_ALL_DELAY_OFFSET => (Cluster, Reading(admin::all_delay_offsets)),
        code::UPDATE_AND_CREATE_TOPIC => (CheckedLater, ChangingRoutes(admin::set_topic)),
        code::UPDATE_AND_CREATE_TOPIC_LIST => (CheckedLater, ChangingRoutes(admin::set_topics)),
        code::DELETE_TOPIC_IN_BROKER => (CheckedLater, ChangingRoutes(admin::delete_topic)),
        code::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => (CheckedLater, Changing(admin::set_group)),
        code::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => (CheckedLater, Changing(admin::set_groups)),
        code::DELETE_SUBSCRIPTIONGROUP => (CheckedLater, Changing(admin::delete_group)),
        code::INVOKE_BROKER_TO_RESET_OFFSET => (CheckedLater, Changing(offsets::reset)),
        code::CLONE_GROUP_OFFSET => (CheckedLater, Changing(offsets::clone)),
        code::AUTH_CREATE_USER | code::AUTH_UPDATE_USER => (Admin, Operating(users::set_user)),
        code::AUTH_DELETE_USER => (Admin, Operating(users::delete_user)),
        code::AUTH_GET_USER => (Admin, Operating(users::user)),
        code::AUTH_LIST_USER => (Admin, Operating(users::users)),
        code::AUTH_CREATE_ACL | code::AUTH_UPDATE_ACL => (Admin, Operating(users::add_rules)),
        code::AUTH_DELETE_ACL => (Admin, Operating(users::remove_rules)),
        code::AUTH_GET_ACL => (Admin, Operating(users::rules)),
        code::AUTH_LIST_ACL => (Admin, Operating(users::all_rules)),
        code::MQSTORE_OPERATION => (CheckedLater, Operating(admin::run_operation)),
        _ => return None,
    })
}

pub fn answer(context: &Context<'_>, request: &Request<'_>) -> Answered {
    let events = &context.core().events;
    let client = context.session.peer.address();
    if let Some(refusal) = &context.session.refusal
        && !routes::is_ping(request)
    {
        events.refusal(format_args!("refused a client at {client}: {refusal}"));
        return Err(refusal.clone().into());
    }
    let Some((need, handler)) = handler_of(request.code) else {
        let refusal = not_served(request.code);
        events.not_served(&client, &format!("request {}: {refusal}", request.code));
        return Err(refusal);
    };
    let lanes = &context.remoting.lanes;
    let caller = || {
        let caller = authenticate(context, request)?;
        need.check(&caller, request).map(|()| caller)
    };
    match handler {
        Handler::Public(handle) => handle(context, request).map(Answer::Now),
        Handler::Quick(handle) => handle(context, &caller()?, request).map(Answer::Now),
        Handler::Either(handle) => handle(context, &caller()?, request),
        Handler::Reading(handle) => context.answer_in(&lanes.reads, handle, caller()?, request),
        Handler::EndingTransaction(handle) => context.answer_in(&lanes.transactions, handle, caller()?, request),
        Handler::Recalling(handle) => context.answer_in(&lanes.recalls, handle, caller()?, request),
        Handler::Operating(handle) => context.answer_in(&lanes.operations, handle, caller()?, request),
        Handler::Changing(handle) => change(context, handle, caller()?, request),
        Handler::ChangingRoutes(handle) => Ok(after_publication(context, change(context, handle, caller()?, request)?)),
    }
}

fn change(context: &Context<'_>, handle: LaneHandler, caller: Caller, request: &Request<'_>) -> Answered {
    // A caller that the core would refuse anyway gets no place in the lane.
    caller.require_some_right_to_change()?;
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
    let peer = &context.session.peer;
    let signatures = context.remoting.signatures.as_ref();
    let account = signatures.map(|signatures| signatures.verify(peer.address(), request));
    Ok(Caller::client(peer.clone(), account.transpose()?))
}
