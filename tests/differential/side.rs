//! Playing an episode on one broker.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::answers::{QueueStarts, answer_of};
use super::receipts::Receipts;
use super::steps::{self, MAX_QUEUES, Step};
use crate::client::{Client, Frame};
use crate::support::wait_until;

/// No message is at this log offset.
const NOWHERE: u64 = 1 << 50;

pub struct Side<'a> {
    pub connect: &'a dyn Fn() -> Client,
    /// Whether a topic that is created again goes on from its old queue offsets, which the answers then leave out.
    pub continues_offsets: bool,
}

/// A message that a later step may name.
#[derive(Clone)]
struct Stored {
    log_offset: u64,
    queue_offset: u64,
    topic: Value,
    is_of_deleted_topic: bool,
}

struct Episode {
    clients: [Client; 2],
    starts: QueueStarts,
    messages: Vec<Stored>,
    /// The half messages, of which the newest is ended next.
    halves: Vec<Stored>,
    deleted_topics: Vec<Value>,
    receipts: Receipts,
}

impl Side<'_> {
    pub fn play(&self, seed: u64) -> Vec<Value> {
        let mut episode = Episode {
            clients: [(self.connect)(), (self.connect)()],
            starts: QueueStarts(BTreeMap::new()),
            messages: Vec::new(),
            halves: Vec::new(),
            deleted_topics: Vec::new(),
            receipts: Receipts::default(),
        };
        let mut answers = Vec::new();
        for step in steps::episode(seed) {
            if self.continues_offsets && step.case == "delete a topic" {
                episode.note_queue_ends(step.fields["topic"].as_str().unwrap());
            }
            answers.push(episode.play(&step));
        }
        episode.clean_up(seed);
        answers
    }
}

impl Episode {
    fn play(&mut self, step: &Step) -> Value {
        if step.handle.is_some() {
            return self.play_with_handle(step);
        }
        if step.code == 200_050 {
            // Handles tell two deliveries of a message apart by the millisecond of their pops.
            std::thread::sleep(Duration::from_millis(1));
        }
        if step.case == "await the route" {
            self.await_route(step);
        }
        let fields = self.fields_of(step);
        let reply = self.clients[step.client].ask_with(step.code, fields, &step.body);
        self.receipts.note_new(step, &reply);
        if reply.code() == 0 && step.is_send() {
            self.note_stored(step, &reply);
        }
        if reply.code() == 0 && (step.is_send() || matches!(step.code, 36 | 37)) {
            self.await_dispatch();
        }
        if reply.code() == 0 && step.case == "delete a topic" {
            self.note_deleted(&step.fields["topic"]);
        }
        let mut answer = answer_of(step, &reply, &self.starts);
        let names_deleted_topic = ["topic", "b"]
            .iter()
            .any(|name| self.deleted_topics.contains(&step.fields[name]));
        if names_deleted_topic || self.message_of(step).is_some_and(|message| message.is_of_deleted_topic) {
            answer["isOfDeletedTopic"] = true.into();
        }
        answer
    }

    /// The step is left out if the broker has given no handle yet.
    fn play_with_handle(&mut self, step: &Step) -> Value {
        let Some(request) = self.receipts.request_for(step) else {
            return json!({"code": 0, "isLeftOut": true});
        };
        let reply = self.clients[step.client].ask_with(step.code, request.fields, request.body);
        self.receipts.note_used(step, &reply);
        let mut answer = answer_of(step, &reply, &self.starts);
        answer["isStale"] = request.is_stale.into();
        answer
    }

    /// Apache's broker assigns the queues that its NameServer knows, which hears of a topic after it is created.
    fn await_route(&mut self, step: &Step) {
        wait_until("the broker has the topic's route", || {
            let reply = self.clients[0].ask_with(step.code, json!({}), &step.body);
            reply.ok().json()["messageQueueAssignments"].is_array()
        });
    }

    fn note_deleted(&mut self, topic: &Value) {
        for message in &mut self.messages {
            message.is_of_deleted_topic |= message.topic == *topic;
        }
        // Both brokers would answer the commit of such a transaction alike, and only Apache's would deliver it.
        self.halves.retain(|half| half.topic != *topic);
        self.deleted_topics.push(topic.clone());
    }

    fn message_of(&self, step: &Step) -> Option<&Stored> {
        let index = step.message?.checked_rem(self.messages.len())?;
        Some(&self.messages[index])
    }

    /// Apache's broker acknowledges a message before it can be read. It dispatches in order, so a later one tells.
    fn await_dispatch(&mut self) {
        let client = &mut self.clients[0];
        let send = json!({"a": "producers", "b": "later", "c": "TBW102", "d": 1, "e": 0, "f": 0, "g": 1, "h": 0});
        let offset = client.ask_with(310, send, b"later").ok().number("queueOffset");
        wait_until("the later message is in its queue", || {
            client.ask(30, json!({"topic": "later", "queueId": 0})).number("offset") > offset
        });
    }

    /// The step's fields, with this broker's own offsets.
    fn fields_of(&mut self, step: &Step) -> Value {
        let mut fields = step.fields.clone();
        let start = self.starts.of_request(step) as i64;
        for name in ["queueOffset", "commitOffset", "offset"] {
            if let Some(offset) = fields[name].as_i64().filter(|offset| *offset >= 0) {
                fields[name] = (start + offset).into();
            }
        }
        if step.code == 37 {
            let half = if step.case == "commit for another group" {
                self.halves.last().cloned()
            } else {
                self.halves.pop()
            };
            fields["commitLogOffset"] = half.as_ref().map_or(NOWHERE, |half| half.log_offset).into();
            fields["tranStateTableOffset"] = half.map_or(0, |half| half.queue_offset).into();
        } else if step.message.is_some() {
            let message = self.message_of(step);
            fields["offset"] = message.map_or(NOWHERE, |message| message.log_offset).into();
        }
        fields
    }

    fn note_stored(&mut self, step: &Step, reply: &Frame) {
        let stored = Stored {
            log_offset: reply.log_offset(),
            queue_offset: reply.number("queueOffset"),
            topic: step.fields["b"].clone(),
            is_of_deleted_topic: false,
        };
        match step.case {
            "open a transaction" => self.halves.push(stored),
            "send" | "send with flags" | "send a batch" => self.messages.push(stored),
            _ => {}
        }
    }

    fn note_queue_ends(&mut self, topic: &str) {
        for queue_id in 0..MAX_QUEUES {
            let end = self.clients[0]
                .ask(30, json!({"topic": topic, "queueId": queue_id}))
                .number("offset");
            let start = self.starts.0.entry((topic.to_owned(), queue_id.into())).or_default();
            *start = end.max(*start);
        }
    }

    /// Apache's broker writes all of its topics at each change, so they must not pile up.
    fn clean_up(&mut self, seed: u64) {
        let client = &mut self.clients[0];
        let mut topics = steps::topics(seed).to_vec();
        for group in steps::groups(seed) {
            client.ask(207, json!({"groupName": group, "cleanOffset": true})).ok();
            topics.extend(["%RETRY%", "%DLQ%"].map(|prefix| format!("{prefix}{group}")));
        }
        for topic in topics {
            if client.ask(351, json!({"topic": topic})).code() == 0 {
                client.ask(215, json!({"topic": topic})).ok();
            }
        }
    }
}
