//! Transactions: their producer begins them, ends them, answers checks, and comes and goes.

use crate::broker::core::error::BrokerError;
use crate::broker::core::settings::{MAX_CLOCK_JITTER_MS, millis};
use crate::broker::core::simulation::model::{Delay, HalfPlace, MessageId, Transaction};
use crate::broker::core::simulation::node::TRANSACTIONS;
use crate::broker::core::simulation::producer::PRODUCER_GROUP_NAME;
use crate::broker::core::simulation::trace::Event;
use crate::broker::core::simulation::world::World;
use crate::broker::core::transactions::{EndTransaction, Verdict};

impl World {
    pub(super) fn begin_transaction(&mut self) {
        let delay = if self.one_in(3) { self.pick_delay() } else { Delay::None };
        let answer = self.pick(&[Some(Verdict::Commit), Some(Verdict::RollBack), None]);
        self.try_begin_transaction(delay, answer);
    }

    /// Returns whether the broker has accepted the half message.
    pub(super) fn try_begin_transaction(&mut self, delay: Delay, answer: Option<Verdict>) -> bool {
        let mut send = self.new_send(1, delay);
        send.is_transaction = true;
        let Some(receipt) = self.send(&send) else {
            return false;
        };
        let transaction = Transaction {
            queue: send.queue,
            delay,
            place: HalfPlace {
                log_offset: receipt.log_offset,
                queue_offset: receipt.queue_offset,
            },
            opened_at: self.forward_ms(),
            check_by: i64::MAX,
            answer,
            check_count: 0,
            is_open: true,
        };
        self.model.transactions.insert(send.ids[0], transaction);
        true
    }

    /// Ends one of the latest transactions, which may have ended already, and with the other verdict.
    pub(super) fn end_some_transaction(&mut self) {
        let latest: Vec<MessageId> = self.model.transactions.keys().rev().take(4).copied().collect();
        if let Some(id) = self.random.choice(latest) {
            let verdict = self.pick(&[Verdict::Commit, Verdict::Commit, Verdict::RollBack]);
            self.end_transaction(id, verdict);
        }
    }

    /// Names the transaction by the place that its send was told, however often it has been carried forward since.
    pub fn end_transaction(&mut self, id: MessageId, verdict: Verdict) {
        self.end_transaction_at(id, self.model.transactions[&id].place, verdict);
    }

    fn end_transaction_at(&mut self, id: MessageId, place: HalfPlace, verdict: Verdict) {
        let transaction = self.model.transactions[&id].clone();
        // The model has yet to see the half message, or that it has been set aside.
        if self.limits.has_faults && !self.cluster.await_replica() || self.is_replica_behind {
            return;
        }
        let is_commit = verdict == Verdict::Commit;
        self.log(format_args!("end {id:?}, is_commit: {is_commit}"));
        let request = EndTransaction {
            producer_group: PRODUCER_GROUP_NAME,
            log_offset: place.log_offset,
            queue_offset: place.queue_offset,
            verdict,
        };
        match self.core().transactions.end(&self.producer.caller(), &request) {
            // The half message of a transaction that has ended may have expired.
            Err(BrokerError::InvalidRequest { .. }) if !transaction.is_open => {}
            ended => {
                if self.unless_refused(ended).is_none() {
                    return;
                }
            }
        }
        self.model.transactions.get_mut(&id).unwrap().is_open = false;
        self.trace.count(match transaction.delay {
            _ if !transaction.is_open => Event::RepeatedEnd,
            _ if !is_commit => Event::RollBack,
            Delay::None => Event::Commit,
            _ => Event::DelayedCommit,
        });
        if transaction.is_open && is_commit {
            self.owe(id, transaction.queue, transaction.delay, 0);
        }
    }

    pub(super) fn answer_checks(&mut self) {
        let now = self.forward_ms();
        for check in self.producer.take_checks() {
            self.log(format_args!("  check of {:?}", check.id));
            self.trace.count(Event::TransactionCheck);
            let transaction = self.model.transactions.get_mut(&check.id).unwrap();
            let is_overdue = now - transaction.opened_at >= millis(TRANSACTIONS.timeout);
            assert!(transaction.is_open && is_overdue, "checked: {transaction:?}");
            transaction.check_count += 1;
            transaction.check_by = i64::MAX;
            if let Some(verdict) = transaction.answer {
                let place = HalfPlace {
                    log_offset: check.log_offset,
                    queue_offset: check.queue_offset,
                };
                self.end_transaction_at(check.id, place, verdict);
            }
        }
    }

    /// A review has just succeeded, and its checks have been answered.
    pub(super) fn check_no_check_is_overdue(&mut self, is_producer_connected: bool) {
        let now = self.now();
        let latest_check = now + MAX_CLOCK_JITTER_MS + millis(TRANSACTIONS.check_interval);
        for id in self.model.open_transactions() {
            let is_checked = is_producer_connected && !self.may_be_set_aside(id);
            let transaction = self.model.transactions.get_mut(&id).unwrap();
            assert!(
                !is_checked || now <= transaction.check_by,
                "not checked at {now}: {id:?}, {transaction:?}"
            );
            transaction.check_by = transaction.check_by.min(latest_check);
        }
    }

    pub(super) fn toggle_producer(&mut self) {
        let is_connected = self.random.bool();
        self.log(format_args!("producer is_connected: {is_connected}"));
        let members = &self.core().members;
        if is_connected {
            members.add_producer(PRODUCER_GROUP_NAME, &self.producer.caller());
        } else {
            members.disconnect(&self.producer.peer);
        }
    }
}
