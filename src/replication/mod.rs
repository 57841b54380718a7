//! Replication, on RocketMQ's HA protocols. A store is a master, a replica or neither, and changes that while it is open.

mod epoch_file;
mod in_sync;
mod intake;
mod master;
mod replica;
mod sender;
mod wire;

use std::collections::BTreeSet;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

pub(crate) use master::Master;
pub(crate) use replica::Replica;

use crate::admission::Admission;
use crate::append::Appender;
use crate::commit_log::CommitLog;
use crate::config::Replication;
use crate::consumers::Consumers;
use crate::dispatch::{Checkpointer, Dispatcher};
use crate::error::{Error, Result};
use crate::recovery::Rewind;

/// What an election has decided, for [`Store::lead_with_epochs`](crate::Store::lead_with_epochs).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    epoch: u32,
    own_id: u64,
    in_sync: BTreeSet<u64>,
}

impl Term {
    /// The store with `own_id` is the master in `epoch`, which counts from 1, and the stores with these ids are in sync.
    pub fn new(epoch: u32, own_id: u64, in_sync: impl IntoIterator<Item = u64>) -> Self {
        Self {
            epoch,
            own_id,
            in_sync: in_sync.into_iter().collect(),
        }
    }
}

/// What a store does in replication.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Role {
    /// It neither leads nor follows.
    None,
    /// It takes puts, and sends its log to its replicas.
    #[non_exhaustive]
    Master {
        /// Where it listens for them.
        address: SocketAddr,
        /// Those that are connected, or in the in-sync set.
        replicas: Vec<ReplicaStatus>,
    },
    /// It copies a master's log.
    #[non_exhaustive]
    Replica {
        /// The master's address.
        master: String,
        /// Whether it is connected, and its log agrees with the master's.
        is_following: bool,
        /// Why it is not, such as a gap between the logs. It keeps trying.
        trouble: Option<Error>,
    },
}

/// One replica, as its master sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaStatus {
    /// Its id, or without epochs the number of its connection.
    pub id: u64,
    /// Where it is connected from, if it is.
    pub address: Option<SocketAddr>,
    /// It has the log up to here.
    pub acknowledged: u64,
    /// Whether it is in the in-sync set.
    pub is_in_sync: bool,
}

/// The components of an open store that replication works on.
pub(crate) struct ReplicationContext {
    log: Arc<CommitLog>,
    admission: Arc<Admission>,
    appender: Arc<Appender>,
    checkpointer: Arc<Checkpointer>,
    dispatcher: Arc<Dispatcher>,
    consumers: Arc<Consumers>,
}

/// The store, as a replica's thread sees it. The log's positions only rise, so a rewind closes the store's components
/// and opens new ones.
pub(crate) trait Reopen: Send + Sync {
    /// The components that are open now.
    fn context(&self) -> ReplicationContext;
    fn rewind(&self, rewind: Rewind) -> Result<()>;
}

impl ReplicationContext {
    pub fn new(
        log: Arc<CommitLog>,
        admission: Arc<Admission>,
        appender: Arc<Appender>,
        checkpointer: Arc<Checkpointer>,
        dispatcher: Arc<Dispatcher>,
        consumers: Arc<Consumers>,
    ) -> Self {
        Self {
            log,
            admission,
            appender,
            checkpointer,
            dispatcher,
            consumers,
        }
    }

    fn prepare_to_lead(&self) -> Result<()> {
        self.dispatcher.catch_up()?;
        self.appender.learn_queue_ends()?;
        // The consumer offsets were copied from a master that may have had more messages.
        self.consumers.pull_back_offsets()
    }

    fn prepare_to_follow(&self) -> Result<()> {
        let files = self.log.files();
        self.log.health().check_not_halted()?;
        self.log.commit()?;
        // A master's records may lack the whole-record checksum.
        if files.requires_crc(u64::MAX - 1) {
            self.checkpointer.amend(|checkpoint| checkpoint.crc_from = u64::MAX)?;
            files.require_crc_from(u64::MAX);
        }
        if self.log.positions().written().get() == files.start() {
            self.checkpointer.empty_all_queues()?;
        }
        Ok(())
    }

    /// The newest epoch that the log has; 0 if there is none.
    pub fn epoch(&self) -> Result<u32> {
        Ok(epoch_file::load(self.log.files())?.last_number())
    }
}

fn configure(socket: &TcpStream, options: &Replication) -> io::Result<()> {
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(options.silence_timeout))?;
    socket.set_write_timeout(Some(options.silence_timeout))
}

fn in_words(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => {
            "it has closed the connection".to_owned()
        }
        io::ErrorKind::WouldBlock => "it has been silent for too long".to_owned(),
        _ => error.to_string(),
    }
}
