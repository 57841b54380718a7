//! Limits on what clients can make the broker hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// So much of something, to be lent out.
#[derive(Clone)]
pub struct Budget {
    used: Arc<AtomicUsize>,
    limit: usize,
}

/// A part of a budget, which goes back when this is dropped.
pub struct Charge {
    budget: Budget,
    amount: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self {
            used: Arc::default(),
            limit,
        }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn is_spent(&self) -> bool {
        self.used() >= self.limit
    }

    pub fn nothing(&self) -> Charge {
        Charge {
            budget: self.clone(),
            amount: 0,
        }
    }

    pub fn charge(&self, amount: usize) -> Option<Charge> {
        let mut charge = self.nothing();
        charge.try_set(amount).then_some(charge)
    }
}

impl Charge {
    /// Returns false, and changes nothing, if the budget has no room.
    pub fn try_set(&mut self, amount: usize) -> bool {
        let (Budget { used, limit }, before) = (&self.budget, self.amount);
        let change = |used: usize| Some(used - before + amount).filter(|after| amount <= before || after <= limit);
        let has_room = used.fetch_update(Relaxed, Relaxed, change).is_ok();
        self.amount = if has_room { amount } else { before };
        has_room
    }

    /// For what exists already, so that it counts even beyond the limit.
    pub fn set(&mut self, amount: usize) {
        if amount != self.amount {
            self.budget.used.fetch_add(
                amount.wrapping_sub(std::mem::replace(&mut self.amount, amount)),
                Relaxed,
            );
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
