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
use super::{ReplicaStatus, Site, Term, epoch_file, sender};
use crate::background;
use crate::config::Replication;
use crate::error::{Error, Result};
use crate::format::epochs::{Epoch, Epochs};
use crate::marks::Admission;
use crate::parts::Parts;
use crate::wait::after;

const TICK: Duration = Duration::from_millis(10);
const MAX_LINKS: usize = 32;

pub(crate) struct Master {
    shared: Arc<Shared>,
    pub address: SocketAddr,
    keeper: Option<JoinHandle<()>>,
}

pub(super) struct Shared {
    pub parts: Arc<Parts>,
    pub options: Replication,
    /// In Controller mode: our own id, and the epochs.
    pub term: Option<(u64, Epochs)>,
    pub in_sync: Mutex<InSync>,
    /// Whose disconnection was last logged, and when.
    pub last_warned: Mutex<Option<(IpAddr, Instant)>>,
    is_stopping: AtomicBool,
    /// Set under the lock of the set, once puts may come.
    is_serving: AtomicBool,
}

impl Master {
    /// Puts must be refused so far.
    pub fn start(site: &Site, options: &Replication, address: SocketAddr, term: Option<&Term>) -> Result<Self> {
        let parts = &site.parts;
        if !address.ip().to_canonical().is_loopback() && options.allowed.is_empty() {
            let reason =
                format!("{address} is not a loopback address, so list the addresses that replicas may connect from");
            return Err(Error::invalid_setting("haAllowedAddresses", reason));
        }
        let bind = || {
            TcpListener::bind(address)
                .and_then(|bound| bound.set_nonblocking(true).and(bound.local_addr()).map(|at| (bound, at)))
        };
        let (listener, address) =
            bind().map_err(|cause| Error::replication(address, format!("cannot listen: {cause}")))?;
        parts.log.commit()?;
        let epochs = term.map(|term| begin_epoch(parts, term.epoch)).transpose()?;
        let epoch_start = epochs.iter().flat_map(|epochs| epochs.0.last()).map(|epoch| epoch.start).sum();
        let members = term.iter().flat_map(|term| term.in_sync.iter().copied().filter(|id| *id != term.own_id));
        let shared = Arc::new(Shared {
            parts: parts.clone(),
            options: options.clone(),
            term: term.map(|term| term.own_id).zip(epochs),
            in_sync: Mutex::new(InSync::new(members, epoch_start, options.max_lag)),
            last_warned: Mutex::default(),
            is_stopping: false.into(),
            is_serving: false.into(),
        });
        shared.change(|_| ());
        site.prepare_to_lead()?;
        let keeper = Some(shared.spawn("ha-master", move |shared| shared.keep(&listener))?);
        shared.change(|_| shared.is_serving.store(true, SeqCst));
        Ok(Self { shared, address, keeper })
    }

    pub fn propose(&self) -> Option<BTreeSet<u64>> {
        let own_id = self.shared.term.as_ref()?.0;
        self.shared.change(InSync::propose).map(|replicas| replicas.into_iter().chain([own_id]).collect())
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
    pub fn hand_over(&self, site: &Site) {
        let (marks, deadline) = (&site.parts.marks, after(self.shared.options.ack_timeout));
        _ = site.appender.await_deferred().and_then(|()| site.parts.log.commit());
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
        let Shared { parts, is_stopping, is_serving, .. } = &*self.shared;
        self.shared.change(|_| is_serving.store(false, SeqCst));
        drop(parts.log.writer.lock());
        is_stopping.store(true, SeqCst);
        parts.marks.interrupt();
        _ = self.keeper.take().map(JoinHandle::join);
    }
}

/// A master that restarts within its term goes on in it.
fn begin_epoch(parts: &Parts, number: u32) -> Result<Epochs> {
    let mut epochs = epoch_file::load(parts)?;
    if number < epochs.last_number().max(1) {
        return Err(Error::invalid_request(format!(
            "epoch {number} is over: the log has epoch {}",
            epochs.last_number()
        )));
    }
    let log_end = parts.marks.written.get();
    if epochs.begin(Epoch { number, start: log_end }) {
        // After a power cut, an epoch that began beyond the log's end would lay claim to other records.
        parts.log.flush()?;
        epoch_file::save(parts, &epochs)?;
    }
    Ok(epochs)
}

impl Shared {
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst) || self.parts.marks.is_stopped()
    }

    /// Has `change` change the set, and draws the consequences for puts and readers.
    pub fn change<T>(&self, change: impl FnOnce(&mut InSync) -> T) -> T {
        let (marks, least) = (&self.parts.marks, self.options.min_in_sync);
        let mut in_sync = self.in_sync.lock();
        let changed = change(&mut in_sync);
        in_sync.review(marks.local().get());
        if self.term.is_none()
            && let Some(members) = in_sync.propose()
        {
            in_sync.settle(&members);
            in_sync.review(marks.local().get());
        }
        let ((members, healthy), is_serving) = (in_sync.counts(), self.is_serving.load(SeqCst));
        marks.admit(match is_serving {
            false => Admission::NotMaster,
            true if marks.waits_for_replicas && healthy < least => Admission::TooFew { in_sync: healthy, least },
            true => Admission::Open,
        });
        let watermark = in_sync.watermark();
        // Readable first, since acknowledged means readable. The puts are woken once the lock is free.
        marks.confirm(watermark);
        let is_acknowledged = is_serving && members >= least && watermark > marks.replicated.get();
        if is_acknowledged {
            marks.replicated.set(watermark);
        }
        drop(in_sync);
        if is_acknowledged {
            marks.replicated.notify(watermark);
        }
        changed
    }

    fn keep(self: Arc<Self>, listener: &TcpListener) {
        let (marks, mut links) = (&self.parts.marks, Vec::<(TcpStream, JoinHandle<()>)>::new());
        let (mut due, mut count, mut last_refused) = (Instant::now(), 0, None);
        while !self.is_stopping() {
            // While no replica holds the watermark back, it follows the log.
            let follows = self.change(|in_sync| in_sync.is_alone()) && marks.waits_for_replicas;
            marks
                .local()
                .wait(if follows { marks.visible().get() + 1 } else { u64::MAX }, Some(due), || self.is_stopping());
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
                    Err(_) if last_refused.replace(address.ip()) == Some(address.ip()) => {}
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
        if !allowed.is_empty() && !allowed.iter().any(|ip| ip.to_canonical() == address.ip().to_canonical()) {
            return Err(io::Error::other("it is not among the allowed addresses (haAllowedAddresses)"));
        } else if open >= MAX_LINKS {
            return Err(io::Error::other(format!("{MAX_LINKS} are connected")));
        }
        let kept = socket.try_clone()?;
        let thread = self.spawn("ha-send", move |shared| sender::serve(&shared, &socket, address, number));
        Ok((kept, thread.map_err(io::Error::other)?))
    }

    fn spawn(
        self: &Arc<Self>,
        name: &'static str,
        work: impl FnOnce(Arc<Self>) + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let (shared, marks) = (self.clone(), self.parts.marks.clone());
        let work = move || {
            work(shared);
            Ok(())
        };
        background::spawn(name, work, move |error| drop(marks.fail(error)))
    }
}
