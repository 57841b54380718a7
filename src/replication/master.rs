//! The master's side: a thread that admits replicas and keeps the in-sync set, and two for each replica.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::in_sync::InSync;
use super::{ReplicaStatus, ReplicationContext, Term, epoch_file, sender};
use crate::admission::{Admission, AdmissionState};
use crate::background;
use crate::commit_log::CommitLog;
use crate::config::Replication;
use crate::error::{Error, Result};
use crate::format::epochs::{Epoch, Epochs};
use crate::rate_limit::RateLimit;
use crate::wait::{Sleeper, after};

const TICK: Duration = Duration::from_millis(10);
const MAX_LINKS: usize = 32;

pub(crate) struct Master {
    shared: Arc<Shared>,
    address: SocketAddr,
    keeper: Option<JoinHandle<()>>,
}

pub(super) struct Shared {
    pub log: Arc<CommitLog>,
    admission: Arc<Admission>,
    sleeper: Sleeper,
    pub options: Replication,
    /// In Controller mode: our own id, and the epochs.
    pub term: Option<(u64, Epochs)>,
    pub in_sync: Mutex<InSync>,
    pub disconnect_warnings: RateLimit<IpAddr>,
    is_stopping: AtomicBool,
    /// Set under the lock of the set, once puts may come.
    is_serving: AtomicBool,
}

