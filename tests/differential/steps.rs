//! The random requests of an episode. They follow from the seed alone, and not from any answer.

use std::fmt;

use fastrand::Rng;
use serde_json::{Value, json};

use super::pop_steps;
use crate::client::with;

pub const STEP_COUNT: usize = 70;
pub const MAX_QUEUES: u32 = 8;
pub const SQL92_FILTERS: [&str; 3] = [
    "size > 1",
    "TAGS IS NULL OR TAGS IN ('red')",
    "size BETWEEN 1.5 AND 3.0",
];

pub struct Step {
    /// The kind of request, and what is odd about it.
    pub case: &'static str,
    pub code: i64,
    pub fields: Value,
    pub body: Vec<u8>,
    /// Which of two clients asks.
    pub client: usize,
    /// The message that the request is about, counted round those that the episode has stored.
    pub message: Option<usize>,
    /// The delivery or the timer whose handle the request has, counted back from the newest.
    pub handle: Option<usize>,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (fields, body) = (self.fields.to_string(), String::from_utf8_lossy(&self.body));
        write!(f, "{} ({}) {fields:.500} {body:.300}", self.case, self.code)
    }
}

pub fn step(case: &'static str, code: i64, fields: Value) -> Step {
    Step {
        case,
        code,
        fields,
        body: Vec::new(),
        client: 0,
        message: None,
        handle: None,
    }
}

impl Step {
    pub fn is_send(&self) -> bool {
        matches!(self.code, 10 | 310 | 320)
    }

    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self
    }

    fn about(mut self, message: usize) -> Self {
        self.message = Some(message);
        self
    }
}

pub fn topics(seed: u64) -> [String; 2] {
    ["a", "b"].map(|letter| format!("topic-{seed}{letter}"))
}

pub fn groups(seed: u64) -> [String; 2] {
    ["a", "b"].map(|letter| format!("group-{seed}{letter}"))
}

pub fn episode(seed: u64) -> Vec<Step> {
    let mut steps = Generator {
        random: Rng::with_seed(seed),
        topics: topics(seed),
        groups: groups(seed),
        key_count: 0,
    };
    let mut episode = vec![set_topic("create a topic", &steps.topics[0], json!({}))];
    episode.extend(groups(seed).map(|group| set_group("create a group", &group, json!({}))));
    // What a pop takes depends on its group's offsets, which the other requests would move.
    if seed % 3 == 2 {
        episode.extend(pop_steps::steps(steps));
    } else {
        episode.extend((0..STEP_COUNT).map(|_| steps.next()));
    }
    episode
}

pub fn set_topic(case: &'static str, topic: &str, changes: Value) -> Step {
    let fields = json!({
        "topic": topic, "defaultTopic": "TBW102", "readQueueNums": 2, "writeQueueNums": 2, "perm": 6,
        "topicFilterType": "SINGLE_TAG", "order": false,
    });
    step(case, 17, with(fields, changes))
}

pub fn set_group(case: &'static str, group: &str, changes: Value) -> Step {
    let config = json!({
        "groupName": group, "consumeEnable": true, "retryMaxTimes": 16, "retryQueueNums": 1, "attributes": {},
        "brokerId": 0, "consumeBroadcastEnable": true, "consumeFromMinEnable": true, "consumeMessageOrderly": false,
        "consumeTimeoutMinute": 15, "groupRetryPolicy": {"type": "CUSTOMIZED"}, "groupSysFlag": 0,
        "notifyConsumerIdsChangedEnable": true, "whichBrokerWhenConsumeSlowly": 1,
    });
    step(case, 200, json!({})).body(with(config, changes).to_string())
}

/// `properties` is `name=value`, with `;` between.
fn encoded(properties: &str) -> String {
    properties.replace('=', "\u{1}").replace(';', "\u{2}")
}

pub struct Generator {
    pub random: Rng,
    pub topics: [String; 2],
    pub groups: [String; 2],
    key_count: usize,
}

impl Generator {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    fn topic(&mut self) -> String {
        let index = usize::from(self.one_in(4));
        self.topics[index].clone()
    }

    fn group(&mut self) -> String {
        let index = usize::from(self.one_in(4));
        self.groups[index].clone()
    }

    pub fn queue(&mut self) -> u32 {
        u32::from(self.one_in(4))
    }

    fn next(&mut self) -> Step {
        match self.random.u32(..100) {
            0..24 => self.send(),
            24..31 => self.odd_send(),
            31..35 => self.batch(),
            35..55 => self.pull(),
            55..66 => self.offsets(),
            66..72 => self.membership(),
            72..75 => self.locks(),
            75..80 => self.send_back(),
            80..85 => self.transaction(),
            85..92 => self.change(),
            _ => self.query(),
        }
    }

