//! A list of wakers, each waiting for a number to be reached.

use std::collections::VecDeque;
use std::task::Waker;

/// A waiter's place in the list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    target: u64,
    serial: u64,
}

/// Wakers, sorted by target. They mostly join at the back and leave from the front, which allocates nothing.
#[derive(Default)]
pub(crate) struct Waiters {
    list: VecDeque<(Ticket, Waker)>,
    serial: u64,
}

impl Waiters {
    /// Enters `waker` for `target`, in place of the entry that `ticket` may name.
    pub fn enter(&mut self, ticket: &mut Option<Ticket>, target: u64, waker: &Waker) {
        self.leave(ticket.take());
        self.serial += 1;
        let new = *ticket.insert(Ticket {
            target,
            serial: self.serial,
        });
        self.list.insert(
            self.list.partition_point(|(other, _)| *other < new),
            (new, waker.clone()),
        );
    }

    /// Removes the entry that `ticket` names, if it is still there.
    pub fn leave(&mut self, ticket: Option<Ticket>) {
        let Some(ticket) = ticket else { return };
        if let Ok(index) = self.list.binary_search_by_key(&ticket, |(ticket, _)| *ticket) {
            self.list.remove(index);
        }
    }

    /// The lowest target, or `u64::MAX` if nobody waits.
    #[inline]
    pub fn lowest(&self) -> u64 {
        self.list.front().map_or(u64::MAX, |(ticket, _)| ticket.target)
    }

    /// Takes out the waiters whose target is at most `value`.
    #[inline]
    pub fn take_due(&mut self, value: u64) -> impl Iterator<Item = Waker> {
        std::iter::from_fn(move || {
            self.list.front().filter(|(ticket, _)| ticket.target <= value)?;
            self.list.pop_front().map(|(_, waker)| waker)
        })
    }
}
