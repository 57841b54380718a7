//! Turning `-c`, `--set` and `--flush` into a `Config`, and opening a store with it.

mod reader;
mod rocketmq_keys;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use mqstore::broker::{BrokerConfig, BrokerError};
use mqstore::{Config, FlushMode, Shutdown, Store};

use crate::conf_file;
pub use reader::Configured;
use reader::{ROOT_KEY, Reader};

/// A mistake on the command line, which ends the command with status 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// Counts a configuration that the broker refuses as a mistake on the command line.
pub fn as_usage_error(error: BrokerError) -> anyhow::Error {
    match error {
        BrokerError::InvalidConfig { reason, .. } => UsageError(reason).into(),
        other => other.into(),
    }
}

#[derive(Args)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// Read settings from a RocketMQ broker.conf
    #[arg(short = 'c', long = "config", global = true, value_name = "FILE")]
    conf: Option<PathBuf>,

    /// Set one setting under its RocketMQ name; may be repeated
    #[arg(long = "set", global = true, value_name = "KEY=VALUE", value_parser = parse_key_value)]
    set: Vec<(String, String)>,

    /// When a put is acknowledged [default: async]
    #[arg(long, global = true, ignore_case = true, value_name = "MODE")]
    flush: Option<Flush>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Flush {
    /// Once it is on disk
    Sync,
    /// Once it is in the page cache
    Async,
    /// Once it is in the transient pool
    Pool,
}

impl From<Flush> for FlushMode {
    fn from(flush: Flush) -> Self {
        match flush {
            Flush::Sync => Self::Sync,
            Flush::Async => Self::Async,
            Flush::Pool => Self::Pool,
        }
    }
}

pub fn parse_key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

impl Settings {
    /// Whether the command line has none of `-c`, `--set` and `--flush`.
    pub fn is_empty(&self) -> bool {
        self.conf.is_none() && self.set.is_empty() && self.flush.is_none()
    }

    /// The configuration for the store in `dir`, with background retention turned off. Of the commands that use it,
    /// only `clean --apply` expires files, and that command runs retention explicitly.
    pub fn config(&self, dir: &Path) -> Result<Config> {
        Ok(self.store_config(dir)?.clean_in_background(false))
    }

    /// The configuration for the store in `dir`, for a command that runs no broker.
    pub fn store_config(&self, dir: &Path) -> Result<Config> {
        self.build_config(Some(dir), None)?.accept()
    }

    /// The configuration for the store in `dir`, for a command that logs its warnings later, when it opens the store.
    pub fn config_without_warnings(&self, dir: &Path) -> Result<Config> {
        Ok(self.build_config(Some(dir), None)?.store)
    }

    /// Gives `broker` its own settings. Returns those of its store in `dir`, with all that is to be said about them.
    pub fn configure_broker(&self, dir: &Path, broker: &mut BrokerConfig) -> Result<Configured> {
        self.build_config(Some(dir), Some(broker))
    }

    /// The configuration for work on a single file, where no `storePath*` key matters.
    pub fn config_for_any_store(&self) -> Result<Config> {
        self.build_config(None, None)?.accept()
    }

    /// Gives `client` the settings for dialling a broker.
    pub fn configure_client(&self, client: &mut BrokerConfig) -> Result<()> {
        self.build_config(None, Some(client)).map(drop)
    }

    /// Whether the command line has `--set` or `--flush`.
    pub fn has_overrides(&self) -> bool {
        !self.set.is_empty() || self.flush.is_some()
    }

    /// The last value of each key in the file, by the key in lower case.
    pub fn file_values(&self) -> Result<BTreeMap<String, conf_file::Entry>> {
        let entries = self.conf.as_deref().map(conf_file::read).transpose()?;
        let by_key = |entry: conf_file::Entry| (entry.key.to_ascii_lowercase(), entry);
        Ok(entries.into_iter().flatten().map(by_key).collect())
    }

    pub fn has_file(&self) -> bool {
        self.conf.is_some()
    }

    /// The directory that `storePathRootDir` names, for a command that was given none. The last value wins.
    pub fn root_dir(&self) -> Result<Option<PathBuf>> {
        let file_entries = match &self.conf {
            Some(path) => conf_file::read(path)?,
            None => Vec::new(),
        };
        let file_pairs = file_entries.into_iter().map(|entry| (entry.key, entry.value));
        let mut pairs = file_pairs.chain(self.set.iter().cloned());
        let last_root = pairs.rfind(|(key, value)| key.eq_ignore_ascii_case(ROOT_KEY) && !value.is_empty());
        Ok(last_root.map(|(_, dir)| dir.into()))
    }

    /// Opens the store read-only, and warns of anything unusual in its state.
    pub fn open_read_only(&self, dir: &Path) -> Result<Store> {
        let store = Store::open_read_only(dir, self.config(dir)?)?;
        let recovery = store.recovery();
        if recovery.shutdown == Shutdown::Crashed {
            log::warn!("the store was not closed cleanly; this shows what recovery would keep");
        }
        for note in &recovery.notes {
            log::warn!("{note}");
        }
        for damage in &recovery.damage {
            log::warn!("{damage}");
        }
        Ok(store)
    }

    /// Applies the file, then `--set`, then `--flush`, so that each overrides the one before.
    fn build_config(&self, dir: Option<&Path>, broker: Option<&mut BrokerConfig>) -> Result<Configured> {
        let mut reader = Reader::new(dir, broker);
        if let Some(path) = &self.conf {
            let is_overridden = |key: &str| self.set.iter().any(|(set_key, _)| set_key.eq_ignore_ascii_case(key));
            let entries = conf_file::read(path)?;
            let with_values = entries.iter().filter(|entry| !entry.value.is_empty());
            let last_lines: HashMap<_, _> = with_values
                .map(|entry| (entry.key.clone(), entry.line_number))
                .collect();
            for entry in entries {
                let is_last = last_lines.get(&entry.key) == Some(&entry.line_number);
                if is_last && !is_overridden(&entry.key) {
                    reader.apply_file_entry(path, entry);
                }
            }
        }
        for (key, value) in &self.set {
            reader.apply_option(key, value).map_err(UsageError)?;
        }
        let mut configured = reader.finish();
        if let Some(flush) = self.flush {
            configured.store = configured.store.flush_mode(flush.into());
        }
        Ok(configured)
    }
}

/// Opens the store for writing, runs `action` on it, and closes it even if `action` fails.
pub fn with_store<T, E>(dir: &Path, config: Config, action: impl FnOnce(&Store) -> Result<T, E>) -> Result<T>
where
    anyhow::Error: From<E>,
{
    let store = Store::open(dir, config)?;
    let action_result = action(&store);
    let close_result = store.close();
    let value = action_result?;
    close_result.map_err(anyhow::Error::new)?;
    Ok(value)
}
