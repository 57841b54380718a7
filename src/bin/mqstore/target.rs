//! Where a command's operations run: on a stopped store, in the broker that runs on that store, or in a broker elsewhere.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mqstore::broker::connection::Connection;
use mqstore::broker::operations::{Operation, Operations};
use mqstore::broker::{BrokerConfig, BrokerError};
use mqstore::{Config, Store};

use crate::access_keys;
use crate::settings::{Settings, UsageError, as_usage_error, with_store};

/// After this time without an answer from the broker, a command that only reads opens the store's files itself.
const READER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, clap::Args)]
pub struct Place {
    /// The store's directory. If a broker runs on it, that broker does the work
    pub dir: Option<PathBuf>,
    /// Work on the broker at this address instead
    #[arg(long, global = true, value_name = "ADDR")]
    pub broker: Option<String>,
    /// With --broker, sign with the first key in this file, whose lines are NAME SECRET
    #[arg(long, global = true, value_name = "FILE")]
    pub access_keys: Option<PathBuf>,
}

/// What a command does to a store on which no broker runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    Change,
    /// To change the store, and to create it if need be.
    Create,
}

pub enum Target {
    Store(Operations),
    Broker(Connection),
}

impl Target {
    pub fn run<O: Operation>(&mut self, operation: &O) -> Result<O::Output> {
        let output = match self {
            Self::Store(operations) => operations.run_as_owner(operation),
            Self::Broker(connection) => connection.run(operation),
        };
        output.map_err(|error| match error {
            BrokerError::Store(error) => error.into(),
            error => as_usage_error(error),
        })
    }

    pub fn is_broker(&self) -> bool {
        matches!(self, Self::Broker(_))
    }
}

impl Place {
    /// The settings by which a message or a name can be checked before any store is opened.
    pub fn limits(&self, settings: &Settings) -> Result<Config> {
        self.dir
            .as_deref()
            .map_or(Ok(Config::default()), |dir| settings.config_without_warnings(dir))
    }

    /// Runs one operation.
    pub fn run<O: Operation>(&self, settings: &Settings, usage: Use, operation: &O) -> Result<O::Output> {
        self.with_target(settings, usage, |target| target.run(operation))
    }

    pub fn with_target<T>(
        &self,
        settings: &Settings,
        usage: Use,
        work: impl FnOnce(&mut Target) -> Result<T>,
    ) -> Result<T> {
        let dir = match (&self.dir, &self.broker) {
            (None, Some(address)) => return work(&mut Target::Broker(self.dial(address, settings)?)),
            (Some(_), None) if self.access_keys.is_some() => {
                bail!(UsageError("--access-keys needs --broker".to_owned()))
            }
            (Some(dir), None) => dir,
            _ => bail!(UsageError(
                "give either the store's directory or --broker ADDR".to_owned()
            )),
        };
        if let Some(connection) = connect(dir, settings, usage)? {
            return work(&mut Target::Broker(connection));
        }
        let work_on = |store: &Store| work(&mut Target::Store(Operations::without_broker(store, dir)));
        match usage {
            Use::Read => work_on(&settings.open_read_only(dir)?),
            Use::Change => with_store(dir, settings.config(dir)?.create_if_missing(false), work_on),
            Use::Create => with_store(dir, settings.config(dir)?, work_on),
        }
    }

    /// Runs an operation that only a running broker can do, without opening a stopped store.
    pub fn run_in_broker<O: Operation>(&self, settings: &Settings, operation: &O) -> Result<O::Output> {
        if let Some(dir) = self.dir.as_ref().filter(|_| self.broker.is_none()) {
            let connection = connect(dir, settings, Use::Change)?;
            let missing = || {
                format!(
                    "this needs a running broker, and none takes commands in {}; --broker ADDR reaches one by its address",
                    dir.display()
                )
            };
            return Target::Broker(connection.with_context(missing)?).run(operation);
        }
        self.run(settings, Use::Change, operation)
    }

    fn dial(&self, address: &str, settings: &Settings) -> Result<Connection> {
        let mut config = BrokerConfig::default();
        settings.configure_client(&mut config)?;
        if let Some(key) = self
            .access_keys
            .as_deref()
            .map(access_keys::read)
            .transpose()?
            .and_then(|keys| keys.into_iter().next())
        {
            config = config.access_key(&key.name, &key.secret);
        }
        Connection::to_address(address, &config).map_err(as_usage_error)
    }
}

/// The connection to the broker that runs on the store in `dir`, unless the command is to open the store itself.
fn connect(dir: &Path, settings: &Settings, usage: Use) -> Result<Option<Connection>> {
    // A running store can be read too, which lets a command show what other settings would do.
    if usage == Use::Read && settings.has_overrides() {
        return Ok(None);
    }
    let connection = match Connection::to_store(dir) {
        // Whoever may not ask the broker may still have the right to its files, and the lock stops a change.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
        connected => connected.with_context(|| format!("cannot reach the broker of {}", dir.display()))?,
    };
    if usage == Use::Read {
        return Ok(connection.and_then(|connection| connection.if_answering_within(READER_PATIENCE)));
    }
    if connection.is_some() && settings.has_overrides() {
        log::warn!("a broker runs on this store, so its settings count, and --set and --flush do not");
    }
    Ok(connection)
}

/// Puts DIR into the usage line of each action, such as `topic DIR set`. clap leaves it out, since `--broker` can replace it.
pub fn name_dir_in_usages(command: clap::Command) -> clap::Command {
    let name = command.get_name().to_owned();
    command.mut_subcommands(|action| {
        let prefix = format!("mqstore {name} <DIR> {}", action.get_name());
        let usage = action.clone().bin_name(prefix).render_usage().to_string();
        action.override_usage(usage.trim_start_matches("Usage: ").to_owned())
    })
}
