//! One client's connection: requests in, replies out, in any order.

mod inbox;
mod outbox;
mod reply;
mod socket;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::sync::mpsc;
use tokio::time::{interval, timeout};

use super::Remoting;
use super::notices::{EncodedNotice, NoticeEncoder};
use super::requests::plain_sends::{self, Progress, Replies};
use super::requests::{self, Answer, Context, Session};
use super::wire::{MAX_HEADER_LEN, Refusal};
use crate::broker::core::peer::Peer;
use crate::broker::net::activity::{Activity, CHECKS_PER_TIMEOUT};
use crate::broker::net::opening::Opened;
use crate::broker::net::traffic::OWN_BUFFER_LEN;
use inbox::{Arrival, Inbox};
use outbox::Outbox;
use reply::Reply;
use socket::{Readiness, Socket};

/// A frame may be as long as in RocketMQ, or longer if a message may be.
const DEFAULT_MAX_FRAME_LEN: usize = 16 << 20;
/// A closing connection drops its input for this long. Unread input would reset it, which could lose the last replies.
const LINGER_TIME: Duration = Duration::from_millis(500);

struct Connection {
    remoting: Arc<Remoting>,
    session: Session,
    socket: Socket,
    inbox: Inbox,
    outbox: Outbox,
    /// How many of the next requests are known to be no plain sends, or have been refused as a batch of such.
    to_serve_alone: usize,
    /// The requests that could not be answered at once.
    waiting: FuturesUnordered<BoxFuture<'static, Reply>>,
    /// Whether a tool has ever had the broker call this client.
    has_been_called: bool,
    /// When the client last sent a whole frame.
    input: Activity,
    /// When the client last took some of its replies, or had none to take.
    output: Activity,
}

/// Serves a client until it leaves or misbehaves, or the broker stops.
pub async fn serve(remoting: Arc<Remoting>, opened: Opened) -> io::Result<()> {
    let (encoder, notices) = NoticeEncoder::new(&remoting);
    let unsent = encoder.sender();
    let peer = Peer::new(opened.remote, encoder);
    remoting.client_calls.connect(peer.id(), unsent);
    let broker_address = remoting.identity.seen_from(opened.local);
    let session = Session::new(peer, broker_address, opened.refusal, &remoting.traffic);
    Connection::new(remoting, session, Socket(opened.stream))
        .run(notices)
        .await
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.remoting.core.members.disconnect(&self.session.peer);
        self.remoting.client_calls.disconnect(self.session.peer.id());
    }
}

impl Connection {
    fn new(remoting: Arc<Remoting>, session: Session, socket: Socket) -> Self {
        let max_frame_len = DEFAULT_MAX_FRAME_LEN.max(remoting.core.producers.max_message_size() + MAX_HEADER_LEN);
        // A client that is refused anyway gets none of the shared memory.
        let max_frame_len = session.refusal.as_ref().map_or(max_frame_len, |_| OWN_BUFFER_LEN);
        Self {
            inbox: Inbox::new(&remoting.traffic, max_frame_len, session.peer.address()),
            outbox: Outbox::new(&remoting.traffic.reply_bytes),
            to_serve_alone: 0,
            has_been_called: false,
            waiting: FuturesUnordered::new(),
            input: Activity::new(),
            output: Activity::new(),
            remoting,
            session,
            socket,
        }
    }

    async fn run(&mut self, mut notices: mpsc::Receiver<Box<EncodedNotice>>) -> io::Result<()> {
        let remoting = self.remoting.clone();
        let mut stopped = std::pin::pin!(remoting.supervisor.stopped());
        let shorter_timeout = remoting.settings.stall_timeout.min(remoting.settings.idle_timeout);
        let mut progress_checks = interval(shorter_timeout / CHECKS_PER_TIMEOUT);
        let mut is_stopping = false;
        loop {
            let wants_input = self.answer_requests()?;
            self.flush()?;
            let has_room = self.outbox.has_room();
            if !wants_input && has_room {
                // The flush has made room for the requests that are left in the inbox.
                tokio::task::yield_now().await;
                continue;
            }
            if is_stopping && self.outbox.is_empty() && self.waiting.is_empty() {
                return self.close().await;
            }
            tokio::select! {
                Some(reply) = self.waiting.next(), if has_room => self.queue_ready_replies(reply),
                readiness = self.socket.ready(wants_input && !is_stopping, !self.outbox.is_empty()) => {
                    if let Readiness::Readable = readiness? && !self.inbox.fill(&mut self.socket)? {
                        return Ok(());
                    }
                    tokio::task::consume_budget().await;
                }
                Some(notice) = notices.recv(), if has_room => self.queue_notice(*notice),
                () = &mut stopped, if !is_stopping => is_stopping = true,
                _ = progress_checks.tick() => {
                    self.check_progress()?;
                    self.inbox.end_burst();
                }
            }
        }
    }

