//! The replica's side: one thread that connects, finds where the two logs agree, and copies from there.

use std::collections::VecDeque;
use std::io::{self, BufReader, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::intake::Intake;
use super::wire::{self, Protocol, junk};
use super::{Host, Site, configure, epoch_file, in_words, spawn};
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
    host: Arc<dyn Host>,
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
    pub fn start(host: Arc<dyn Host>, options: &Replication, master: &str, id: Option<u64>) -> Result<Self> {
        let (master, options) = (master.to_owned(), options.clone());
        let shared = Arc::new(Shared { master, id, options, host, state: Mutex::default(), stopping: Condvar::new() });
        let for_thread = shared.clone();
        Ok(Self { thread: Some(spawn("ha-replica", move || for_thread.run())?), shared })
    }

    pub fn master(&self) -> &str {
        &self.shared.master
    }

    /// Whether it is copying, and why it last stopped if it is not.
    pub fn state(&self) -> (bool, Option<Error>) {
        let state = self.shared.state.lock();
        (state.is_following, state.trouble.clone())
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
    fn run(&self) {
        let mut pause = RETRY_PERIODS.0;
        loop {
            let ended = self.follow().and_then(|rewind| self.host.rewind(rewind).map_err(io::Error::other));
            let mut state = self.state.lock();
            state.socket = None;
            pause =
                if std::mem::take(&mut state.is_following) { RETRY_PERIODS.0 } else { RETRY_PERIODS.1.min(pause * 2) };
            if state.is_stopping {
                return;
            }
            let Err(error) = ended else { continue };
            let error = Error::replication(&self.master, in_words(&error));
            if state.trouble.replace(error.clone()).is_none_or(|before| before.to_string() != error.to_string()) {
                log::warn!("{error}");
            }
            self.stopping.wait_for(&mut state, pause);
            if state.is_stopping {
                return;
            }
        }
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut attempts =
            self.master.to_socket_addrs()?.map(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        let first = attempts.next().unwrap_or(Err(io::ErrorKind::NotFound.into()));
        let socket = first.or_else(|error| attempts.flatten().next().ok_or(error))?;
        configure(&socket, &self.options)?;
        let mut state = self.state.lock();
        state.socket = Some(socket.try_clone()?);
        if state.is_stopping { Err(io::ErrorKind::Interrupted.into()) } else { Ok(socket) }
    }

    /// Copies until the connection fails, or the log must be changed before it can go on.
    fn follow(&self) -> io::Result<Rewind> {
        let (socket, site) = (self.connect()?, self.host.site());
        let (parts, marks) = (&*site.parts, &site.parts.marks);
        site.prepare_to_follow().map_err(io::Error::other)?;
        let (mut input, mut output) = (BufReader::with_capacity(BUFFER_LEN, &socket), &socket);
        let (log_end, mut epochs) = (marks.written.get(), Epochs::default());
        if let Some(id) = self.id {
            output.write_all(&wire::replica_hello(id))?;
            let (masters, masters_end) = wire::read_master_hello(&mut input)?;
            epochs = epoch_file::load(parts).map_err(io::Error::other)?;
            if masters.last_number() < epochs.last_number() {
                return Err(junk(format!(
                    "its epoch, {}, is older than our {}",
                    masters.last_number(),
                    epochs.last_number()
                )));
            }
            let unrelated = || junk("its log has no epoch in common with ours; empty this replica's directory");
            let common_end = epochs.common_end(log_end, &masters, masters_end).ok_or_else(unrelated)?;
            if common_end < log_end {
                return Ok(Rewind::CutAt(common_end));
            }
            // They are cut after the log, which they would otherwise no longer show to have diverged.
            if epochs.0.last().is_some_and(|last| last.start >= log_end && !masters.0.contains(last)) {
                epochs.cut_at(log_end);
                epoch_file::save(parts, &epochs).map_err(io::Error::other)?;
            }
        }
        let protocol = if self.id.is_some() { Protocol::WithEpochs } else { Protocol::Classic };
        let (from, overlap) = last_record(&site).map_err(io::Error::other)?.unwrap_or((log_end, Vec::new()));
        let (mut intake, mut ends) = (Intake::at(from, overlap), VecDeque::from([log_end]));
        output.write_all(&protocol.ack(from))?;
        let (mut acked, mut is_first) = (from, true);
        loop {
            let head = protocol.read_head(&mut input)?;
            if head.offset != intake.expected() {
                return self.bridge(&site, intake.expected(), head.offset, is_first);
            }
            intake.take(&site, &mut input, head.len as usize)?;
            let has_caught_on = intake.expected() >= log_end;
            if head
                .epoch
                .is_some_and(|(epoch, _)| has_caught_on && epoch.start <= intake.expected() && epochs.begin(epoch))
            {
                epoch_file::save(parts, &epochs).map_err(io::Error::other)?;
            }
            // Frames that have come together share a sync.
            let written = marks.written.get().min(intake.expected());
            if input.buffer().is_empty() || written >= acked + BUFFER_LEN as u64 {
                parts.log.commit().map_err(io::Error::other)?;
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
    fn bridge(&self, site: &Site, expected: u64, offered: u64, is_first: bool) -> io::Result<Rewind> {
        let (files, log_end) = (&site.parts.log.files, site.parts.marks.written.get());
        if !is_first || offered <= log_end || offered > i64::MAX as u64 {
            Err(junk(format!("it sent log offset {offered}, where {expected} was due")))
        } else if offered != files.base_of(offered) {
            Err(junk(format!("its log starts at offset {offered}; is mappedFileSizeCommitLog the same?")))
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

/// The offset and bytes of our last record, if it can be asked for again: 0 would mean something else.
fn last_record(site: &Site) -> Result<Option<(u64, Vec<u8>)>> {
    let (files, log_end) = (&site.parts.log.files, site.parts.marks.written.get());
    if log_end == files.base_of(log_end) {
        return Ok(None);
    }
    let Some(start) = files.last_start_near(log_end - 1, LAST_RECORD_REACH)?.filter(|start| *start > 0) else {
        return Ok(None);
    };
    let found =
        files.with_record(start, log_end, |record| (record.end() == log_end).then(|| record.as_bytes().to_vec()))?;
    Ok(found.ok().flatten().map(|bytes| (start, bytes)))
}
