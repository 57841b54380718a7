//! The random requests of an episode about POP, assignment and recall.
//!
//! The first group pops in any order, and the second in each queue's order. No invisible time ends by itself in a run.

use base64::prelude::{BASE64_URL_SAFE, Engine};
use serde_json::{Value, json};

use super::steps::{Generator, MAX_QUEUES, SQL92_FILTERS, STEP_COUNT, Step, set_group, set_topic, step};
use crate::client::with;

pub const HOUR_MS: u64 = 3_600_000;
/// A pop of all queues has room for all of an episode's messages, so the order in which it reads them does not matter.
const MAX_POP_COUNT: usize = 32;

struct PopGenerator {
    base: Generator,
    topic: String,
    /// Each group keeps its filter, since the brokers skip what does not match at different moments.
    filters: [Value; 2],
    /// Whether the ordered group pops single messages. Only then does it let any come again.
    pops_singly: bool,
    message_count: usize,
}

pub fn steps(mut base: Generator) -> Vec<Step> {
    let filters = [(); 2].map(|()| match base.random.u32(..4) {
        0 => json!({"expType": "TAG", "exp": base.pick(&["red", "red || blue"])}),
        1 => json!({"expType": "SQL92", "exp": base.pick(&SQL92_FILTERS)}),
        _ => json!({"expType": "TAG", "exp": base.pick(&["*", ""])}),
    });
    let mut generator = PopGenerator {
        topic: base.topics[0].clone(),
        filters,
        pops_singly: base.random.bool(),
        message_count: 0,
        base,
    };
    let mut steps = vec![generator.assignment_with("await the route", json!({"messageModel": "BROADCASTING"}))];
    steps.extend((0..8).map(|_| generator.send()));
    steps.extend((0..STEP_COUNT).map(|_| generator.next()));
    steps.extend(generator.pop_without_permission());
    steps
}

impl PopGenerator {
    fn next(&mut self) -> Step {
        match self.base.random.u32(..100) {
            0..18 if self.message_count < MAX_POP_COUNT => self.send(),
            0..42 => self.pop(),
            42..46 => self.odd_pop(),
            46..68 => self.settle(),
            68..74 => self.odd_settle(),
            74..82 => self.base.membership(),
            82..91 => self.assignment(),
            91..93 => self.set_mode(),
            _ => self.recall(),
        }
    }

    fn any_group(&mut self) -> String {
        self.base.groups[self.base.random.usize(..2)].clone()
    }

    fn send(&mut self) -> Step {
        self.message_count += 1;
        self.base.send_with("send", "", json!({"b": self.topic}))
    }

    fn pop(&mut self) -> Step {
        let is_ordered = self.base.random.bool();
        let index = usize::from(is_ordered);
        let (queue_id, count) = match self.base.random.u32(..3) {
            _ if is_ordered && self.pops_singly => (self.base.queue().into(), 1),
            0 => (-1, MAX_POP_COUNT),
            _ => (i64::from(self.base.queue()), self.base.pick(&[1, 3, MAX_POP_COUNT])),
        };
        let fields = json!({
            "consumerGroup": self.base.groups[index], "topic": self.topic, "queueId": queue_id, "maxMsgNums": count,
            "invisibleTime": HOUR_MS, "pollTime": 0, "bornTime": 0, "initMode": self.base.pick(&[0, 1]),
            "order": is_ordered,
        });
        let case = if is_ordered { "pop in order" } else { "pop" };
        step(case, 200_050, with(fields, self.filters[index].clone()))
    }

    fn pop_with(&mut self, case: &'static str, changes: Value) -> Step {
        step(case, 200_050, with(self.pop().fields, changes))
    }

    fn odd_pop(&mut self) -> Step {
        let (case, changes) = match self.base.random.u32(..25) {
            0..4 => ("pop too many", json!({"maxMsgNums": MAX_POP_COUNT + 1})),
            4..8 => ("pop none", json!({"maxMsgNums": 0})),
            8..12 => ("pop a queue beyond the last", json!({"queueId": MAX_QUEUES})),
            12..16 => ("pop an unknown topic", json!({"topic": self.base.topics[1]})),
            16..20 => ("pop by malformed SQL92", json!({"expType": "SQL92", "exp": "size >"})),
            20..24 => (
                "pop by an unknown type of filter",
                json!({"expType": "REGEX", "exp": "a"}),
            ),
            _ => ("pop for 13 hours", json!({"invisibleTime": 13 * HOUR_MS})),
        };
        self.pop_with(case, changes)
    }

    fn pop_without_permission(&mut self) -> [Step; 2] {
        let group = self.any_group();
        let change = if self.base.random.bool() {
            set_group("stop a group", &group, json!({"consumeEnable": false}))
        } else {
            set_topic("close a topic", &self.topic, json!({"perm": 2}))
        };
        [
            change,
            self.pop_with("pop without permission", json!({"consumerGroup": group})),
        ]
    }

