//! Limits on what clients can make the broker hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A limited amount of something, such as bytes or connections. Clones share the amount.
#[derive(Clone)]
pub struct Budget(Arc<Account>);

struct Account {
    used: AtomicUsize,
    limit: usize,
    /// The budget that this one is a part of, and that is charged for all that this one is.
    whole: Option<Budget>,
}

/// An amount that is taken from a budget, and goes back to the budget when the charge is dropped.
pub struct Charge {
    budget: Budget,
    amount: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self::within(None, limit)
    }

    /// A budget for one kind of user, who can take up to `limit` of this budget. The parts may overlap.
    pub fn part(&self, limit: usize) -> Self {
        Self::within(Some(self.clone()), limit.min(self.limit()))
    }

    /// A part that leaves at least half of this budget to others.
    pub fn half(&self) -> Self {
        self.part(self.limit() / 2)
    }

    fn within(whole: Option<Budget>, limit: usize) -> Self {
        Self(Arc::new(Account {
            used: AtomicUsize::new(0),
            limit,
            whole,
        }))
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }

    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    pub fn is_spent(&self) -> bool {
        !self.has_room_for(1)
    }

    pub fn has_room_for(&self, amount: usize) -> bool {
        let fits_whole = self.0.whole.as_ref().is_none_or(|whole| whole.has_room_for(amount));
        fits_whole && amount <= self.limit().saturating_sub(self.used())
    }

    /// A charge of zero, which can grow later.
    pub fn empty_charge(&self) -> Charge {
        Charge {
            budget: self.clone(),
            amount: 0,
        }
    }

    /// Returns `None` if the budget has no room for `amount`.
    pub fn charge(&self, amount: usize) -> Option<Charge> {
        let mut charge = self.empty_charge();
        charge.try_set(amount).then_some(charge)
    }

    fn try_take(&self, amount: usize) -> bool {
        let add_amount = |used: usize| used.checked_add(amount).filter(|sum| *sum <= self.limit());
        if self.0.used.fetch_update(Relaxed, Relaxed, add_amount).is_err() {
            return false;
        }
        let fits_whole = self.0.whole.as_ref().is_none_or(|whole| whole.try_take(amount));
        if !fits_whole {
            self.0.used.fetch_sub(amount, Relaxed);
        }
        fits_whole
    }

    fn replace(&self, old_amount: usize, new_amount: usize) {
        self.0.used.fetch_add(new_amount.wrapping_sub(old_amount), Relaxed);
        if let Some(whole) = &self.0.whole {
            whole.replace(old_amount, new_amount);
        }
    }
}

impl Charge {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Changes the charge to `amount`. Returns false, and changes nothing, if the budget has no room.
    pub fn try_set(&mut self, amount: usize) -> bool {
        if amount <= self.amount {
            self.set(amount);
            return true;
        }
        let has_room = self.budget.try_take(amount - self.amount);
        if has_room {
            self.amount = amount;
        }
        has_room
    }

    /// Changes the charge to `amount` even beyond the limit, for memory that is in use already.
    pub fn set(&mut self, amount: usize) {
        if amount != self.amount {
            self.budget.replace(self.amount, amount);
            self.amount = amount;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_limited_by_itself_and_by_its_whole() {
        let whole = Budget::new(10);
        let (first, second) = (whole.part(7), whole.part(7));
        assert!(first.charge(8).is_none());
        let charge = first.charge(7).unwrap();
        assert!(second.charge(4).is_none());
        assert_eq!((whole.used(), second.used()), (7, 0));
        assert!(second.has_room_for(3) && !second.has_room_for(4));
        drop(charge);
        assert_eq!((whole.used(), first.used()), (0, 0));
    }
}
