//! Asking producers about the transactions that stay open, and giving up on those that no one decides.

use std::sync::Arc;

use super::Transactions;
use super::half;
use super::open::{GroupHash, OpenTransaction};
use crate::broker::core::envelope::Envelope;
use crate::broker::core::error::Result;
use crate::broker::core::leadership::Term;
use crate::broker::core::names::{CHECK_MAX_TIME_TOPIC, HALF_TOPIC, PRODUCER_GROUP, REAL_TOPIC};
use crate::broker::core::own_writes::is_about_message;
use crate::broker::core::peer::{Notice, Peer};
use crate::broker::core::records::waiting_message;
use crate::broker::core::settings::millis;
use crate::{OwnedRecord, Record};

/// One round checks about this many transactions, shared out among the groups that have any to check.
/// It also gives up on at most this many.
const MAX_CHECKS_AT_ONCE: usize = 1000;

impl Transactions {
    /// Checks the overdue transactions of the groups that have a producer connected. The others cost nothing here.
    pub(in crate::broker::core) fn check_overdue(&self, term: &Term<'_>) -> Result<()> {
        let now = self.clock.now_ms();
        let mut table = self.lock_table(term)?;
        table.read_new_halves(&self.store)?;
        table.open.follow_clock(now);
        let hopeless: Vec<OpenTransaction> = table.open.to_give_up(now).take(MAX_CHECKS_AT_ONCE).collect();
        let mut groups: Vec<GroupHash> = self.members.producer_groups(GroupHash::of);
        groups.retain(|group| table.open.to_check(*group, now).next().is_some());
        groups.sort_unstable();
        drop(table);

        let given_up = hopeless
            .into_iter()
            .try_for_each(|transaction| self.give_up(term, transaction));
        let share = MAX_CHECKS_AT_ONCE.div_ceil(groups.len().max(1));
        for group in groups {
            self.check_group(term, group, share, now)?;
        }
        given_up
    }

    fn check_group(&self, term: &Term<'_>, group: GroupHash, max_count: usize, now: i64) -> Result<()> {
        let overdue: Vec<OpenTransaction> = self
            .lock_table(term)?
            .open
            .to_check(group, now)
            .take(max_count)
            .collect();
        for mut transaction in overdue {
            if transaction.check_count >= self.settings.max_checks {
                continue;
            }
            let Some(half) = self.read_half(term, transaction)? else {
                continue;
            };
            let half = &half.record();
            // A transaction whose topic no producer may send to waits for its next check, and holds up no other.
            if let Some(producer) = self.producer_for(half) {
                transaction.check_count += 1;
                let check_count = transaction.check_count;
                if !producer.notify(Notice::CheckTransaction { half, check_count }) {
                    break;
                }
            }
            transaction.scheduled_at = now;
            transaction.check_at = now.saturating_add(millis(self.settings.check_interval));
            if transaction.check_count >= self.settings.max_checks {
                transaction.give_up_at = transaction.give_up_at.min(transaction.check_at);
            }
            self.lock_table(term)?.open.reschedule(transaction);
        }
        Ok(())
    }

    /// The half message of a transaction. If that message is lost or its topic is deleted, the transaction is ended.
    fn read_half(&self, term: &Term<'_>, transaction: OpenTransaction) -> Result<Option<OwnedRecord>> {
        let half = self.half_with_live_topic(transaction)?;
        if half.is_none() {
            self.settle(term, transaction.place, None)?;
        }
        Ok(half)
    }

    pub(super) fn half_with_live_topic(&self, transaction: OpenTransaction) -> Result<Option<OwnedRecord>> {
        let found = waiting_message(&self.store, HALF_TOPIC, 0, transaction.place.offset)?;
        Ok(found.filter(|found| {
            let half = found.record();
            let real_topic = half.property(REAL_TOPIC).unwrap_or_default();
            !self.own_writes.is_deleted_since(real_topic, &half)
        }))
    }

    fn producer_for(&self, half: &Record<'_>) -> Option<Arc<Peer>> {
        let group = half.property(PRODUCER_GROUP).unwrap_or_default();
        let topic = half.property(REAL_TOPIC).unwrap_or_default();
        self.members.next_producer(group, topic)
    }

    /// Sets the half message aside in [`CHECK_MAX_TIME_TOPIC`].
    fn give_up(&self, term: &Term<'_>, transaction: OpenTransaction) -> Result<()> {
        let Some(found) = self.read_half(term, transaction)? else {
            return Ok(());
        };
        let half = found.record();
        let mut copy = Envelope::copy_of(&half);
        copy.topic = CHECK_MAX_TIME_TOPIC.into();
        half::remove_bookkeeping(&mut copy);
        let fate = match self.settle(term, transaction.place, Some(copy.message())) {
            Ok(()) => format!("it goes to {CHECK_MAX_TIME_TOPIC}"),
            Err(error) if is_about_message(&error) => {
                self.settle(term, transaction.place, None)?;
                format!("it is dropped: {error}")
            }
            Err(error) => return Err(error),
        };
        let id = half.message_id();
        self.warnings.warn(format_args!(
            "no producer has decided the transaction with id {id}; {fate}"
        ));
        Ok(())
    }
}
