//! What an operator does with a broker or its store. For the mqstore command. Not a stable interface.
//!
//! Each [`Operation`] has one implementation. The command runs it on a stopped store, or sends it to the broker through
//! the owner's socket or the Remoting port. The console runs the same operations.

mod access;
mod dead_letters;
mod groups;
mod messages;
mod offsets;
mod overview;
mod picture;
mod puts;
mod scheduled;
mod settings;
mod storage;
mod topics;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use access::*;
pub use dead_letters::*;
pub use groups::*;
pub use messages::*;
pub use offsets::*;
pub use overview::*;
pub use picture::{PICTURE_STYLE, draw_log};
pub use puts::*;
pub use scheduled::*;
pub use settings::*;
pub use storage::*;
pub use topics::*;

use super::config::live::LiveConfig;
use super::core::Core;
use super::core::acl::Caller;
use super::core::error::{BrokerError, Result};
use crate::{Store, Topic};

pub trait Operation: Serialize + DeserializeOwned {
    /// The name by which a request asks for the operation.
    const NAME: &'static str;
    type Output: Serialize + DeserializeOwned;

    /// Checks the caller's rights, and does the work. This may wait for the disk and the replicas.
    fn run(&self, on: &Operations, caller: &Caller) -> Result<Self::Output>;
}

/// A store, with its broker if that runs.
pub struct Operations {
    store: Store,
    dir: PathBuf,
    running: Option<Running>,
}

struct Running {
    core: Arc<Core>,
    live_config: Arc<LiveConfig>,
}

/// The first rows of a list.
#[derive(Serialize, Deserialize)]
pub struct Page<T> {
    pub rows: Vec<T>,
    /// How many rows the whole list has.
    pub total: u64,
}

impl<T> Page<T> {
    /// With `None`, the page has all rows.
    fn first_of(mut rows: Vec<T>, max_rows: Option<usize>) -> Self {
        let total = rows.len() as u64;
        rows.truncate(max_rows.unwrap_or(usize::MAX));
        Self { rows, total }
    }
}

/// The operations that a request can name.
macro_rules! by_name {
    ($($operation:ty),* $(,)?) => {
        /// The name of every operation that a request can ask for.
        pub const NAMES: &[&str] = &[$(<$operation>::NAME),*];

        impl Operations {
            /// Runs the operation `name`. Its arguments and its output are JSON.
            pub(super) fn run_by_name(&self, caller: &Caller, name: &str, arguments: &[u8]) -> Result<Vec<u8>> {
                $(if name == <$operation>::NAME {
                    return self.run_from_json::<$operation>(caller, arguments);
                })*
                Err(BrokerError::unsupported(format!("the operation {name:.80?}; is the command of a newer release?")))
            }
        }
    };
}

by_name![
    ListTopics,
    SetTopic,
    PurgeTopic,
    DeleteTopic,
    ListOffsets,
    SetOffsets,
    DeleteGroup,
    Clean,
    Compact,
    DescribeLog,
    Put,
    Flush,
    ListGroups,
    ShowGroup,
    PauseGroup,
    ListDeadLetters,
    ResendDeadLetters,
    PurgeDeadLetters,
    ListScheduled,
    CancelScheduled,
    GetSettings,
    ChangeSettings,
    ListAccounts,
    SetUser,
    ImportUsers,
    DeleteUser,
    AddRules,
    RemoveRules,
];

impl Operations {
    /// The operations on the store in `dir`, which no broker has open for writing, or which is open read-only.
    pub fn without_broker(store: &Store, dir: &Path) -> Self {
        Self {
            store: store.clone(),
            dir: dir.to_owned(),
            running: None,
        }
    }

    pub(super) fn of_broker(store: &Store, dir: &Path, core: &Arc<Core>, live_config: &Arc<LiveConfig>) -> Self {
        let running = Running {
            core: core.clone(),
            live_config: live_config.clone(),
        };
        Self {
            running: Some(running),
            ..Self::without_broker(store, dir)
        }
    }

    pub fn run_as_owner<O: Operation>(&self, operation: &O) -> Result<O::Output> {
        operation.run(self, &Caller::OWNER)
    }

    fn run_from_json<O: Operation>(&self, caller: &Caller, arguments: &[u8]) -> Result<Vec<u8>> {
        // The parser's own words could quote a secret.
        let malformed = |_| BrokerError::invalid_request(format!("the arguments of {} are malformed", O::NAME));
        let output = serde_json::from_slice::<O>(arguments)
            .map_err(malformed)?
            .run(self, caller)?;
        serde_json::to_vec(&output).map_err(|error| BrokerError::failed(format!("cannot encode the answer: {error}")))
    }

    /// `None` if no broker runs.
    fn core(&self) -> Option<&Core> {
        Some(&self.running.as_ref()?.core)
    }

    fn require_running(&self) -> Result<&Running> {
        let stopped =
            || BrokerError::invalid_request(format!("no broker runs on {}; start it first", self.dir.display()));
        self.running.as_ref().ok_or_else(stopped)
    }

    fn require_topic(&self, name: &str) -> Result<Topic> {
        self.store
            .topic(name)?
            .ok_or_else(|| BrokerError::unknown_topic(name, None))
    }

    fn now(&self) -> i64 {
        self.store.clock().now_ms()
    }
}

/// Whether `name` contains `text`, in any letter case.
fn has_text(name: &str, text: &str) -> bool {
    text.is_empty() || name.to_ascii_lowercase().contains(&text.to_ascii_lowercase())
}