    /// A request about one of the newest deliveries, which may have been acknowledged already.
    fn about_delivery(&mut self, case: &'static str, code: i64, changes: Value) -> Step {
        let fields = json!({"consumerGroup": self.any_group(), "topic": self.topic, "invisibleTime": 2 * HOUR_MS});
        Step {
            handle: Some(self.base.pick(&[0, 0, 0, 1, 2, 5])),
            ..step(case, code, with(fields, changes))
        }
    }

    fn settle(&mut self) -> Step {
        let ordered = json!({"consumerGroup": self.base.groups[1], "topic": self.topic});
        match self.base.random.u32(..12) {
            0..3 if self.pops_singly => {
                let at_once = with(ordered, json!({"invisibleTime": 0}));
                self.about_delivery("let a message come again", 200_053, at_once)
            }
            3 if matches!(self.filters[1]["exp"].as_str(), Some("" | "*")) => {
                let queue = with(ordered, json!({"queueId": self.base.queue()}));
                step("ask for an ordered group's offset", 14, queue)
            }
            0..7 => self.about_delivery("acknowledge", 200_051, json!({})),
            7..10 => self.about_delivery("acknowledge a batch", 200_151, json!({})),
            _ => self.about_delivery("change the invisible time", 200_053, json!({})),
        }
    }

    fn odd_settle(&mut self) -> Step {
        let (case, changes) = match self.base.random.u32(..8) {
            0 => (
                "use a handle in an unknown topic",
                json!({"topic": self.base.topics[1]}),
            ),
            1 => (
                "use a handle in a queue beyond the last",
                json!({"queueId": MAX_QUEUES}),
            ),
            2 => ("use a handle in a negative queue", json!({"queueId": -1})),
            3 => ("use a handle beyond the queue's end", json!({"offset": 1000})),
            4 => ("use a garbled handle", json!({"extraInfo": "garbled"})),
            5 => return step("acknowledge an empty batch", 200_151, json!({})).body(r#"{"acks": []}"#),
            _ => ("use a handle of another pop", json!({})),
        };
        let code = self.base.pick(&[200_051, 200_053]);
        self.about_delivery(case, code, changes)
    }

    fn assignment_with(&mut self, case: &'static str, changes: Value) -> Step {
        let body = json!({
            "topic": self.topic, "consumerGroup": self.base.groups[usize::from(self.base.one_in(4))],
            "clientId": self.base.pick(&["client-0", "client-1"]), "messageModel": "CLUSTERING",
            "strategyName": self.base.pick(&["AVG", "AVG_BY_CIRCLE"]),
        });
        step(case, 400, json!({})).body(with(body, changes).to_string())
    }

    fn assignment(&mut self) -> Step {
        let (case, changes) = match self.base.random.u32(..12) {
            0 => ("assign for a broadcast", json!({"messageModel": "BROADCASTING"})),
            1 => ("assign by an unknown strategy", json!({"strategyName": "MINE"})),
            2 => ("assign an unknown topic", json!({"topic": self.base.topics[1]})),
            _ => ("assign", json!({})),
        };
        self.assignment_with(case, changes)
    }

    fn set_mode(&mut self) -> Step {
        let group = self.any_group();
        let (case, topic) = match self.base.random.u32(..8) {
            0 => ("set a retry topic's mode", format!("%RETRY%{group}")),
            1 => ("set an unknown topic's mode", self.base.topics[1].clone()),
            _ => ("set the mode", self.topic.clone()),
        };
        let mode = self.base.pick(&["POP", "POP", "PULL"]);
        let body = json!({"topic": topic, "consumerGroup": group, "mode": mode, "popShareQueueNum": 0});
        step(case, 401, json!({})).body(body.to_string())
    }

    fn recall(&mut self) -> Step {
        let topic = self.topic.clone();
        let made_up = |broker: &str, time: u64| json!({"recallHandle": BASE64_URL_SAFE.encode(format!("v1 {topic} {broker} {time} U1"))});
        let (case, changes) = match self.base.random.u32(..16) {
            0..6 => {
                return self
                    .base
                    .send_with("send a timer", "TIMER_DELAY_SEC=100000;", json!({"b": topic}));
            }
            6 => ("recall with a garbled handle", json!({"recallHandle": "garbled"})),
            7 => ("recall too late", made_up("broker-a", 1001)),
            8 => ("recall too early", made_up("broker-a", 1 << 50)),
            9 => ("recall from another broker", made_up("broker-b", 1 << 50)),
            10 => ("recall in another topic", json!({"topic": "later"})),
            _ => ("recall", json!({})),
        };
        let fields = json!({"producerGroup": "producers", "topic": topic});
        Step {
            handle: Some(self.base.random.usize(..3)),
            ..step(case, 370, with(fields, changes))
        }
    }
}
