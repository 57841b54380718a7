//! The replica's side: one thread that connects, finds where the two logs agree, and copies from there.

use std::collections::VecDeque;
use std::io::{self, BufReader, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use socket2::{Domain, Socket, Type};

use super::intake::Intake;
use super::wire::{self, Protocol, junk};
use super::{Reopen, ReplicationContext, Role, configure, epoch_file, in_words};
use crate::background;
use crate::config::Replication;
use crate::error::{Error, Result};
use crate::format::epochs::Epochs;
use crate::recovery::Rewind;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause after a failure doubles from the first of these to the second.
const RETRY_PERIODS: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(500));
const BUFFER_LEN: usize = 256 << 10;
/// Beyond this many bytes, the last record is not looked for.
const LAST_RECORD_REACH: u64 = 8 << 20;

pub(crate) struct Replica {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    master: String,
    /// Present in Controller mode.
    id: Option<u64>,
    options: Replication,
    host: Arc<dyn Reopen>,
    state: Mutex<State>,
    stopping: Condvar,
}

#[derive(Default)]
struct State {
    is_stopping: bool,
    socket: Option<TcpStream>,
    is_following: bool,
    trouble: Option<Error>,
}

impl Replica {
    pub fn start(host: Arc<dyn Reopen>, options: &Replication, master: &str, id: Option<u64>) -> Result<Self> {
        let (master, options) = (master.to_owned(), options.clone());
        let shared = Arc::new(Shared {
            master,
            id,
            options,
            host,
            state: Mutex::default(),
            stopping: Condvar::new(),
        });
        let (for_work, for_failure) = (shared.clone(), shared.clone());
        let thread = background::spawn(
            "ha-replica",
            move || for_work.run(),
            move |error| for_failure.fail(error),
        )?;
        Ok(Self {
            thread: Some(thread),
            shared,
        })
    }

    pub fn role(&self) -> Role {
        let state = self.shared.state.lock();
        Role::Replica {
            master: self.shared.master.clone(),
            is_following: state.is_following,
            trouble: state.trouble.clone(),
        }
    }
}

impl Drop for Replica {
    /// Once this returns, the log does not grow, and the master hears no more.
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.is_stopping = true;
        _ = state.socket.take().map(|socket| socket.shutdown(Shutdown::Both));
        drop(state);
        self.shared.stopping.notify_all();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn fail(&self, error: Error) {
        let error = self.host.context().log.health().fail(error);
        let state = &mut *self.state.lock();
        (state.socket, state.is_following, state.trouble) = (None, false, Some(error));
    }

    fn run(&self) -> Result<()> {
        let mut pause = RETRY_PERIODS.0;
        loop {
            let ended = self
                .follow()
                .and_then(|rewind| self.host.rewind(rewind).map_err(io::Error::other));
            let mut state = self.state.lock();
            state.socket = None;
            pause = if std::mem::take(&mut state.is_following) {
                RETRY_PERIODS.0
            } else {
                RETRY_PERIODS.1.min(pause * 2)
            };
            if state.is_stopping {
                return Ok(());
            }
            let Err(error) = ended else { continue };
            let error = Error::replication(&self.master, in_words(&error));
            if state
                .trouble
                .replace(error.clone())
                .is_none_or(|before| before.to_string() != error.to_string())
            {
                log::warn!("{error}");
            }
            self.stopping.wait_for(&mut state, pause);
            if state.is_stopping {
                return Ok(());
            }
        }
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut attempts = self
            .master
            .to_socket_addrs()?
            .map(|address| connect_from(self.options.source, address));
        let first = attempts.next().unwrap_or(Err(io::ErrorKind::NotFound.into()));
        let socket = first.or_else(|error| attempts.flatten().next().ok_or(error))?;
        configure(&socket, &self.options)?;
        let mut state = self.state.lock();
        state.socket = Some(socket.try_clone()?);
        if state.is_stopping {
            Err(io::ErrorKind::Interrupted.into())
        } else {
            Ok(socket)
        }
    }

