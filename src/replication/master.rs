//! The master role: starting it, stepping down, and its `ha-master` thread, which accepts replicas' connections and
//! keeps the in-sync set up to date. Each connection gets two more threads, in `sender.rs`.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::master_state::MasterState;
use super::{ReplicaStatus, ReplicationContext, Term, epoch_file, sender};
use crate::background;
use crate::commit_log::CommitLog;
use crate::config::Replication;
use crate::error::{Error, Result};
use crate::format::epochs::{Epoch, Epochs};
use crate::rate_limit::RateLimit;
use crate::wait::after;

/// How often the `ha-master` thread accepts connections. It refreshes the in-sync set at least as often.
const TICK: Duration = Duration::from_millis(10);
/// How often a master that is closing checks whether its replicas have the whole log.
const CLOSE_POLL_PERIOD: Duration = Duration::from_millis(1);
const MAX_CONNECTIONS: usize = 32;

/// A running master. Dropping it makes it step down, and ends its threads.
pub(crate) struct Master {
    state: Arc<MasterState>,
    address: SocketAddr,
    thread: Option<JoinHandle<()>>,
}

impl Master {
    /// Starts a master that listens at `address`: with epochs if there is a `term`, and otherwise in the classic
    /// protocol. The store must be refusing puts when this is called.
    pub fn start(
        context: &ReplicationContext,
        options: &Replication,
        address: SocketAddr,
        term: Option<&Term>,
    ) -> Result<Self> {
        if !address.ip().to_canonical().is_loopback() && options.allowed.is_empty() {
            let reason =
                format!("{address} is not a loopback address, so list the addresses that replicas may connect from");
            return Err(Error::invalid_setting("haAllowedAddresses", reason));
        }
        let (listener, bound_address) =
            listen(address).map_err(|cause| Error::replication(address, format!("cannot listen: {cause}")))?;
        context.log.commit()?;
        let state = Arc::new(match term {
            None => MasterState::classic(context, options),
            Some(term) => {
                let epochs = begin_epoch(&context.log, term.epoch)?;
                MasterState::with_epochs(context, options, term, epochs)
            }
        });
        state.refresh();
        context.prepare_to_lead()?;
        // If its thread cannot be started, the master steps down as it is dropped.
        let mut master = Self {
            state,
            address: bound_address,
            thread: None,
        };
        master.state.start_serving();
        master.thread = Some(spawn(&master.state, "ha-master", move |state| {
            Acceptor::new(state, listener).run()
        })?);
        Ok(master)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// In Controller mode, the ids that the in-sync set should have, the master's included, if it has other ids now.
    pub fn propose(&self) -> Option<BTreeSet<u64>> {
        let own_id = self.state.epoch_state()?.own_id();
        let mut members = self.state.propose()?;
        members.insert(own_id);
        Some(members)
    }

    /// In Controller mode, records that the in-sync set has exactly `members`, and that no proposal is under way.
    pub fn settle(&self, mut members: BTreeSet<u64>) {
        if let Some(epoch_state) = self.state.epoch_state() {
            members.remove(&epoch_state.own_id());
            self.state.settle(&members);
        }
    }

    pub fn replicas(&self) -> Vec<ReplicaStatus> {
        self.state.replicas()
    }

    /// Waits, for up to `ack_timeout`, until the connected replicas have the whole log. A clean stop thus loses nothing
    /// even where puts do not wait for replicas.
    pub fn await_replicas_for_close(&self, context: &ReplicationContext) {
        let deadline = after(self.state.options().ack_timeout);
        // What cannot be logged now is saved by the close.
        _ = context.metadata_log.persist_commits();
        let deferred_puts = context.appender.await_deferred();
        if deferred_puts.is_ok() {
            _ = context.log.commit();
        }
        let log_end = context.log.positions().committed().get();
        let has_time_left = || deadline.is_some_and(|deadline| Instant::now() < deadline);
        while !self.state.have_all_acked(log_end) && has_time_left() {
            std::thread::sleep(CLOSE_POLL_PERIOD);
        }
    }
}

impl Drop for Master {
    /// Once this returns, the log does not grow, and no put that waits for replicas will be acknowledged.
    fn drop(&mut self) {
        self.state.step_down();
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

/// Returns a non-blocking listener and its address, which has the port that the system chose if `address` has port 0.
fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let bound_address = listener.local_addr()?;
    Ok((listener, bound_address))
}

/// Durably begins the epoch `number` at the log's end, and returns all the log's epochs.
/// A master that restarts within its term already has that epoch, and continues it.
fn begin_epoch(log: &CommitLog, number: u32) -> Result<Epochs> {
    let mut epochs = epoch_file::load(log.files())?;
    let newest = epochs.last_number();
    if number < newest.max(1) {
        return Err(Error::invalid_request(format!(
            "epoch {number} is over: the log has epoch {newest}"
        )));
    }
    let log_end = log.positions().written().get();
    let is_new = epochs.begin(Epoch { number, start: log_end });
    if is_new {
        // The log is flushed first. After a power cut, an epoch that started beyond the log's end would attribute later
        // records to the wrong master.
        log.flush()?;
        epoch_file::save(log.files(), &epochs)?;
    }
    Ok(epochs)
}

/// Starts one of the master's threads. A panic in it fails the store.
fn spawn(
    state: &Arc<MasterState>,
    name: &'static str,
    work: impl FnOnce(Arc<MasterState>) + Send + 'static,
) -> Result<JoinHandle<()>> {
    let state = state.clone();
    let health = state.log().health().clone();
    let work = move || {
        work(state);
        Ok(())
    };
    background::spawn(name, work, move |error| drop(health.fail(error)))
}

/// The state of the `ha-master` thread.
struct Acceptor {
    state: Arc<MasterState>,
    listener: TcpListener,
    senders: Vec<SenderThread>,
    /// How many connections have been accepted, which is also the number of the latest one.
    accepted_count: u64,
    /// A refused replica tries again and again, so only the first of consecutive refusals of an address is logged.
    refusal_warnings: RateLimit<IpAddr>,
}

/// The thread that serves one connection.
struct SenderThread {
    /// A clone of the connection's socket, which is shut down to end the thread.
    socket: TcpStream,
    thread: JoinHandle<()>,
}

impl Acceptor {
    fn new(state: Arc<MasterState>, listener: TcpListener) -> Self {
        Self {
            state,
            listener,
            senders: Vec::new(),
            accepted_count: 0,
            refusal_warnings: RateLimit::new(1, Duration::MAX),
        }
    }

