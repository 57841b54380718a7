//! Sharing a topic's queues out among the members of a group, for the consumers that leave that to the broker.

use super::members::Members;

#[derive(Clone, Copy)]
pub enum Strategy {
    /// RocketMQ's `AVG`: each member gets adjacent queues, and the first members get one more if some are left over.
    Blocks,
    /// RocketMQ's `AVG_BY_CIRCLE`: the members take the queues in turn.
    InTurn,
}

/// One of `member_count` members, by its place among their sorted ids.
#[derive(Clone, Copy)]
pub struct Seat {
    index: usize,
    member_count: usize,
}

impl Seat {
    /// The client's seat, once its heartbeat has made it a member of the group.
    pub fn find(members: &Members, group: &str, client_id: &str) -> Option<Self> {
        members.with_group(group, |group| {
            Some(Self {
                index: group.members.keys().position(|id| id == client_id)?,
                member_count: group.members.len(),
            })
        })?
    }

    /// Whether this member gets the queue at `queue_index` among the `queue_count` queues of all brokers.
    pub fn has_queue(self, strategy: Strategy, queue_index: usize, queue_count: usize) -> bool {
        match strategy {
            Strategy::Blocks => {
                let block_len = queue_count / self.member_count;
                let left_over = queue_count % self.member_count;
                let start_of = |index: usize| index * block_len + index.min(left_over);
                (start_of(self.index)..start_of(self.index + 1)).contains(&queue_index)
            }
            Strategy::InTurn => queue_index % self.member_count == self.index,
        }
    }
}