    fn properties(&mut self) -> String {
        self.key_count += 1;
        let more = [
            "",
            "TAGS=red;size=1;",
            "TAGS=blue;KEYS=k1 k2;size=2;",
            "KEYS=k1;colour=grün;size=2.5;",
            "WAIT=true;",
            "WAIT=false;",
        ];
        let more = self.pick(&more);
        format!("UNIQ_KEY=U{};{more}", self.key_count)
    }

    /// A send with the short names of fields, and with `changes` to those.
    pub fn send_with(&mut self, case: &'static str, properties: &str, changes: Value) -> Step {
        let fields = json!({
            "a": "producers", "b": self.topic(), "c": "TBW102", "d": 4, "e": self.queue(), "f": 0, "g": 1, "h": 0,
            "i": encoded(&(self.properties() + properties)), "j": 0, "k": false, "m": false,
        });
        step(case, 310, with(fields, changes)).body(format!("body {}", self.key_count))
    }

    fn send(&mut self) -> Step {
        let retry_topic = format!("%RETRY%{}", self.group());
        let retry = json!({"b": retry_topic, "e": 0, "j": self.pick(&[1, 2, 17]), "l": self.pick(&[1, 16])});
        match self.random.u32(..24) {
            0 => self.send_with("send with a delay level", "DELAY=2;", json!({})),
            1 => self.send_with("send with too high a delay level", "DELAY=99;", json!({})),
            2 => self.send_with("send with delay level 0", "DELAY=0;", json!({})),
            3 => self.send_with("send a timer", "TIMER_DELAY_SEC=100000;", json!({})),
            4 => self.send_with("send a timer that is due", "TIMER_DELIVER_MS=1000;", json!({})),
            5 => self.send_with(
                "send a delivered timer on",
                "TIMER_DELAY_SEC=9000;TIMER_OUT_MS=1000;",
                json!({}),
            ),
            6 => self.send_with("send to a retry topic", "", retry),
            7 => self.send_with("send with flags", "", json!({"f": 769, "h": -7, "j": 3})),
            8 => self.send_with(
                "send a broker's properties",
                "CLUSTER=x;TRACE_ON=x;POP_CK=x;",
                json!({}),
            ),
            9 => {
                let asked = self.pick(&[1, 2, 8, 16]);
                self.send_with("send and ask for queues", "", json!({"d": asked, "e": 0}))
            }
            10 => {
                let fields = json!({
                    "producerGroup": "producers", "topic": self.topic(), "defaultTopic": "TBW102", "queueId": self.queue(),
                    "defaultTopicQueueNums": 4, "sysFlag": 0, "bornTimestamp": 1, "flag": 0,
                    "properties": encoded(&self.properties()),
                });
                step("send with long names", 10, fields).body("long names")
            }
            _ => self.send_with("send", "", json!({})),
        }
    }

    /// Wrong sends go to the topic that exists from the start, so that their refusal creates none.
    fn odd_send(&mut self) -> Step {
        let first = json!({"b": self.topics[0]});
        let on_first = |changes| with(first.clone(), changes);
        match self.random.u32(..15) {
            0 => self.send_with(
                "send to a queue beyond the last",
                "",
                on_first(json!({"e": MAX_QUEUES})),
            ),
            1 => self.send_with("send to an illegal name", "", json!({"b": "no spaces"})),
            2 => self.send_with("send to too long a name", "", json!({"b": "x".repeat(128)})),
            3 => self.send_with("send to an empty name", "", json!({"b": ""})),
            4 => self.send_with("send to a system topic", "", json!({"b": "SCHEDULE_TOPIC_XXXX"})),
            5 => self
                .send_with("send the largest body", "", first)
                .body(vec![b'x'; 65_536]),
            6 => self
                .send_with("send too large a body", "", first)
                .body(vec![b'x'; 65_537]),
            7 => self.send_with("send an empty body", "", first).body(""),
            8 => self.send_with("send too many properties", &format!("a={};", "x".repeat(32_768)), first),
            9 => self.send_with("send too late a timer", "TIMER_DELAY_SEC=999999999;", first),
            10 => self.send_with("send a timer without a number", "TIMER_DELAY_MS=soon;", first),
            11 => self.send_with(
                "cancel a timer too late",
                "TIMER_DELIVER_MS=1000;TIMER_DEL_UNIQKEY=U1;",
                first,
            ),
            12 => self.send_with("send without a unique key", "", on_first(json!({"i": ""}))),
            13 => self.send_with("send empty properties", "empty=;=nameless;", first),
            _ => self.send_with("send a count of inner messages", "INNER_NUM=2;", first),
        }
    }