    /// Runs until the master stops, and then ends all its connections.
    fn run(mut self) {
        let mut next_tick = Instant::now();
        while !self.state.is_stopping() {
            self.refresh_and_wait(next_tick);
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                self.senders.retain(|sender| !sender.thread.is_finished());
                self.accept_pending();
            }
        }
        for SenderThread { socket, thread } in self.senders {
            _ = socket.shutdown(Shutdown::Both);
            _ = thread.join();
        }
    }

    /// Refreshes the in-sync set, and waits until `next_tick`.
    ///
    /// While no replica holds the high watermark back, this thread must keep it at the end of the master's own log.
    /// Where puts wait for the high watermark, the wait then ends as soon as the log grows.
    fn refresh_and_wait(&self, next_tick: Instant) {
        let log = self.state.log();
        let is_alone = self.state.refresh_and_check_alone();
        if is_alone && log.policy().waits_for_replicas() {
            let positions = log.positions();
            let target = positions.visible().get() + 1;
            positions
                .locally_visible()
                .wait(target, Some(next_tick), || self.state.is_stopping());
        } else {
            self.state.sleep_until(next_tick);
        }
    }

    /// Accepts the connections that are waiting, and starts a sender for each that is allowed.
    fn accept_pending(&mut self) {
        while let Ok((socket, address)) = self.listener.accept() {
            self.accepted_count += 1;
            match self.start_sender(socket, address, self.accepted_count) {
                Ok(sender) => self.senders.push(sender),
                Err(error) => {
                    let permit = self.refusal_warnings.permit(address.ip(), Instant::now());
                    if permit.is_some() {
                        log::warn!("refused {address} as a replica: {error}");
                    }
                }
            }
        }
    }

    /// Starts the thread for the connection with this `number`, or says why the connection is refused.
    fn start_sender(&self, socket: TcpStream, address: SocketAddr, number: u64) -> io::Result<SenderThread> {
        if !self.is_allowed(address.ip()) {
            return Err(io::Error::other(
                "it is not among the allowed addresses (haAllowedAddresses)",
            ));
        }
        if self.senders.len() >= MAX_CONNECTIONS {
            return Err(io::Error::other(format!("{MAX_CONNECTIONS} are connected")));
        }
        let socket_clone = socket.try_clone()?;
        let serve = move |state: Arc<MasterState>| sender::serve(&state, &socket, address, number);
        let thread = spawn(&self.state, "ha-send", serve).map_err(io::Error::other)?;
        Ok(SenderThread {
            socket: socket_clone,
            thread,
        })
    }

    /// Whether a replica may connect from `peer`. An empty list, which only a master on loopback can have, allows all.
    fn is_allowed(&self, peer: IpAddr) -> bool {
        let allowed = &self.state.options().allowed;
        allowed.is_empty() || allowed.iter().any(|ip| ip.to_canonical() == peer.to_canonical())
    }
}
