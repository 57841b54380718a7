//! The producer of transactions, as the broker reaches it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::model::MessageId;
use crate::broker::core::acl::Caller;
use crate::broker::core::peer::{Notice, NoticeSink, Peer};

pub const PRODUCER_GROUP_NAME: &str = "producers";

/// The broker's question about a transaction.
pub struct Check {
    pub id: MessageId,
    pub log_offset: u64,
    pub queue_offset: u64,
}

#[derive(Clone, Default)]
struct Inbox(Arc<Mutex<Vec<Check>>>);

impl NoticeSink for Inbox {
    fn send(&self, notice: Notice<'_>) -> bool {
        if let Notice::CheckTransaction { half, .. } = notice {
            self.0.lock().push(Check {
                id: MessageId::of(half.body()),
                log_offset: half.log_offset(),
                queue_offset: half.queue_offset(),
            });
        }
        true
    }
}

pub struct Producer {
    pub peer: Arc<Peer>,
    inbox: Inbox,
}

impl Producer {
    pub fn new() -> Self {
        let inbox = Inbox::default();
        let peer = Peer::new(([127, 0, 0, 1], 1).into(), inbox.clone());
        Self {
            peer: Arc::new(peer),
            inbox,
        }
    }

    pub fn caller(&self) -> Caller {
        Caller::client(self.peer.clone(), None)
    }

    pub fn take_checks(&self) -> Vec<Check> {
        std::mem::take(&mut self.inbox.0.lock())
    }
}
