//! Turning `-c`, `--set` and `--flush` into a `Config`.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use mqstore::{Config, Error, FlushMode, Shutdown, Store};

use crate::conf_file;

const ROOT_KEY: &str = "storePathRootDir";

/// A mistake on the command line, which ends the command with status 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

#[derive(Args)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// Read settings from a RocketMQ broker.conf
    #[arg(short = 'c', long = "config", global = true, value_name = "FILE")]
    conf: Option<PathBuf>,

    /// Set one setting under its RocketMQ name; may be repeated
    #[arg(long = "set", global = true, value_name = "KEY=VALUE", value_parser = key_and_value)]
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

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

/// Settings that a command has beside the store's.
pub trait MoreSettings {
    fn names(&self) -> Vec<&'static str>;
    /// `None` for a key that is not one of them.
    fn set(&mut self, key: &str, value: &str) -> Option<Result<(), String>>;
}

impl MoreSettings for () {
    fn names(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn set(&mut self, _: &str, _: &str) -> Option<Result<(), String>> {
        None
    }
}

impl Settings {
    /// The settings for the store in `dir`: the file's, then `--set`, then `--flush`. Of the commands that use
    /// this, only `clean --apply` expires files, and it says so itself.
    pub fn config(&self, dir: &Path) -> Result<Config> {
        Ok(self.config_with(dir, &mut ())?.clean_in_background(false))
    }

    pub fn config_with(&self, dir: &Path, more: &mut dyn MoreSettings) -> Result<Config> {
        self.config_within(Some(dir), more)
    }

    /// For work on a single file, which no `storePath*` key bears on.
    pub fn config_for_any_store(&self) -> Result<Config> {
        self.config_within(None, &mut ())
    }

    /// The directory that the settings name, for a command that was given none.
    pub fn root_dir(&self) -> Result<Option<PathBuf>> {
        let lines = self.conf.as_deref().map(conf_file::read).transpose()?.unwrap_or_default();
        let mut pairs = lines.into_iter().map(|line| (line.key, line.value)).chain(self.set.iter().cloned());
        Ok(pairs
            .rfind(|(key, value)| key.eq_ignore_ascii_case(ROOT_KEY) && !value.is_empty())
            .map(|(_, dir)| dir.into()))
    }

    fn config_within(&self, dir: Option<&Path>, more: &mut dyn MoreSettings) -> Result<Config> {
        let mut config = Config::default();
        if let Some(path) = &self.conf {
            self.apply_file(&mut config, more, path, dir)?;
        }
        for (key, value) in self.set.iter().filter(|(key, _)| !is_unused_path(key)) {
            if more.set(key, value).transpose().map_err(UsageError)?.is_some() {
                continue;
            }
            match config.set(key, value) {
                Ok(advice) => advice.iter().for_each(|advice| log::warn!("{advice}")),
                Err(error @ Error::UnknownSetting { .. }) => {
                    let hint = nearest_setting(key, more, 0.8).map_or(
                        "docs/settings.md lists them, and docs/broker.md those that only `serve` takes".to_owned(),
                        |name| format!("did you mean {name}?"),
                    );
                    bail!(UsageError(format!("{error}; {hint}")));
                }
                Err(error) => bail!(UsageError(error.to_string())),
            }
        }
        Ok(match self.flush {
            None => config,
            Some(Flush::Sync) => config.flush_mode(FlushMode::Sync),
            Some(Flush::Async) => config.flush_mode(FlushMode::Async),
            Some(Flush::Pool) => config.flush_mode(FlushMode::Pool),
        })
    }

    /// Opens a store that exists, has `change` change it, and closes it.
    pub fn change<T>(&self, dir: &Path, change: impl FnOnce(&Store) -> mqstore::Result<T>) -> Result<T> {
        change_store(dir, self.config(dir)?.create_if_missing(false), change)
    }

    /// Opens the store without changing it, and says what is unusual about its state.
    pub fn open_read_only(&self, dir: &Path) -> Result<Store> {
        let store = Store::open_read_only(dir, self.config(dir)?)?;
        if store.recovery().shutdown == Shutdown::Crashed {
            log::warn!("the store was not closed cleanly; this shows what recovery would keep");
        }
        store.recovery().notes.iter().for_each(|note| log::warn!("{note}"));
        store.recovery().damage.iter().for_each(|damage| log::warn!("{damage}"));
        Ok(store)
    }

    fn apply_file(
        &self,
        config: &mut Config,
        more: &mut dyn MoreSettings,
        path: &Path,
        dir: Option<&Path>,
    ) -> Result<()> {
        let mut ignored = Vec::new();
        for conf_file::Line { number, key, value } in conf_file::read(path)? {
            let place = || format!("{} line {number}", path.display());
            if key.eq_ignore_ascii_case(ROOT_KEY)
                || value.is_empty()
                || self.set.iter().any(|(set, _)| set.eq_ignore_ascii_case(&key))
            {
                continue;
            }
            // People work on copies, and the file that came with one still points at the original.
            if let Some(dir) = dir
                && is_path(&key)
                && !value.split(',').all(|target| is_inside(Path::new(target.trim()), dir))
            {
                let (dir, place) = (dir.display(), place());
                bail!(
                    "{place}: {key} points outside {dir}, at {value}. Remove the line, or confirm it with --set {key}={value}"
                );
            }
            if more.set(&key, &value).transpose().map_err(anyhow::Error::msg).with_context(place)?.is_some() {
                continue;
            }
            match config.set(&key, &value) {
                Ok(advice) => advice.iter().for_each(|advice| log::warn!("{}: {advice}", place())),
                Err(Error::UnknownSetting { .. }) => {
                    ignored.push(
                        nearest_setting(&key, more, 0.975)
                            .map_or(key.clone(), |name| format!("{key} (did you mean {name}?)")),
                    );
                }
                Err(error) => return Err(error).with_context(place),
            }
        }
        if !ignored.is_empty() {
            log::warn!("{}: ignoring the keys that do not apply: {}", path.display(), ignored.join(", "));
        }
        Ok(())
    }
}

pub fn change_store<T>(dir: &Path, config: Config, change: impl FnOnce(&Store) -> mqstore::Result<T>) -> Result<T> {
    let store = Store::open(dir, config)?;
    let changed = change(&store);
    let closed = store.close();
    Ok(changed.and_then(|value| closed.map(|()| value))?)
}

fn is_path(key: &str) -> bool {
    key.to_ascii_lowercase().contains("storepath")
}

/// DIR stands for the root, and RocketMQ itself keeps queues and index under the root whatever these say.
fn is_unused_path(key: &str) -> bool {
    let unused = [
        ROOT_KEY,
        "storePathConsumeQueue",
        "storePathIndex",
        "storePathEpochFile",
        "storePathBrokerIdentity",
        "storePathDLedgerCommitLog",
    ];
    unused.iter().any(|name| name.eq_ignore_ascii_case(key))
}

pub fn is_inside(target: &Path, dir: &Path) -> bool {
    let (target, dir) = (resolved(target), resolved(dir));
    target.starts_with(dir) && !target.components().any(|part| part == std::path::Component::ParentDir)
}

/// `path` with its links followed, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = |ancestor: &Path| Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.clone())
}

fn nearest_setting(key: &str, more: &dyn MoreSettings, least_likeness: f64) -> Option<&'static str> {
    let likeness = |name: &str| strsim::jaro_winkler(&key.to_lowercase(), &name.to_lowercase());
    Config::setting_names()
        .chain(more.names())
        .filter(|name| likeness(name) >= least_likeness)
        .max_by(|one, other| likeness(one).total_cmp(&likeness(other)))
}
