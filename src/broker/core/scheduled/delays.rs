//! Diverting a message whose properties ask for a delay to the queue in which it waits.

use std::sync::Arc;

use super::delivered::set_due_time;
use super::recalls::{RECALLED_KEY, ROLL_COUNT};
use crate::broker::core::envelope::Envelope;
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::names::{
    DELAY_LEVEL, SCHEDULE_TOPIC, TIMER_DELAY_MS, TIMER_DELAY_SEC, TIMER_DELIVER_MS, TIMER_OUT_MS, TIMER_TOPIC,
};
use crate::broker::core::settings::CurrentSettings;
use crate::{Clock, Store};

const MAX_RECALLED_KEY_LEN: usize = 256;

pub struct Delays {
    clock: Clock,
    settings: Arc<CurrentSettings>,
    level_count: usize,
}

impl Delays {
    pub fn new(store: &Store, clock: &Clock, settings: &Arc<CurrentSettings>) -> Self {
        Self {
            clock: clock.clone(),
            settings: settings.clone(),
            level_count: store.status().delay_levels.len(),
        }
    }

    /// Diverts the message if its properties ask for a delay. A delay level wins over a time.
    #[inline]
    pub fn divert_if_delayed(&self, envelope: &mut Envelope<'_>) -> Result<()> {
        let level = number(envelope, DELAY_LEVEL)?.unwrap_or(0).min(self.level_count as i64);
        if level > 0 {
            envelope.remove_delay();
            envelope.push(DELAY_LEVEL, level.to_string());
            envelope.divert(SCHEDULE_TOPIC, level as u32 - 1);
            return Ok(());
        }
        // A timer that RocketMQ has delivered keeps its properties, and does not wait again if it is sent on.
        if envelope.get(TIMER_OUT_MS).is_some() {
            return Ok(());
        }
        match self.asked_time(envelope)? {
            Some(due) => self.divert_to_timer(envelope, due),
            None => Ok(()),
        }
    }

    /// The time, in Unix milliseconds, at which the message asks to be delivered.
    fn asked_time(&self, envelope: &Envelope<'_>) -> Result<Option<i64>> {
        let delay_ms = match number(envelope, TIMER_DELAY_SEC)? {
            Some(seconds) => Some(seconds.saturating_mul(1000)),
            None => number(envelope, TIMER_DELAY_MS)?,
        };
        match delay_ms {
            Some(delay_ms) => Ok(Some(self.clock.now_ms().saturating_add(delay_ms))),
            None => number(envelope, TIMER_DELIVER_MS),
        }
    }

    fn divert_to_timer(&self, envelope: &mut Envelope<'_>, asked_time: i64) -> Result<()> {
        let now = self.clock.now_ms();
        self.settings.get().timers.check_delay(asked_time.saturating_sub(now))?;
        if asked_time <= now && envelope.get(RECALLED_KEY).is_some() {
            return Err(BrokerError::invalid_message(
                "a timer cannot be cancelled once its time has come",
            ));
        }
        // A retry that comes after the asked time must go the way of the first send, or it is not seen as a duplicate.
        if asked_time <= now && envelope.dedup_id.is_none() {
            return Ok(());
        }
        // A recall takes memory for its key, and no client has a use for the count of RocketMQ's copies.
        envelope.remove(&[ROLL_COUNT]);
        if envelope
            .get(RECALLED_KEY)
            .is_some_and(|key| key.len() > MAX_RECALLED_KEY_LEN)
        {
            return Err(BrokerError::invalid_message(format!(
                "{RECALLED_KEY} has at most {MAX_RECALLED_KEY_LEN} bytes"
            )));
        }
        set_due_time(envelope, asked_time.max(now));
        envelope.divert(TIMER_TOPIC, 0);
        Ok(())
    }
}

#[inline]
fn number(envelope: &Envelope<'_>, name: &str) -> Result<Option<i64>> {
    let Some(text) = envelope.get(name) else {
        return Ok(None);
    };
    match text.parse() {
        Ok(number) => Ok(Some(number)),
        Err(_) => Err(BrokerError::invalid_message(format!("{name} cannot be {text:.40?}"))),
    }
}
