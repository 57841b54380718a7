//! The hooks that a store is opened with.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use super::Config;
use crate::error::{Error, Result};
use crate::format::holds::check_name;
use crate::hook::{DispatchHook, HookStart};

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub unnamed: Vec<Arc<dyn DispatchHook>>,
    pub named: Vec<NamedHook>,
}

#[derive(Clone)]
pub(crate) struct NamedHook {
    pub name: String,
    pub start: HookStart,
    hook: Arc<dyn DispatchHook>,
}

impl Config {
    /// Adds a hook that sees every record, in log order. All the hooks that are added this way share one thread and one
    /// position, so a later one gets no history: see [`Config::named_hook`].
    pub fn hook(mut self, hook: impl DispatchHook) -> Self {
        self.hooks.unnamed.push(Arc::new(hook));
        self
    }

    /// Adds a hook with a thread of its own, and a position that the store saves under `name`. `start` counts only
    /// while the store has no position for that name. A name has 1 to 127 characters of `a-z A-Z 0-9 _ - . % |`.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let dir = scratch.path();
    /// use std::sync::Arc;
    /// use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    /// use mqstore::{Config, DispatchHook, HookStart, Message, Record, Store};
    ///
    /// struct Counter(Arc<AtomicUsize>);
    ///
    /// impl DispatchHook for Counter {
    ///     fn dispatch(&self, _: &Record<'_>) -> std::io::Result<()> {
    ///         self.0.fetch_add(1, SeqCst);
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let count = Arc::new(AtomicUsize::new(0));
    /// let store = Store::open(dir, Config::small().named_hook("count", HookStart::Beginning, Counter(count.clone())))?;
    /// store.put(&Message::new("orders", "paid"))?;
    /// assert!(store.await_hook("count", std::time::Duration::from_secs(30))?);
    /// assert_eq!(count.load(SeqCst), 1);
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    pub fn named_hook(mut self, name: impl Into<String>, start: HookStart, hook: impl DispatchHook) -> Self {
        self.hooks.named.push(NamedHook {
            name: name.into(),
            start,
            hook: Arc::new(hook),
        });
        self
    }
}

impl Hooks {
    /// The hook with this name, or for `None` all those without one.
    pub fn called(&self, name: Option<&str>) -> Vec<Arc<dyn DispatchHook>> {
        let Some(name) = name else {
            return self.unnamed.clone();
        };
        let matching = self.named.iter().filter(|named| named.name == name);
        matching.map(|named| named.hook.clone()).collect()
    }

    pub(super) fn check_names(&self) -> Result<()> {
        let invalid = |reason| Error::invalid_setting("named_hook", reason);
        let mut names = BTreeSet::new();
        for NamedHook { name, .. } in &self.named {
            check_name(name).map_err(invalid)?;
            if !names.insert(name) {
                return Err(invalid(format!("two hooks are called {name:?}")));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} hooks", self.unnamed.len() + self.named.len())
    }
}
