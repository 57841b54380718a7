//! One replica's connection, as the master has it: log bytes out by `sendfile`, acknowledgements in.

use std::io::{self, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::in_sync::LinkId;
use super::master::Shared;
use super::wire::{self, Head, Protocol, junk};
use super::{configure, in_words};
use crate::background;
use crate::wait::Mark;

/// RocketMQ's replicas take a frame whole into a buffer of 4 MiB.
const MAX_FRAME_LEN: u64 = 1 << 20;
/// A replica's readers wait for the watermark, which goes out alone if no log has come for this long.
const WATERMARK_DELAY: Duration = Duration::from_millis(20);
/// While a frame is unacknowledged, a smaller one than this waits for it, and so takes more records along.
const FULL_FRAME_LEN: u64 = 64 << 10;
/// It waits for no longer than this, so that a long way to the replica is not travelled twice.
const LONGEST_GATHERING: Duration = Duration::from_millis(1);

struct Link<'a> {
    shared: &'a Shared,
    socket: &'a TcpStream,
    protocol: Protocol,
    id: LinkId,
    acked: Mark,
    has_ended: AtomicBool,
}

pub(super) fn serve(shared: &Shared, socket: &TcpStream, address: SocketAddr, number: u64) {
    let ended = greet_and_send(shared, socket, address, number);
    _ = socket.shutdown(Shutdown::Both);
    if let Some(error) = ended.err().filter(|_| !shared.is_stopping()) {
        // One that cannot follow tries again every moment.
        if shared
            .disconnect_warnings
            .permit(address.ip(), Instant::now())
            .is_some()
        {
            log::warn!(
                "the replica at {address} is disconnected: {}; its own log may say why",
                in_words(&error)
            );
        }
    }
}

fn greet_and_send(shared: &Shared, socket: &TcpStream, address: SocketAddr, number: u64) -> io::Result<()> {
    let (marks, files) = (shared.log.positions(), shared.log.files());
    configure(socket, &shared.options)?;
    let mut input = BufReader::with_capacity(4096, socket);
    let (protocol, (replica, is_learner)) = match &shared.term {
        None => (Protocol::Classic, (number, false)),
        Some((own_id, epochs)) => {
            let hello = wire::read_replica_hello(&mut input)?;
            if hello.0 == *own_id {
                return Err(junk(format!("it has the master's own id, {own_id}")));
            }
            { socket }.write_all(&wire::master_hello(epochs, marks.committed().get()))?;
            (Protocol::WithEpochs, hello)
        }
    };
    let (acked, log_end) = (protocol.read_ack(&mut input)?, marks.committed().get());
    if acked > log_end {
        return Err(junk(format!(
            "its log ends at offset {acked}, beyond the master's {log_end}"
        )));
    }
    // One that needs what has expired sees the gap in the first frame.
    let from = acked.max(files.start());
    if acked > 0 && acked < from {
        log::warn!("the replica at {address} needs the log from offset {acked}, but it has expired below {from}");
    }
    let link = Link {
        shared,
        socket,
        protocol,
        id: LinkId { replica, number },
        acked: Mark::new(from),
        has_ended: false.into(),
    };
    shared.change(|in_sync| in_sync.connect(link.id, address, is_learner, acked, from));
    log::info!("the replica at {address} is connected, and goes on from log offset {from}");
    thread::scope(|scope| {
        let acks = thread::Builder::new()
            .name("ha-acks".to_owned())
            .spawn_scoped(scope, || link.run("ha-acks", || link.read_acks(&mut input)));
        let sent = link.run("ha-send", || if acks.is_ok() { link.send_from(from) } else { Ok(()) });
        sent.and(acks?.join().unwrap_or(Ok(())))
    })
}

impl Link<'_> {
    /// Whichever thread ends first ends the other, and has the reason.
    fn run(&self, thread: &'static str, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let fail = |panic| Err(io::Error::other(self.shared.log.health().fail(panic)));
        let result = background::catching(thread, work).unwrap_or_else(fail);
        if self.has_ended.swap(true, SeqCst) {
            return Ok(());
        }
        self.shared.change(|in_sync| in_sync.disconnect(self.id));
        _ = self.socket.shutdown(Shutdown::Both);
        self.shared.log.positions().committed().interrupt();
        result
    }

    fn is_over(&self) -> bool {
        self.has_ended.load(SeqCst) || self.shared.is_stopping()
    }

    fn read_acks(&self, input: &mut BufReader<&TcpStream>) -> io::Result<()> {
        loop {
            let acked = self.protocol.read_ack(input)?;
            self.shared
                .change(|in_sync| in_sync.acknowledge(self.id, acked))
                .map_err(junk)?;
            self.acked.raise(acked);
        }
    }

    fn send_from(&self, mut next: u64) -> io::Result<()> {
        let (log, committed) = (&self.shared.log, self.shared.log.positions().committed());
        let (mut heartbeat_due, mut told_watermark) = (Instant::now(), 0);
        while !self.is_over() {
            let is_watermark_late = self.protocol == Protocol::WithEpochs && told_watermark < next;
            let due = if is_watermark_late {
                heartbeat_due.min(Instant::now() + WATERMARK_DELAY)
            } else {
                heartbeat_due
            };
            if committed.wait(next + 1, Some(due), || self.is_over()) && committed.get() - next < FULL_FRAME_LEN {
                self.acked
                    .wait(next, Some(Instant::now() + LONGEST_GATHERING), || false);
            }
            let (log_end, base) = (committed.get(), log.files().base_of(next));
            let epoch = self.shared.term.as_ref().and_then(|(_, epochs)| epochs.at(next));
            let end = log_end
                .min(base + log.files().file_len())
                .min(next + MAX_FRAME_LEN)
                .min(epoch.map_or(u64::MAX, |(_, end)| end));
            let mut in_sync = self.shared.in_sync.lock();
            let watermark = if log.policy().waits_for_replicas() {
                in_sync.watermark()
            } else {
                log_end
            };
            if !in_sync.send(self.id, end, log_end) {
                return Ok(());
            }
            drop(in_sync);
            let has_news = end > next || epoch.is_some() && watermark > told_watermark;
            if has_news || Instant::now() >= heartbeat_due {
                self.send(&Head {
                    offset: next,
                    len: (end - next) as u32,
                    epoch: epoch.map(|(epoch, _)| (epoch, watermark)),
                })?;
                (next, told_watermark, heartbeat_due) =
                    (end, watermark, Instant::now() + self.shared.options.heartbeat_interval);
            }
        }
        Ok(())
    }

    fn send(&self, head: &Head) -> io::Result<()> {
        if head.len == 0 {
            return { self.socket }.write_all(&head.encode());
        }
        let files = self.shared.log.files();
        let view = files
            .view(head.offset, 0)
            .map_err(io::Error::other)?
            .filter(|_| head.offset >= files.start());
        let view = view
            .ok_or_else(|| io::Error::other(format!("log offset {}, which it needs next, has expired", head.offset)))?;
        let start = head.offset - view.base();
        view.file()
            .send(self.socket, &head.encode(), start..start + u64::from(head.len))
    }
}