    fn batch(&mut self) -> Step {
        let mut body = Vec::new();
        for _ in 0..self.random.usize(1..4) {
            let properties = encoded(&self.properties());
            let size = 22 + 5 + properties.len() as i32;
            for number in [size, 0, 0, 9, 5] {
                body.extend(number.to_be_bytes());
            }
            body.extend(b"batch");
            body.extend((properties.len() as u16).to_be_bytes());
            body.extend(properties.as_bytes());
        }
        let retry_topic = format!("%RETRY%{}", self.group());
        let send = if self.one_in(20) {
            self.send_with(
                "send a batch to a retry topic",
                "",
                json!({"m": true, "b": retry_topic, "e": 0}),
            )
        } else {
            self.send_with("send a batch", "", json!({"m": true}))
        };
        Step { code: 320, ..send }.body(body)
    }

    fn pull(&mut self) -> Step {
        let fields = json!({
            "consumerGroup": self.group(), "topic": self.topic(), "queueId": self.queue(),
            "queueOffset": self.pick(&[0, 0, 0, 1, 2, 5, 1000]), "maxMsgNums": self.pick(&[1, 3, 32]), "sysFlag": 4,
            "commitOffset": 0, "suspendTimeoutMillis": 0, "subVersion": 0, "expressionType": "TAG",
            "subscription": self.pick(&["*", "*", "red", "red || blue", "green"]),
        });
        let of_group = |prefix: &str| {
            let topic = format!("{prefix}{}", fields["consumerGroup"].as_str().unwrap());
            json!({"topic": topic, "queueId": 0, "queueOffset": 0})
        };
        let (case, changes) = match self.random.u32(..24) {
            0 => ("pull from a queue beyond the last", json!({"queueId": MAX_QUEUES})),
            1 => ("pull from a negative queue", json!({"queueId": -1})),
            2 => ("pull from a negative offset", json!({"queueOffset": -1})),
            3..6 => ("pull by the group's subscription", json!({"sysFlag": 0})),
            6 | 12 | 13 => (
                "pull by SQL92",
                json!({"expressionType": "SQL92", "subscription": self.pick(&SQL92_FILTERS)}),
            ),
            14 => (
                "pull by malformed SQL92",
                json!({"expressionType": "SQL92", "subscription": "size != 1"}),
            ),
            7 => ("pull retries", of_group("%RETRY%")),
            8..10 => ("pull dead letters", of_group("%DLQ%")),
            10..12 => ("pull and commit", json!({"sysFlag": 5, "topic": self.topics[0]})),
            _ => ("pull", json!({})),
        };
        let code = self.pick(&[11, 11, 361]);
        step(case, code, with(fields, changes))
    }

    fn offsets(&mut self) -> Step {
        let queue = json!({"consumerGroup": self.group(), "topic": self.topic(), "queueId": self.queue()});
        let on_queue = |changes| with(queue.clone(), changes);
        let time = self.pick(&[0, i64::MAX]);
        let reset = json!({"group": queue["consumerGroup"], "topic": queue["topic"], "isForce": true, "queueId": -1});
        match self.random.u32(..40) {
            0..8 => step(
                "commit",
                15,
                on_queue(json!({"commitOffset": self.pick(&[0, 0, 0, 1]), "topic": self.topics[0]})),
            ),
            8 => step("commit in any topic", 15, on_queue(json!({"commitOffset": 0}))),
            9..17 => step("ask for the group's offset", 14, queue),
            17..20 => step(
                "ask for a committed offset",
                14,
                on_queue(json!({"setZeroIfNotFound": false})),
            ),
            20..24 => step("ask for the end", 30, queue),
            24..27 => step("ask for the start", 31, queue),
            27..31 => step("search by time", 29, on_queue(json!({"timestamp": time}))),
            31..33 => step("ask for the first time", 32, queue),
            33..38 => step(
                "reset by time",
                222,
                with(reset, json!({"timestamp": self.pick(&[0, -1])})),
            ),
            _ => step(
                "reset one queue",
                222,
                with(reset, json!({"timestamp": 0, "queueId": 0, "offset": 0})),
            ),
        }
    }

