//! Transactions. A half message waits in one queue, until an op message in another queue ends its transaction.
//!
//! A commit stores the copy for the real topic and the op message in one atomic write.

mod carry;
mod checks;
mod half;
mod offset_set;
mod open;
mod table;

use std::sync::Arc;

use parking_lot::MappedMutexGuard;

use super::acl::{Action, Caller};
use super::envelope::Envelope;
use super::error::{BrokerError, Result};
use super::leadership::{Leadership, PerTerm, Term};
use super::members::Members;
use super::names::{CHECK_MAX_TIME_TOPIC, HALF_TOPIC, IS_TRANSACTION, PRODUCER_GROUP};
use super::own_writes::OwnWrites;
use super::records::{QueueCursor, message_at};
use super::reserve::Load;
use super::scheduled::Delays;
use super::settings::TransactionSettings;
use super::warnings::Warnings;
use crate::{Clock, Error, Message, PutReceipt, Store, Transaction};
use half::{HalfPlace, op_message};
use table::{QueueOffsets, TransactionTable};

/// A producer's decision about a transaction, which it names by the receipt of the half message.
pub struct EndTransaction<'a> {
    pub producer_group: &'a str,
    pub log_offset: u64,
    pub queue_offset: u64,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Commit,
    RollBack,
}

pub struct Transactions {
    pub(super) store: Store,
    pub(super) clock: Clock,
    pub(super) settings: TransactionSettings,
    pub(super) leadership: Arc<Leadership>,
    pub(super) own_writes: Arc<OwnWrites>,
    pub(super) delays: Arc<Delays>,
    pub(super) members: Arc<Members>,
    pub(super) warnings: Arc<Warnings>,
    pub(super) table: PerTerm<TransactionTable>,
}

impl Transactions {
    /// Turns a message into the half message that opens its transaction.
    pub(super) fn prepare(&self, caller: &Caller, envelope: &mut Envelope<'_>) -> Result<()> {
        let Some(group) = envelope.get(PRODUCER_GROUP) else {
            return Err(BrokerError::invalid_message(format!(
                "a transaction's message has no {PRODUCER_GROUP}"
            )));
        };
        // The producer's first heartbeat may be half a minute away.
        self.members.add_producer(group, caller);
        // A delay that the commit would refuse must be refused now, while the producer can still hear of it.
        self.delays.divert_if_delayed(&mut envelope.clone())?;
        half::remove_bookkeeping(envelope);
        envelope.divert(HALF_TOPIC, 0);
        Ok(())
    }

    /// Commits or rolls back a transaction, unless it has ended already. This may wait for the disk.
    pub fn end(&self, caller: &Caller, request: &EndTransaction<'_>) -> Result<()> {
        self.leadership.require_master()?;
        match self.try_end(caller, request) {
            Err(BrokerError::Store(Error::CatchingUp)) => {
                self.store.await_replicas()?;
                self.try_end(caller, request)
            }
            result => result,
        }
    }

    fn try_end(&self, caller: &Caller, request: &EndTransaction<'_>) -> Result<()> {
        let term = self.leadership.enter_term()?;
        let named_place = HalfPlace {
            offset: request.queue_offset,
            log_offset: request.log_offset,
        };
        let place = self.current_place(&mut *self.lock_table(&term)?, named_place)?;
        let found = message_at(&self.store, place.log_offset)?;
        let half = found.record();
        let is_named = half.topic() == HALF_TOPIC
            && half.queue_offset() == place.offset
            && half.property(PRODUCER_GROUP) == Some(request.producer_group);
        let Some(mut copy) = Envelope::released_from(&half).filter(|_| is_named) else {
            return Err(BrokerError::invalid_request(format!(
                "group {:?} has no transaction at log offset {}",
                request.producer_group, request.log_offset
            )));
        };
        caller.authorize(Action::Send { topic: &copy.topic })?;

        if request.verdict == Verdict::RollBack || self.own_writes.is_deleted_since(&copy.topic, &half) {
            return self.settle(&term, place, None);
        }
        copy.remove(&[IS_TRANSACTION]);
        half::remove_bookkeeping(&mut copy);
        self.delays.divert_if_delayed(&mut copy)?;
        let committed = copy
            .message()
            .transaction(Transaction::Commit)
            .prepared_transaction_offset(request.log_offset as i64);
        self.settle(&term, place, Some(committed))
    }