    /// Handles the requests in the inbox. Returns false if the outbox is full, so that some may be left.
    fn answer_requests(&mut self) -> io::Result<bool> {
        while self.outbox.has_room() {
            if self.to_serve_alone == 0 {
                self.answer_plain_sends();
            } else if self.answer_next_request()? {
                self.to_serve_alone -= 1;
            } else {
                self.to_serve_alone = 0;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Handles the plain sends at the start of the inbox together, or notes how many requests must be served alone.
    fn answer_plain_sends(&mut self) {
        let context = Context {
            remoting: &self.remoting,
            session: &self.session,
            waiting_count: self.waiting.len(),
        };
        match plain_sends::place(&context, self.inbox.frames()) {
            Progress::ServeAlone { count } => self.to_serve_alone = count,
            Progress::Stored { len, replies } => {
                self.inbox.drop_sends(len);
                self.input.note();
                match replies {
                    Replies::Now(replies) => Reply::Sends(replies).queue(&self.remoting, &mut self.outbox),
                    Replies::Later(replies) => self.waiting.push(Box::pin(replies.map(Reply::Sends))),
                }
            }
        }
    }

    /// Handles the first request in the inbox. Returns false if it has yet to arrive.
    fn answer_next_request(&mut self) -> io::Result<bool> {
        let client_calls = &self.remoting.client_calls;
        let peer_id = self.session.peer.id();
        // A client signs no response, so while one is due the inbox must take a large frame that names no key.
        let is_response_due = self.has_been_called && client_calls.awaits(peer_id);
        let signatures = self.remoting.signatures.as_deref().filter(|_| !is_response_due);
        let Some(Arrival { request, refusal }) = self.inbox.next(signatures).map_err(io::Error::other)? else {
            return Ok(false);
        };
        self.input.note();
        if request.is_response() {
            client_calls.answer(peer_id, &request, refusal);
            return Ok(true);
        }
        let to = request.return_address();
        let context = Context {
            remoting: &self.remoting,
            session: &self.session,
            waiting_count: self.waiting.len(),
        };
        let answer = match refusal {
            Some(refusal) => Err(self.session.refusal.clone().map_or(refusal, Refusal::from)),
            None => requests::answer(&context, &request),
        };
        let outcome = match answer {
            Ok(Answer::Now(frame)) => Ok(frame),
            Ok(Answer::Later(outcome)) => {
                let reply = outcome.map(move |outcome| Reply::One { to, outcome });
                self.waiting.push(Box::pin(reply));
                return Ok(true);
            }
            Err(refusal) => Err(refusal),
        };
        Reply::One { to, outcome }.queue(&self.remoting, &mut self.outbox);
        Ok(true)
    }

    fn queue_notice(&mut self, notice: EncodedNotice) {
        if notice.opaque.is_none() {
            self.outbox.push(notice.frame, None);
            return;
        }
        self.has_been_called = true;
        let bytes = notice.frame.to_request(notice.opaque);
        self.outbox.push_heads(bytes.len(), |out| out.extend(&bytes));
    }

    /// Queues `first` and the other replies that are ready, so that they go out in one write.
    fn queue_ready_replies(&mut self, first: Reply) {
        first.queue(&self.remoting, &mut self.outbox);
        while self.outbox.has_room()
            && let Some(Some(reply)) = self.waiting.next().now_or_never()
        {
            reply.queue(&self.remoting, &mut self.outbox);
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let has_written = self.outbox.flush(&mut self.socket)?;
        if has_written || self.outbox.is_empty() {
            self.output.note();
        }
        Ok(())
    }

    async fn close(&mut self) -> io::Result<()> {
        self.socket.0.shutdown().await?;
        if let Ok(Err(error)) = timeout(LINGER_TIME, copy(&mut self.socket.0, &mut sink())).await {
            return Err(error);
        }
        Ok(())
    }

    /// Fails if the client has stalled, or has been idle for too long.
    fn check_progress(&mut self) -> io::Result<()> {
        let settings = &self.remoting.settings;
        if self.output.quiet_time() > settings.stall_timeout {
            return Err(io::Error::other("it does not read its replies (stalledClientTimeout)"));
        }
        if self.outbox.has_room() && self.inbox.unfinished_frame_age() > settings.stall_timeout {
            return Err(io::Error::other(
                "it has stopped in the middle of a request (stalledClientTimeout)",
            ));
        }
        if self.input.quiet_time() > settings.idle_timeout {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(())
    }
}