    pub fn membership(&mut self) -> Step {
        let client = self.random.usize(..2);
        let (client_id, group) = (format!("client-{client}"), self.group());
        let subscription = json!({
            "topic": self.topics[0], "subString": "red", "tagsSet": ["red"], "codeSet": [112_785], "subVersion": 1,
            "expressionType": "TAG",
        });
        let consumer = json!({
            "groupName": group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
            "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET", "subscriptionDataSet": [subscription],
        });
        let producers = format!("{group}-producers");
        let heartbeat = json!({"clientID": client_id, "consumerDataSet": [consumer], "producerDataSet": [{"groupName": producers}]});
        let leave = json!({"clientID": client_id, "consumerGroup": group, "producerGroup": producers});
        let step = match self.random.u32(..9) {
            0..4 => step("heartbeat", 34, json!({})).body(heartbeat.to_string()),
            4 => step("leave", 35, leave),
            5 => step("list the members", 38, json!({"consumerGroup": group})),
            6 => step("list the consumers", 203, json!({"consumerGroup": group})),
            7 => step("list the producers", 204, json!({"producerGroup": producers})),
            _ => step(
                "ask for a subscription",
                345,
                json!({"group": group, "topic": self.topics[0]}),
            ),
        };
        Step { client, ..step }
    }

    fn locks(&mut self) -> Step {
        let queue = json!({"brokerName": "broker-a", "topic": self.topics[0], "queueId": self.queue()});
        let client_id = self.pick(&["client-0", "client-1"]);
        let body = json!({"consumerGroup": self.group(), "clientId": client_id, "mqSet": [queue]});
        let (case, code) = self.pick(&[("lock", 41), ("lock", 41), ("unlock", 42)]);
        step(case, code, json!({})).body(body.to_string())
    }

    fn send_back(&mut self) -> Step {
        let fields = json!({
            "group": self.group(), "delayLevel": self.pick(&[0, 2, -1, -1]), "maxReconsumeTimes": self.pick(&[0, 16]),
            "unitMode": false, "originTopic": self.topics[0], "originMsgId": "U",
        });
        step("send back", 36, fields).about(self.random.usize(..1000))
    }

    fn transaction(&mut self) -> Step {
        if self.random.bool() {
            return self.send_with("open a transaction", "TRAN_MSG=true;PGROUP=producers;", json!({"f": 4}));
        }
        let fields =
            json!({"producerGroup": "producers", "fromTransactionCheck": false, "msgId": "U", "commitOrRollback": 8});
        let (case, changes) = match self.random.u32(..6) {
            0 => ("commit for another group", json!({"producerGroup": "others"})),
            1 => ("roll back", json!({"commitOrRollback": 12})),
            _ => ("commit a transaction", json!({})),
        };
        step(case, 37, with(fields, changes)).about(0)
    }

    fn change(&mut self) -> Step {
        let (topic, group) = (self.topic(), self.group());
        let queues = json!({"readQueueNums": self.pick(&[2, 4]), "writeQueueNums": self.pick(&[2, 3])});
        match self.random.u32(..28) {
            0..9 => set_topic("set a topic", &topic, queues),
            9 => set_topic("close a topic", &topic, json!({"perm": self.pick(&[2, 4])})),
            10 => set_topic(
                "set an attribute",
                &topic,
                json!({"attributes": "+message.type=NORMAL"}),
            ),
            11 => set_topic("set an illegal topic", "no spaces", json!({})),
            12 => set_topic("set a system topic", "SCHEDULE_TOPIC_XXXX", json!({})),
            13 => set_topic(
                "set a malformed attribute",
                &topic,
                json!({"attributes": "message.type"}),
            ),
            14..17 => step("delete a topic", 215, json!({"topic": topic})),
            17 => step("delete a system topic", 215, json!({"topic": "TBW102"})),
            18..23 => set_group("set a group", &group, json!({"retryMaxTimes": self.pick(&[0, 16])})),
            23 => set_group("stop a group", &group, json!({"consumeEnable": false})),
            24 => set_group("set an illegal group", "no spaces", json!({})),
            _ => step(
                "delete a group",
                207,
                json!({"groupName": group, "cleanOffset": self.random.bool()}),
            ),
        }
    }

    fn query(&mut self) -> Step {
        let (topic, group) = (self.topic(), self.group());
        let by_key = json!({"topic": topic, "key": "k1", "maxNum": 32, "beginTimestamp": 0, "endTimestamp": i64::MAX});
        match self.random.u32(..9) {
            0 => step("ask for a topic's offsets", 202, json!({"topic": topic})),
            1 => step("ask for a group's progress", 208, json!({"consumerGroup": group})),
            2 => step(
                "ask for a group's progress in a topic",
                208,
                json!({"consumerGroup": group, "topic": topic}),
            ),
            3 => step("ask for a topic's groups", 300, json!({"topic": topic})),
            4 => step("ask for a group's topics", 343, json!({"group": group})),
            5 => step("ask for a topic's settings", 351, json!({"topic": topic})),
            6 => step("ask for a group's settings", 352, json!({"group": group})),
            7 => step("look a key up", 12, by_key),
            _ => step("look an id up", 33, json!({"topic": topic})).about(self.random.usize(..1000)),
        }
    }
}