    /// Whether the transaction of the half message that got this receipt has yet to end.
    pub(super) fn is_open(&self, receipt: &PutReceipt) -> Result<bool> {
        let term = self.leadership.enter_term()?;
        let mut table = self.lock_table(&term)?;
        let first_place = HalfPlace {
            offset: receipt.queue_offset,
            log_offset: receipt.log_offset,
        };
        let place = self.current_place(&mut table, first_place)?;
        Ok(table.is_open(place.offset))
    }

    /// Where the half message is now that was at `place`, and may have been carried forward since.
    /// This fails with `CatchingUp` if it may be in a copy that the replicas have yet to confirm.
    fn current_place(&self, table: &mut TransactionTable, place: HalfPlace) -> Result<HalfPlace> {
        if table.is_open(place.offset) {
            return Ok(place);
        }
        // Any read lets the dispatcher catch up.
        self.store.queue_range(HALF_TOPIC, 0)?;
        let has_unseen_copies = self.store.status().dispatched < table.carried_end;
        table.read_new_halves(&self.store)?;
        let place = table.open.current_place(place);
        if has_unseen_copies && !table.is_open(place.offset) {
            return Err(Error::CatchingUp.into());
        }
        Ok(place)
    }

    /// Ends the transaction of the half message at `place`, and stores `outcome` with that, if it is still open.
    fn settle(&self, term: &Term<'_>, place: HalfPlace, outcome: Option<Message<'_>>) -> Result<()> {
        let mut table = self.lock_table(term)?;
        let offset = self.current_place(&mut table, place)?.offset;
        if !table.is_open(offset) {
            return Ok(());
        }
        let is_set_aside = outcome
            .as_ref()
            .is_some_and(|message| message.topic_name() == CHECK_MAX_TIME_TOPIC);
        let half_offsets = offset.to_string();
        self.own_writes.write(term, outcome.as_slice(), |write| {
            write.put(op_message(&half_offsets));
            if is_set_aside {
                write.create_topic(CHECK_MAX_TIME_TOPIC, 1);
            }
        })?;
        table.mark_ended(offset);
        Ok(())
    }

    /// The transactions that are open.
    pub(super) fn load(&self, term: &Term<'_>) -> Result<Load> {
        let mut table = self.lock_table(term)?;
        table.read_new_halves(&self.store)?;
        Ok(table.open.load())
    }

    /// Commits the offsets from which a start must read.
    pub(super) fn review(&self, term: &Term<'_>) -> Result<()> {
        let start = self.lock_table(term)?.start_offsets(&self.store)?;
        if start != QueueOffsets::committed(&self.store)? {
            start.commit(&self.store)?;
        }
        Ok(())
    }

    pub(super) fn free_unless_master(&self) {
        self.table.clear_unless_master(&self.leadership);
    }

    fn lock_table(&self, term: &Term<'_>) -> Result<MappedMutexGuard<'_, TransactionTable>> {
        let load = || TransactionTable::load(&self.store, self.settings);
        self.table.lock(term, load)
    }
}

/// The log offset of the oldest half message that may be open. Any op message about it lies behind it.
pub(super) fn oldest_log_offset(store: &Store) -> Result<Option<u64>> {
    oldest_half(store)?.log_offset(store)
}

/// Whether retention has deleted a half message that may be open.
pub(super) fn has_lost_any(store: &Store) -> Result<bool> {
    oldest_half(store)?.has_lost_any(store)
}

fn oldest_half(store: &Store) -> Result<QueueCursor<'static>> {
    Ok(QueueCursor::new(HALF_TOPIC, 0, QueueOffsets::committed(store)?.half))
}
