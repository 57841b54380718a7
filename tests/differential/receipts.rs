//! The handles that one broker has given out in an episode, for pops and for timers, and the requests that use them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::answers::popped_records;
use super::steps::Step;
use crate::client::{Frame, with};

/// What a client keeps of a popped message.
#[derive(Clone)]
struct Delivery {
    group: Value,
    queue_id: u64,
    offset: u64,
    /// The number of the pop in its episode, and the offset at which it has started in this queue.
    pop: usize,
    start_offset: u64,
    pop_time: u64,
    invisible_ms: u64,
    revive_queue: u64,
    /// Whether the message has been acknowledged, or popped again.
    is_stale: bool,
}

pub struct Request {
    pub fields: Value,
    pub body: String,
    pub is_stale: bool,
}

#[derive(Default)]
pub struct Receipts {
    deliveries: Vec<Delivery>,
    pop_count: usize,
    recall_handles: Vec<Value>,
}

impl Receipts {
    pub fn note_new(&mut self, step: &Step, reply: &Frame) {
        if let Some(handle) = reply.header["extFields"].get("recallHandle") {
            self.recall_handles.push(handle.clone());
        }
        if step.code != 200_050 || reply.code() != 0 {
            return;
        }
        self.pop_count += 1;
        let group = &step.fields["consumerGroup"];
        for record in popped_records(reply) {
            let (queue_id, offset) = (record.queue_id, record.queue_offset);
            for earlier in &mut self.deliveries {
                earlier.is_stale |= (&earlier.group, earlier.queue_id, earlier.offset) == (group, queue_id, offset);
            }
            let row_start = format!("0 {queue_id} ");
            let mut starts = reply.text("startOffsetInfo").split(';');
            let start_offset = starts.find_map(|row| row.strip_prefix(&row_start)).unwrap();
            self.deliveries.push(Delivery {
                group: group.clone(),
                queue_id,
                offset,
                pop: self.pop_count,
                start_offset: start_offset.parse().unwrap(),
                pop_time: reply.number("popTime"),
                invisible_ms: reply.number("invisibleTime"),
                revive_queue: reply.number("reviveQid"),
                is_stale: false,
            });
        }
    }

    /// The indexes of the step's deliveries. A batch has its own delivery, and the later ones of that pop and queue.
    fn deliveries_of(&self, step: &Step) -> Option<Vec<usize>> {
        let is_of_group = |index: &usize| self.deliveries[*index].group == step.fields["consumerGroup"];
        let newest_first = (0..self.deliveries.len()).rev().filter(is_of_group);
        let first = newest_first.cycle().nth(step.handle?)?;
        let pop_and_queue = |index: usize| (self.deliveries[index].pop, self.deliveries[index].queue_id);
        let is_in_batch = |index: &usize| step.code == 200_151 && pop_and_queue(*index) == pop_and_queue(first);
        let later = (first + 1..self.deliveries.len()).take_while(is_in_batch);
        Some(std::iter::once(first).chain(later).collect())
    }

    /// The step's own fields replace those from the handle. `None` if there is no handle for the step.
    pub fn request_for(&self, step: &Step) -> Option<Request> {
        if step.code == 370 {
            let handle = self.recall_handles.iter().rev().cycle().nth(step.handle?)?;
            return Some(Request {
                fields: with(json!({"recallHandle": handle}), step.fields.clone()),
                body: String::new(),
                is_stale: false,
            });
        }
        let indexes = self.deliveries_of(step)?;
        let mut delivery = self.deliveries[indexes[0]].clone();
        if step.case.ends_with("of another pop") {
            delivery.pop_time = 1;
            delivery.is_stale = true;
        }
        let offsets = indexes.iter().map(|index| self.deliveries[*index].offset);
        Some(Request {
            fields: with(delivery.fields(), step.fields.clone()),
            body: match step.code {
                200_151 => delivery.batch(&step.fields["topic"], offsets).to_string(),
                _ => String::new(),
            },
            is_stale: delivery.is_stale,
        })
    }

    pub fn note_used(&mut self, step: &Step, reply: &Frame) {
        for index in self.deliveries_of(step).unwrap_or_default() {
            let delivery = &mut self.deliveries[index];
            match step.case {
                "acknowledge" | "acknowledge a batch" => delivery.is_stale = true,
                "change the invisible time" if reply.code() == 0 && !delivery.is_stale => {
                    delivery.pop_time = reply.number("popTime");
                    delivery.invisible_ms = reply.number("invisibleTime");
                    delivery.revive_queue = reply.number("reviveQid");
                }
                _ => {}
            }
        }
    }
}

impl Delivery {
    fn fields(&self) -> Value {
        let extra_info = format!(
            "{} {} {} {} 0 broker-a {} {}",
            self.start_offset, self.pop_time, self.invisible_ms, self.revive_queue, self.queue_id, self.offset
        );
        json!({"queueId": self.queue_id, "offset": self.offset, "extraInfo": extra_info})
    }

    fn batch(&self, topic: &Value, offsets: impl Iterator<Item = u64>) -> Value {
        let bits: u128 = offsets.map(|offset| 1 << (offset - self.start_offset)).sum();
        let ack = json!({
            "c": self.group, "t": topic, "r": "0", "so": self.start_offset, "q": self.queue_id, "rq": self.revive_queue,
            "pt": self.pop_time, "it": self.invisible_ms, "b": BASE64_STANDARD.encode(bits.to_le_bytes()),
        });
        json!({"brokerName": "broker-a", "acks": [ack]})
    }
}
