//! The part of [`Store`] that deals with named hooks.

use std::time::Duration;

use super::Store;
use crate::error::{Error, Result};
use crate::format::holds::check_name;
use crate::wait::after;

/// A named hook that the store has a position for, from [`Store::hooks`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HookStatus {
    /// Its name.
    pub name: String,
    /// It has handled the log below this offset. For a hook that is not running, this is where it will go on.
    pub log_offset: u64,
    /// Whether this `Store` runs it. Retention waits only for a hook that is running.
    pub is_running: bool,
}

impl Store {
    /// Waits until the hook called `name` has handled every message that was acknowledged before this call.
    /// Returns false if `timeout` passes first. See [`Config::named_hook`](crate::Config::named_hook) for an example.
    ///
    /// # Errors
    /// [`Error::InvalidRequest`] if the store was not opened with that hook, or if the hook itself is the caller;
    /// [`Error::Failed`] if a hook or anything else has failed; [`Error::CatchingUp`]; [`Error::ReadOnly`]; or
    /// [`Error::Closed`].
    pub fn await_hook(&self, name: &str, timeout: Duration) -> Result<bool> {
        let deadline = after(timeout);
        self.with(|engine| {
            engine.check_writable()?;
            check_name(name).map_err(Error::invalid_request)?;
            let not_running = || Error::invalid_request(format!("the store was not opened with a hook {name:?}"));
            let runner = engine.named_hook(name).ok_or_else(not_running)?;
            if runner.is_current_thread() {
                return Err(Error::invalid_request(format!(
                    "the hook {name:?} cannot wait for itself"
                )));
            }
            engine.reader().catch_up()?;
            runner.await_dispatched(deadline)
        })
    }

    /// Every named hook that the store has had and has not forgotten, sorted by name.
    ///
    /// # Errors
    /// [`Error::BadMetadata`].
    pub fn hooks(&self) -> Result<Vec<HookStatus>> {
        self.with(|engine| {
            let positions = engine.state().holds().file().read(|rows| rows.hooks.clone())?;
            let status_of = |(name, saved): (String, u64)| {
                let runner = engine.named_hook(&name);
                HookStatus {
                    log_offset: runner.map_or(saved, |runner| runner.handled()),
                    is_running: runner.is_some(),
                    name,
                }
            };
            Ok(positions.into_iter().map(status_of).collect())
        })
    }

    /// Durably forgets the position of the hook called `name`, so that a later open takes it for a new hook.
    /// Returns whether there was one.
    ///
    /// # Errors
    /// [`Error::InvalidRequest`] if the hook is running, and otherwise as for [`Store::release_hold`].
    pub fn forget_hook(&self, name: &str) -> Result<bool> {
        self.with(|engine| {
            engine.check_writable()?;
            if engine.named_hook(name).is_some() {
                return Err(Error::invalid_request(format!(
                    "the hook {name:?} is running; open the store without it to forget it"
                )));
            }
            let file = engine.state().holds().file();
            file.change(|rows| rows.hooks.remove(name).is_some())
        })
    }
}
