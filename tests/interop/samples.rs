//! Messages with every feature of the format, for either side to put.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use mqstore::{Message, PutReceipt, Store};
use serde_json::{Value, json};

use crate::jvm::{Peer, ROCKETMQ_4};

#[derive(Clone, Debug)]
pub struct Sample {
    pub topic: String,
    pub queue_id: u32,
    pub body: Vec<u8>,
    /// In the order in which our store writes them.
    pub properties: Vec<(&'static str, String)>,
    flag: i32,
    pub sys_flag: i32,
    born_ip: &'static str,
    store_ip: &'static str,
    reconsume_times: i32,
}

const BORN_TIMESTAMP: i64 = 1_700_000_000_000;

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Sample {
    /// The messages of one put: one, or a batch. All of them are such as `peer` can read.
    pub fn put_for(peer: Peer, random: &mut Rng) -> Vec<Self> {
        let count = if random.u8(..6) == 0 { random.usize(2..5) } else { 1 };
        // 4.9 takes a V2 record for corruption, and its store delivers delayed messages by itself.
        let topic = match random.u8(..if peer == ROCKETMQ_4 || count > 1 { 8 } else { 10 }) {
            0 => "T".repeat(127),
            1..4 => "Payments".to_owned(),
            4..8 => "Orders".to_owned(),
            8 => format!("%RETRY%{}", "group-".repeat(30)),
            _ => "SCHEDULE_TOPIC_XXXX".to_owned(),
        };
        let shared = Self {
            topic,
            queue_id: random.u32(..2),
            body: Vec::new(),
            properties: Vec::new(),
            flag: 0,
            sys_flag: if count == 1 {
                pick(random, &[0, 0, 0, 0, 0, 0x301, 0x4, 0x8, 0xC])
            } else {
                0
            },
            born_ip: pick(random, &["198.51.100.7", "198.51.100.7", "2001:db8::7"]),
            store_ip: pick(random, &["192.0.2.10", "192.0.2.10", "2001:db8::a"]),
            reconsume_times: random.i32(0..3),
        };
        (0..count).map(|_| shared.clone().filled(random)).collect()
    }

    fn filled(mut self, random: &mut Rng) -> Self {
        self.body = (0..pick(random, &[0, 10, 100, 400]))
            .map(|_| random.alphanumeric() as u8)
            .collect();
        self.flag = random.i32(..);
        // `Aa` and `BB` collide, and `polygenelubricants` hashes to the one number that has no absolute value.
        let shared_key = pick(random, &["", "", "", "", "", "Aa", "BB", "订单 🔑", "twice twice"]);
        let keys = format!("k{} {shared_key}", random.u32(..)).trim().to_owned();
        let properties = [
            ("KEYS", keys),
            ("TAGS", pick(random, &["eu", "🚀", "polygenelubricants"]).to_owned()),
            ("UNIQ_KEY", format!("{:032X}", random.u128(..))),
            ("région", "île".to_owned()),
        ];
        self.properties = properties.into_iter().filter(|_| random.u8(..4) > 0).collect();
        if self.topic == "SCHEDULE_TOPIC_XXXX" {
            self.properties.push(("DELAY", random.u8(1..25).to_string()));
        }
        self
    }

    pub fn for_java(&self) -> Value {
        json!({
            "topic": self.topic, "queue_id": self.queue_id, "body_base64": BASE64_STANDARD.encode(&self.body),
            "properties": self.properties.iter().map(|(name, value)| format!("{name}\u{1}{value}\u{2}")).collect::<String>(),
            "flag": self.flag, "sys_flag": self.sys_flag, "born_timestamp": BORN_TIMESTAMP,
            "born_ip": self.born_ip, "store_ip": self.store_ip, "reconsume_times": self.reconsume_times,
        })
    }

    fn message(&self) -> Message<'_> {
        let host = |ip: &str, port| std::net::SocketAddr::new(ip.parse().unwrap(), port);
        let message = Message::new(&self.topic, &self.body)
            .queue(self.queue_id)
            .flag(self.flag)
            .sys_flag(self.sys_flag);
        let message = message
            .born_timestamp(BORN_TIMESTAMP)
            .born_host(host(self.born_ip, 4000))
            .store_host(host(self.store_ip, 10911));
        self.properties.iter().fold(
            message.reconsume_times(self.reconsume_times),
            |message, (name, value)| message.property(name, value),
        )
    }

    /// Whether one of Java's answers is this message.
    pub fn is(&self, line: &Value) -> bool {
        let ours = self.for_java();
        let same_properties = self
            .properties
            .iter()
            .all(|(name, value)| line["properties"][name] == *value);
        same_properties
            && [
                "topic",
                "queue_id",
                "body_base64",
                "flag",
                "born_timestamp",
                "reconsume_times",
            ]
            .iter()
            .all(|member| line[member] == ours[member])
    }
}

pub fn put(store: &Store, samples: &[Sample]) -> Vec<PutReceipt> {
    store
        .put_batch(&samples.iter().map(Sample::message).collect::<Vec<_>>())
        .unwrap()
}