impl Master {
    /// Puts must be refused so far.
    pub fn start(
        context: &ReplicationContext,
        options: &Replication,
        address: SocketAddr,
        term: Option<&Term>,
    ) -> Result<Self> {
        let log = &context.log;
        if !address.ip().to_canonical().is_loopback() && options.allowed.is_empty() {
            let reason =
                format!("{address} is not a loopback address, so list the addresses that replicas may connect from");
            return Err(Error::invalid_setting("haAllowedAddresses", reason));
        }
        let bind = || {
            TcpListener::bind(address).and_then(|bound| {
                bound
                    .set_nonblocking(true)
                    .and(bound.local_addr())
                    .map(|at| (bound, at))
            })
        };
        let (listener, address) =
            bind().map_err(|cause| Error::replication(address, format!("cannot listen: {cause}")))?;
        log.commit()?;
        let epochs = term.map(|term| begin_epoch(log, term.epoch)).transpose()?;
        let epoch_start = epochs
            .iter()
            .flat_map(|epochs| epochs.0.last())
            .map(|epoch| epoch.start)
            .sum();
        let members = term
            .iter()
            .flat_map(|term| term.in_sync.iter().copied().filter(|id| *id != term.own_id));
        let shared = Arc::new(Shared {
            log: log.clone(),
            admission: context.admission.clone(),
            sleeper: Sleeper::default(),
            options: options.clone(),
            term: term.map(|term| term.own_id).zip(epochs),
            in_sync: Mutex::new(InSync::new(members, epoch_start, options.max_lag)),
            disconnect_warnings: RateLimit::new(1, Duration::from_secs(30)),
            is_stopping: false.into(),
            is_serving: false.into(),
        });
        shared.change(|_| ());
        context.prepare_to_lead()?;
        let keeper = Some(shared.spawn("ha-master", move |shared| shared.keep(&listener))?);
        shared.change(|_| shared.is_serving.store(true, SeqCst));
        Ok(Self {
            shared,
            address,
            keeper,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn propose(&self) -> Option<BTreeSet<u64>> {
        let own_id = self.shared.term.as_ref()?.0;
        self.shared
            .change(InSync::propose)
            .map(|replicas| replicas.into_iter().chain([own_id]).collect())
    }

    pub fn settle(&self, mut members: BTreeSet<u64>) {
        if let Some((own_id, _)) = &self.shared.term {
            members.remove(own_id);
            self.shared.change(|in_sync| in_sync.settle(&members));
        }
    }

    pub fn replicas(&self) -> Vec<ReplicaStatus> {
        self.shared.in_sync.lock().status()
    }

    /// Gives the replicas a moment to take the last of the log, so that a clean stop loses nothing even without acks.
    pub fn hand_over(&self, context: &ReplicationContext) {
        let (marks, deadline) = (context.log.positions(), after(self.shared.options.ack_timeout));
        _ = context.appender.await_deferred().and_then(|()| context.log.commit());
        let log_end = marks.committed().get();
        while !self.shared.in_sync.lock().have_all(log_end)
            && deadline.is_some_and(|deadline| Instant::now() < deadline)
        {
            std::thread::sleep(TICK / 10);
        }
    }
}

impl Drop for Master {
    /// Once this returns, the log does not grow, and no put that waits will be acknowledged.
    fn drop(&mut self) {
        let Shared {
            log,
            sleeper,
            is_stopping,
            is_serving,
            ..
        } = &*self.shared;
        self.shared.change(|_| is_serving.store(false, SeqCst));
        drop(log.lock_writer());
        is_stopping.store(true, SeqCst);
        sleeper.wake_all();
        log.positions().committed().interrupt();
        log.positions().locally_visible().interrupt();
        _ = self.keeper.take().map(JoinHandle::join);
    }
}

/// A master that restarts within its term goes on in it.
fn begin_epoch(log: &CommitLog, number: u32) -> Result<Epochs> {
    let mut epochs = epoch_file::load(log.files())?;
    if number < epochs.last_number().max(1) {
        return Err(Error::invalid_request(format!(
            "epoch {number} is over: the log has epoch {}",
            epochs.last_number()
        )));
    }
    let log_end = log.positions().written().get();
    if epochs.begin(Epoch { number, start: log_end }) {
        // After a power cut, an epoch that began beyond the log's end would lay claim to other records.
        log.flush()?;
        epoch_file::save(log.files(), &epochs)?;
    }
    Ok(epochs)
}

impl Shared {
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst) || self.log.health().is_stopped()
    }

    /// Has `change` change the set, and draws the consequences for puts and readers.
    pub fn change<T>(&self, change: impl FnOnce(&mut InSync) -> T) -> T {
        let (marks, least) = (self.log.positions(), self.options.min_in_sync);
        let mut in_sync = self.in_sync.lock();
        let changed = change(&mut in_sync);
        in_sync.review(marks.locally_visible().get());
        if self.term.is_none()
            && let Some(members) = in_sync.propose()
        {
            in_sync.settle(&members);
            in_sync.review(marks.locally_visible().get());
        }
        let ((members, healthy), is_serving) = (in_sync.counts(), self.is_serving.load(SeqCst));
        let has_changed = self.admission.set(match is_serving {
            false => AdmissionState::NotMaster,
            true if self.log.policy().waits_for_replicas() && healthy < least => AdmissionState::TooFewInSync {
                in_sync: healthy,
                min_in_sync: least,
            },
            true => AdmissionState::Open,
        });
        if has_changed {
            marks.replicated().interrupt();
        }
        let watermark = in_sync.watermark();
        // Readable first, since acknowledged means readable. The puts are woken once the lock is free.
        marks.confirm(watermark);
        let is_acknowledged = is_serving && members >= least && watermark > marks.replicated().get();
        if is_acknowledged {
            marks.replicated().set(watermark);
        }
        drop(in_sync);
        if is_acknowledged {
            marks.replicated().notify(watermark);
        }
        changed
    }

    fn keep(self: Arc<Self>, listener: &TcpListener) {
        let (marks, mut links) = (self.log.positions(), Vec::<(TcpStream, JoinHandle<()>)>::new());
        let (mut due, mut count, refusal_warnings) = (Instant::now(), 0, RateLimit::new(1, Duration::MAX));
        while !self.is_stopping() {
            // While no replica holds the watermark back, it follows the log.
            let follows = self.change(|in_sync| in_sync.is_alone()) && self.log.policy().waits_for_replicas();
            if follows {
                marks
                    .locally_visible()
                    .wait(marks.visible().get() + 1, Some(due), || self.is_stopping());
            } else {
                self.sleeper.sleep_until(Some(due), || self.is_stopping());
            }
            if Instant::now() < due {
                continue;
            }
            due = Instant::now() + TICK;
            links.retain(|(_, thread)| !thread.is_finished());
            while let Ok((socket, address)) = listener.accept() {
                count += 1;
                match self.admit(socket, address, count, links.len()) {
                    Ok(link) => links.push(link),
                    // It will try again every moment.
                    Err(_) if refusal_warnings.permit(address.ip(), Instant::now()).is_none() => {}
                    Err(error) => log::warn!("refused {address} as a replica: {error}"),
                }
            }
        }
        for (socket, thread) in links {
            _ = socket.shutdown(Shutdown::Both);
            _ = thread.join();
        }
    }

    fn admit(
        self: &Arc<Self>,
        socket: TcpStream,
        address: SocketAddr,
        number: u64,
        open: usize,
    ) -> io::Result<(TcpStream, JoinHandle<()>)> {
        let allowed = &self.options.allowed;
        if !allowed.is_empty()
            && !allowed
                .iter()
                .any(|ip| ip.to_canonical() == address.ip().to_canonical())
        {
            return Err(io::Error::other(
                "it is not among the allowed addresses (haAllowedAddresses)",
            ));
        } else if open >= MAX_LINKS {
            return Err(io::Error::other(format!("{MAX_LINKS} are connected")));
        }
        let kept = socket.try_clone()?;
        let thread = self.spawn("ha-send", move |shared| {
            sender::serve(&shared, &socket, address, number)
        });
        Ok((kept, thread.map_err(io::Error::other)?))
    }

    fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        work: impl FnOnce(Arc<Self>) + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let (shared, health) = (self.clone(), self.log.health().clone());
        let work = move || {
            work(shared);
            Ok(())
        };
        background::spawn(name, work, move |error| drop(health.fail(error)))
    }
}