    /// Copies until the connection fails, or the log must be changed before it can go on.
    fn follow(&self) -> io::Result<Rewind> {
        let (socket, context) = (self.connect()?, self.host.context());
        let (log, marks) = (&*context.log, context.log.positions());
        context.prepare_to_follow().map_err(io::Error::other)?;
        let (mut input, mut output) = (BufReader::with_capacity(BUFFER_LEN, &socket), &socket);
        let (log_end, mut epochs) = (marks.written().get(), Epochs::default());
        if let Some(id) = self.id {
            output.write_all(&wire::replica_hello(id))?;
            let (masters, masters_end) = wire::read_master_hello(&mut input)?;
            let common_end = common_end(
                &epoch_file::load(log.files()).map_err(io::Error::other)?,
                log_end,
                &masters,
                masters_end,
            )?;
            if common_end < log_end {
                return Ok(Rewind::TruncateAt(common_end));
            }
            epochs = masters;
            epochs.truncate_at(log_end + 1);
        }
        let protocol = if self.id.is_some() {
            Protocol::WithEpochs
        } else {
            Protocol::Classic
        };
        let (from, overlap) = last_record(&context)
            .map_err(io::Error::other)?
            .unwrap_or((log_end, Vec::new()));
        let (mut intake, mut ends) = (Intake::at(from, overlap), VecDeque::from([log_end]));
        output.write_all(&protocol.ack(from))?;
        let (mut acked, mut is_first) = (from, true);
        loop {
            let head = protocol.read_head(&mut input)?;
            if head.offset != intake.expected() {
                return self.bridge(&context, intake.expected(), head.offset, is_first);
            }
            // The last record comes first and alone, so that the master's epochs are ours before any of its new records is.
            let repeated = log_end.saturating_sub(head.offset).min(head.len.into()) as usize;
            intake.take(&context, &mut input, repeated)?;
            let has_caught_on = intake.expected() >= log_end;
            let save = |epochs: &Epochs| epoch_file::save(log.files(), epochs).map_err(io::Error::other);
            if has_caught_on && is_first && self.id.is_some() {
                save(&epochs)?;
            }
            let mut note_epoch = |position: u64| match head.epoch {
                Some((epoch, _)) if has_caught_on && epoch.start <= position && epochs.begin(epoch) => save(&epochs),
                _ => Ok(()),
            };
            note_epoch(intake.expected())?;
            intake.take(&context, &mut input, head.len as usize - repeated)?;
            // RocketMQ's last frame of an epoch may already name the next.
            note_epoch(intake.expected())?;
            // Frames that have come together share a sync.
            let written = marks.written().get().min(intake.expected());
            if input.buffer().is_empty() || written >= acked + BUFFER_LEN as u64 {
                log.commit().map_err(io::Error::other)?;
                output.write_all(&protocol.ack(written))?;
                acked = written;
                // RocketMQ's watermark may lie inside a record.
                ends.extend(Some(written).filter(|end| has_caught_on && ends.back() < Some(end)));
                let watermark = head.epoch.map_or(u64::MAX, |(_, watermark)| watermark);
                while let Some(&end) = ends.front().filter(|end| has_caught_on && **end <= watermark) {
                    marks.confirm(end);
                    ends.pop_front();
                }
            }
            if has_caught_on && std::mem::take(&mut is_first) {
                log::info!("following {} from log offset {log_end}", self.master);
                let state = &mut *self.state.lock();
                (state.is_following, state.trouble) = (true, None);
            }
        }
    }

    /// What to do when the master sends from `offered`, and `expected` is due.
    fn bridge(&self, context: &ReplicationContext, expected: u64, offered: u64, is_first: bool) -> io::Result<Rewind> {
        let (files, log_end) = (context.log.files(), context.log.positions().written().get());
        if !is_first || offered <= log_end || offered > i64::MAX as u64 {
            Err(junk(format!("it sent log offset {offered}, where {expected} was due")))
        } else if offered != files.base_of(offered) {
            Err(junk(format!(
                "its log starts at offset {offered}; is mappedFileSizeCommitLog the same?"
            )))
        } else if log_end == files.start() || self.options.resync {
            Ok(Rewind::StartAt(offered))
        } else {
            Err(junk(format!(
                "there is a gap: our log ends at offset {log_end}, and its own has expired below {offered}. To delete ours and go \
                 on from there, turn on resync (haResyncOnGap)"
            )))
        }
    }
}

/// How far our log agrees with the master's, unless it is not ours to cut.
fn common_end(ours: &Epochs, log_end: u64, masters: &Epochs, masters_end: u64) -> io::Result<u64> {
    let (epoch, masters_epoch) = (ours.last_number(), masters.last_number());
    match ours.common_end(log_end, masters, masters_end) {
        _ if masters_epoch < epoch => Err(junk(format!("its epoch, {masters_epoch}, is older than our {epoch}"))),
        None => Err(junk("its log has no epoch in common with ours")),
        // What a master has sent in its own epoch may have been acknowledged.
        Some(end) if end < log_end && masters_epoch == epoch => Err(junk(format!(
            "it has lost its log from offset {end} on, which we have; another must become the master"
        ))),
        Some(end) => Ok(end),
    }
}

fn connect_from(source: Option<IpAddr>, master: SocketAddr) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(master), Type::STREAM, None)?;
    if let Some(ip) =
        source.filter(|ip| (ip.is_ipv4(), ip.is_loopback()) == (master.is_ipv4(), master.ip().is_loopback()))
    {
        socket.bind(&SocketAddr::new(ip, 0).into())?;
    }
    socket
        .connect_timeout(&master.into(), CONNECT_TIMEOUT)
        .map(|()| socket.into())
}

/// The offset and bytes of our last record, if it can be asked for again: 0 would mean something else.
fn last_record(context: &ReplicationContext) -> Result<Option<(u64, Vec<u8>)>> {
    let (files, log_end) = (context.log.files(), context.log.positions().written().get());
    if log_end == files.base_of(log_end) {
        return Ok(None);
    }
    let Some(start) = files
        .last_start_near(log_end - 1, LAST_RECORD_REACH)?
        .filter(|start| *start > 0)
    else {
        return Ok(None);
    };
    let found = files.with_record(start, log_end, |record| {
        (record.end() == log_end).then(|| record.as_bytes().to_vec())
    })?;
    Ok(found.ok().flatten().map(|bytes| (start, bytes)))
}
