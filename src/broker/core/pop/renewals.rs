//! The messages that the broker keeps invisible for a push consumer while that consumer works on them.
//!
//! Renewals are only in memory. After a restart or a failover a message comes again when its last renewal ends.

use std::collections::HashMap;
use std::sync::Weak;
use std::time::Duration;

use super::handle::{Delivery, ReceiptHandle};
use crate::broker::core::budget::{Budget, Charge};

/// A receive, and each renewal, hides a message for this long.
pub const RENEWED_INVISIBLE_TIME: Duration = Duration::from_secs(60);
const RENEWAL_PERIOD: Duration = Duration::from_secs(30);
/// A consumer that has not settled a message after this long is taken to be stuck.
const MAX_RENEWED_TIME: Duration = Duration::from_secs(3 * 3600);
/// About what a renewal takes, beside the names in its handle.
const RENEWAL_BYTES: usize = 320;

/// The renewals of one consumer. Their times are the clock's elapsed time.
pub struct Renewals {
    by_handle: HashMap<ReceiptHandle, Renewal>,
    memory: Budget,
}

/// The receive that has brought a message.
#[derive(Clone)]
pub struct RenewalSource {
    /// The consumer's name for the receive, as a hash.
    pub receive_id: u64,
    /// The renewals end with the connection, since the reply may have been lost with it.
    pub connection: Weak<()>,
}

struct Renewal {
    source: RenewalSource,
    due_at: Duration,
    ends_at: Duration,
    _charge: Charge,
}

impl Renewals {
    pub fn new(memory: &Budget) -> Self {
        Self {
            by_handle: HashMap::new(),
            memory: memory.clone(),
        }
    }

    /// Returns false if there was no memory to renew all of the deliveries.
    pub fn add(&mut self, deliveries: &[Delivery], source: &RenewalSource, now: Duration) -> bool {
        let mut handles = deliveries.iter().map(Delivery::handle);
        handles.all(|handle| self.add_one(handle, source, now))
    }

    fn add_one(&mut self, handle: &ReceiptHandle, source: &RenewalSource, now: Duration) -> bool {
        let Some(charge) = self
            .memory
            .charge(RENEWAL_BYTES + handle.group.len() + handle.topic.len())
        else {
            return false;
        };
        let renewal = Renewal {
            source: source.clone(),
            due_at: now + RENEWAL_PERIOD,
            ends_at: now + MAX_RENEWED_TIME,
            _charge: charge,
        };
        self.by_handle.insert(handle.clone(), renewal);
        true
    }

    pub fn remove(&mut self, handle: &ReceiptHandle) {
        self.by_handle.remove(handle);
    }

    /// Ends the renewals of one receive, and returns their handles.
    pub fn take_of_receive(&mut self, receive_id: u64) -> Vec<ReceiptHandle> {
        let taken = self
            .by_handle
            .extract_if(|_, renewal| renewal.source.receive_id == receive_id);
        taken.map(|(handle, _)| handle).collect()
    }

    /// Ends all renewals, and returns their handles.
    pub fn take_all(&mut self) -> Vec<ReceiptHandle> {
        std::mem::take(&mut self.by_handle).into_keys().collect()
    }

    /// The handles that must be renewed now. Each is due again after a period.
    pub fn due(&mut self, now: Duration) -> Vec<ReceiptHandle> {
        self.by_handle
            .retain(|_, renewal| now < renewal.ends_at && renewal.source.connection.strong_count() > 0);
        self.by_handle.shrink_to(2 * self.by_handle.len());
        let mut due = Vec::new();
        for (handle, renewal) in self.by_handle.iter_mut().filter(|(_, renewal)| renewal.due_at <= now) {
            renewal.due_at = now + RENEWAL_PERIOD;
            due.push(handle.clone());
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_renewed_before_it_would_be_visible_until_three_hours_are_over() {
        let memory = Budget::new(RENEWAL_BYTES + 2);
        let mut renewals = Renewals::new(&memory);
        let handle: ReceiptHandle = "g:t:0:7:1:0".parse().unwrap();
        let connection = std::sync::Arc::new(());
        let source = RenewalSource {
            receive_id: 0,
            connection: std::sync::Arc::downgrade(&connection),
        };
        assert!(renewals.add_one(&handle, &source, Duration::ZERO));
        assert!(!renewals.add_one(&"g:t:0:8:1:0".parse().unwrap(), &source, Duration::ZERO));

        let mut visible_at = RENEWED_INVISIBLE_TIME;
        for now in (0..4 * 3600).map(Duration::from_secs) {
            assert!(now < visible_at || now > MAX_RENEWED_TIME, "visible at {now:?}");
            if renewals.due(now).contains(&handle) {
                visible_at = now + RENEWED_INVISIBLE_TIME;
            }
        }
        assert!(visible_at < MAX_RENEWED_TIME + RENEWED_INVISIBLE_TIME);
        assert_eq!(memory.used(), 0);

        assert!(renewals.add_one(&handle, &source, Duration::ZERO));
        drop(connection);
        assert!(renewals.due(RENEWAL_PERIOD).is_empty());
    }
}
