//! Puts as futures. The call places the records or defers them, and never blocks; the future waits for the rest.

use std::time::Instant;

use super::backpressure::{Origin, Stall};
use super::deferred::DeferredResult;
use super::{Appender, Receipts, needs_compression, wants_wait};
use crate::error::Result;
use crate::message::Message;

/// A put that [`Appender::start`] has begun, and that [`Appender::finish`] is to complete.
pub(crate) struct StartedPut {
    placing: Placing,
    wants_wait: bool,
    commit_deadline: Option<Instant>,
}

enum Placing {
    Done(Receipts),
    Deferred(DeferredResult),
}

impl Appender {
    /// Places the messages if that takes no waiting, and otherwise defers a copy of them.
    pub fn start(&self, messages: &[Message<'_>]) -> Result<StartedPut> {
        if needs_compression(messages) {
            return self.with_compressed(messages, |compressed| self.start(compressed));
        }
        let drafts = self.drafts(messages)?;
        let mut receipts = Receipts::new();
        let stall = self.try_place(&drafts, Origin::Caller, &mut |receipt| receipts.push(receipt))?;
        let placing = match stall {
            None => {
                self.request_commit(&receipts);
                Placing::Done(receipts)
            }
            Some(stall) => {
                self.backpressure.check_disk_has_room(&stall)?;
                Placing::Deferred(self.deferred.push(&drafts)?)
            }
        };
        let commit_deadline = self.acknowledger.commit_deadline();
        Ok(StartedPut {
            placing,
            wants_wait: wants_wait(messages),
            commit_deadline,
        })
    }

    pub async fn finish(&self, put: StartedPut) -> Result<Receipts> {
        let mut receipts = match put.placing {
            Placing::Done(receipts) => receipts,
            Placing::Deferred(result) => self.deferred.await_result(result).await?,
        };
        if let Some(last) = receipts.last() {
            let status = self
                .acknowledger
                .wait_async(last.end(), put.wants_wait, put.commit_deadline)
                .await?;
            for receipt in &mut receipts {
                receipt.status = status;
            }
        }
        Ok(receipts)
    }

    /// The `deferred-puts` thread: places the deferred puts in call order, until the store halts.
    pub fn run_deferred(&self) {
        self.deferred.run(|messages| {
            let drafts = self.drafts(messages)?;
            let mut receipts = Receipts::new();
            self.place(&drafts, Origin::Deferred, |receipt| receipts.push(receipt))?;
            self.request_commit(&receipts);
            Ok(receipts)
        });
    }

    /// Waits until the puts that have been deferred so far are placed.
    pub fn await_deferred(&self) -> Result<()> {
        self.backpressure.wait(Stall::DeferredPuts {
            count: self.deferred.pushed(),
        })
    }

    /// A future may never be polled, so its commit is requested as soon as its records are placed.
    fn request_commit(&self, receipts: &Receipts) {
        if let Some(last) = receipts.last() {
            self.acknowledger.request_commit(last.end());
        }
    }
}
