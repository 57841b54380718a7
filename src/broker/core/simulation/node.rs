//! One broker: a core over a store with tiny files, in a scratch directory.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::disk::Disk;
use super::limits::Limits;
use crate::broker::core::Core;
use crate::broker::core::error::BrokerError;
use crate::broker::core::settings::{CoreSettings, CreationSettings, TransactionSettings};
use crate::{Clock, Config, Error, Replication, Store};

pub const LOG_FILE_SIZE: u64 = 16 << 10;
pub const RETENTION: Duration = Duration::from_secs(3600);
pub const QUEUE_COUNT: u32 = 2;
pub const DELAY_LEVELS: [Duration; 6] = [
    Duration::from_secs(1),
    Duration::from_secs(5),
    Duration::from_secs(10),
    Duration::from_secs(60),
    Duration::from_secs(600),
    Duration::from_secs(7200),
];
pub const TRANSACTIONS: TransactionSettings = TransactionSettings {
    timeout: Duration::from_secs(6),
    check_interval: Duration::from_secs(30),
    max_checks: 3,
    max_open: 1000,
    max_age: Duration::from_secs(72 * 3600),
    are_refused: false,
};
/// The store's periodic work goes by the real time. It never runs, so that only the seed decides what a kill loses.
const NEVER: Duration = Duration::from_secs(24 * 3600);

/// What a broker starts with.
#[derive(Clone)]
pub struct NodeSettings {
    pub clock: Clock,
    pub is_replicated: bool,
    pub limits: Limits,
    pub max_message_size: Option<u64>,
    pub omits_reserve: bool,
}

impl NodeSettings {
    fn store_config(&self) -> Config {
        let mut config = self
            .limits
            .apply(Config::small())
            .log_file_size(LOG_FILE_SIZE)
            .retention(RETENTION)
            .delay_levels(&DELAY_LEVELS)
            .offset_flush_interval(NEVER)
            .checkpoint_interval(NEVER)
            .index_checkpoint_interval(NEVER)
            .clock(self.clock.clone())
            .keep_from(0);
        if let Some(size) = self.max_message_size {
            config = config.max_message_size(size);
        }
        if self.is_replicated {
            config.replication(Replication::default().ack_timeout(Duration::from_secs(3)))
        } else {
            config
        }
    }

    fn core_settings(&self) -> CoreSettings {
        CoreSettings {
            creation: CreationSettings {
                default_queues: QUEUE_COUNT,
                ..CreationSettings::default()
            },
            transactions: TRANSACTIONS,
            waits_for_replicas: self.is_replicated,
            omits_reserve: self.omits_reserve,
            ..CoreSettings::default()
        }
    }
}

pub struct Node {
    pub core: Core,
    pub store: Store,
    pub disk: Arc<Disk>,
    dir: TempDir,
}

/// What is left of a broker that does not run.
pub struct Remains {
    pub dir: TempDir,
    pub disk: Arc<Disk>,
}

impl Node {
    /// Starts a broker without a role.
    pub fn open(Remains { dir, disk }: Remains, settings: &NodeSettings) -> Self {
        disk.mount(dir.path());
        let store = Store::open(dir.path(), settings.store_config().seam(disk.clone())).unwrap();
        let core = Core::new(&store, dir.path(), &settings.clock, settings.core_settings(), "cluster").unwrap();
        Self { core, store, disk, dir }
    }

    /// Stops cleanly.
    pub fn stop(self) -> Remains {
        for result in [self.core.upkeep.save_for_stop(), self.store.close().map_err(Into::into)] {
            assert!(result.as_ref().err().is_none_or(is_refusal), "{result:?}");
        }
        Remains {
            dir: self.dir,
            disk: self.disk,
        }
    }

    /// Returns the store as the death of the process would leave it.
    pub fn kill(self) -> Remains {
        let dir = scratch_dir();
        copy_tree(self.dir.path(), dir.path()).unwrap();
        self.store.stand_by();
        Remains { dir, disk: self.disk }
    }
}

/// Whether the broker has refused a call for now, and so must have changed nothing.
pub fn is_refusal(error: &BrokerError) -> bool {
    match error {
        BrokerError::Busy { .. } | BrokerError::NoRoom => true,
        BrokerError::Store(error) => {
            matches!(
                error,
                Error::DiskFull { .. } | Error::OutOfResources { .. } | Error::TooFewInSync { .. } | Error::CatchingUp
            )
        }
        _ => false,
    }
}

/// Whether a call has had its effect, but the replica has not confirmed that.
pub fn is_unconfirmed(error: &BrokerError) -> bool {
    matches!(
        error,
        BrokerError::NotConfirmed | BrokerError::Store(Error::Replication { .. })
    )
}

/// A directory in memory if the system has one, since a run syncs thousands of times.
pub fn scratch_dir() -> TempDir {
    tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap()
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        let copied = if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &target)
        } else {
            fs::copy(entry.path(), target).map(drop)
        };
        match copied {
            // The store prepares its next log file in the background, and may have renamed it.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            copied => copied?,
        }
    }
    Ok(())
}

/// Waits, in real time, for the threads of the stores.
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !is_done() {
        assert!(Instant::now() < deadline, "timed out before {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}
