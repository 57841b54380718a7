//! Holds on the log: the claims that keep retention from deleting a part of it.

mod file;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use file::HoldsFile;

use crate::config::{Config, DEFAULT_RETENTION, RetentionSource};
use crate::error::Result;
use crate::hook::HookStart;

const NO_HOLD: u64 = u64::MAX;

pub(crate) struct LogHolds {
    /// The embedder still needs the log from this offset on: see `Store::keep_from`.
    embedder: AtomicU64,
    /// Without unnamed hooks, their position is only carried from one checkpoint to the next, and holds nothing.
    unnamed_hooks: Arc<HookHold>,
    /// The holds of the hooks that the store was opened with.
    running_hooks: Vec<Arc<HookHold>>,
    file: HoldsFile,
    /// How long the log is kept now.
    retention: Mutex<Option<Duration>>,
}

/// The hold of one named hook, or of all the unnamed ones.
pub(crate) struct HookHold {
    name: Option<String>,
    flushed: AtomicU64,
}

impl HookHold {
    fn new(name: Option<String>, flushed: u64) -> Arc<Self> {
        let flushed = flushed.into();
        Arc::new(Self { name, flushed })
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The hook's name for messages.
    pub fn describe(&self) -> String {
        match &self.name {
            Some(name) => format!("the hook {name:?}"),
            None => "the dispatch hooks".to_owned(),
        }
    }

    /// The hook has flushed its work on the log below this offset, which may have expired.
    pub fn flushed(&self) -> u64 {
        self.flushed.load(SeqCst)
    }

    pub fn set_flushed(&self, log_offset: u64) {
        self.flushed.store(log_offset, SeqCst);
    }
}

impl LogHolds {
    /// `hook_mark` is the position of the unnamed hooks, and `log_range` is the log at the open.
    pub fn new(config: &Config, file: HoldsFile, hook_mark: u64, log_range: Range<u64>) -> Self {
        let unnamed_hooks = HookHold::new(None, hook_mark);
        let mut running_hooks = Vec::new();
        if !config.hooks.unnamed.is_empty() {
            running_hooks.push(unnamed_hooks.clone());
        }
        for hook in &config.hooks.named {
            let first_position = match hook.start {
                HookStart::Beginning => log_range.start,
                HookStart::End => log_range.end,
            };
            let saved = file.read(|rows| rows.hooks.get(&hook.name).copied());
            let position = saved.ok().flatten().unwrap_or(first_position);
            running_hooks.push(HookHold::new(Some(hook.name.clone()), position));
        }
        Self {
            embedder: config.keep_from.unwrap_or(NO_HOLD).into(),
            unnamed_hooks,
            running_hooks,
            retention: Mutex::new(retention_for(config, &file)),
            file,
        }
    }

    pub fn file(&self) -> &HoldsFile {
        &self.file
    }

    /// The offset from which the embedder holds the log.
    pub fn of_embedder(&self) -> Option<u64> {
        Some(self.embedder.load(SeqCst)).filter(|&offset| offset != NO_HOLD)
    }

    pub fn set_of_embedder(&self, log_offset: Option<u64>) {
        self.embedder.store(log_offset.unwrap_or(NO_HOLD), SeqCst);
    }

    pub fn running_hooks(&self) -> &[Arc<HookHold>] {
        &self.running_hooks
    }

    /// The unnamed hooks have flushed their work on the log below this offset.
    pub fn hooks_flushed(&self) -> u64 {
        self.unnamed_hooks.flushed()
    }

    /// How long the log is kept, or `None` for ever.
    pub fn retention(&self) -> Option<Duration> {
        *self.retention.lock()
    }

    /// Keeps the log for another period from now on, and remembers that as an open with `config` would.
    #[cfg(feature = "broker")]
    pub fn change_retention(&self, config: &Config, retention: Option<Duration>) -> Result<()> {
        self.remember(&config.clone().retention(retention))?;
        *self.retention.lock() = retention;
        Ok(())
    }

    /// Saves the new named hooks of `config`, and the retention period that it names.
    pub fn remember(&self, config: &Config) -> Result<()> {
        if !config.hooks.named.is_empty() {
            // A hook must not start over, or skip records, because its position cannot be read.
            self.file.read(|_| ())?;
        }
        self.file.change_if_possible(|rows| {
            for (name, position) in self.named_hook_positions() {
                rows.hooks.entry(name.to_owned()).or_insert(position);
            }
            if config.retention_source == RetentionSource::Named {
                rows.retention = retention_to_remember(config, rows.retention);
            }
        })
    }

    /// Saves the named hooks' positions, but none beyond `log_mark`, up to which the log is durable.
    pub fn save_hook_positions(&self, log_mark: u64) -> Result<()> {
        self.file.change_if_possible(|rows| {
            for (name, position) in self.named_hook_positions() {
                if let Some(saved) = rows.hooks.get_mut(name) {
                    *saved = position.min(log_mark).max(*saved);
                }
            }
        })
    }

    fn named_hook_positions(&self) -> impl Iterator<Item = (&str, u64)> {
        let hooks = self.running_hooks.iter();
        hooks.filter_map(|hook| Some((hook.name()?, hook.flushed())))
    }
}

/// The retention period of an open with `config`: the one that it names, or else the one that is remembered.
fn retention_for(config: &Config, file: &HoldsFile) -> Option<Duration> {
    match file.read(|rows| rows.retention) {
        Ok(Some(remembered)) if config.retention_source == RetentionSource::Default => {
            Some(remembered).filter(|&period| period != Duration::MAX)
        }
        _ => config.retention,
    }
}

/// What a store that remembers `remembered` is to remember after an open with `config`, which names a retention.
///
/// Only a period beyond the default is remembered. An open that does not clean in the background may be a tool's single
/// cleaning, so it shortens nothing for the opens after it.
fn retention_to_remember(config: &Config, remembered: Option<Duration>) -> Option<Duration> {
    let named = Some(config.retention.unwrap_or(Duration::MAX)).filter(|&period| period > DEFAULT_RETENTION);
    if config.clean_in_background {
        named
    } else {
        named.max(remembered)
    }
}
