//! One client's HTTP/2 connection. Its calls all run on the connection's task, so their replies share its writes.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tokio::time::interval;

use super::Grpc;
use super::calls::{self, Session};
use crate::broker::net::activity::{Activity, CHECKS_PER_TIMEOUT};
use crate::broker::net::opening::Opened;

/// A client's further calls wait on its side.
const MAX_OPEN_CALLS: u32 = 1024;
/// The socket takes a reply in pieces of this size, and other calls' replies between them.
const MAX_UNSENT_OF_CALL: usize = 64 << 10;

/// Hands the task of each call to the connection's.
#[derive(Clone)]
struct OnConnection(mpsc::UnboundedSender<BoxFuture<'static, ()>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for OnConnection {
    fn execute(&self, call: F) {
        _ = self.0.send(Box::pin(call));
    }
}

/// Serves a client until it leaves or misbehaves, or the broker stops.
pub async fn serve(grpc: Arc<Grpc>, opened: Opened) -> io::Result<()> {
    let session = Arc::new(Session::new(&grpc, &opened));
    let service = service_fn(|request| calls::answer(session.clone(), request).map(Ok::<_, Infallible>));
    let (executor, mut new_calls) = mpsc::unbounded_channel();
    let mut http = pin!(
        http2::Builder::new(OnConnection(executor))
            .max_concurrent_streams(MAX_OPEN_CALLS)
            .max_send_buf_size(MAX_UNSENT_OF_CALL)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(opened.stream), service)
    );
    let mut open_calls = FuturesUnordered::new();
    let mut stopped = pin!(grpc.supervisor.stopped().fuse());
    let mut watch = ProgressWatch::new();
    let mut progress_checks =
        interval(grpc.settings.stall_timeout.min(grpc.settings.idle_timeout) / CHECKS_PER_TIMEOUT);
    loop {
        // The socket comes last, so that it writes the replies of all calls that could get on.
        tokio::select! {
            biased;
            Some(call) = new_calls.recv() => {
                watch.input.note();
                open_calls.push(call);
            }
            Some(()) = open_calls.next() => {}
            ended = &mut http => return ended.map_err(cause_of_end),
            () = &mut stopped => http.as_mut().graceful_shutdown(),
            _ = progress_checks.tick() => watch.check(&session)?,
        }
    }
}

fn cause_of_end(error: hyper::Error) -> io::Error {
    let cause = std::error::Error::source(&error);
    match cause.and_then(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) if cause.kind() != io::ErrorKind::Other => cause.kind().into(),
        Some(_) | None => {
            let cause = cause.map_or(error.to_string(), ToString::to_string);
            io::Error::other(format!("it does not speak gRPC, which this port is for: {cause}"))
        }
    }
}

struct ProgressWatch {
    /// When the client last began a call.
    input: Activity,
    /// When the client last took some of its replies, or had none to take.
    output: Activity,
    written_count: u64,
}

impl ProgressWatch {
    fn new() -> Self {
        Self {
            input: Activity::new(),
            output: Activity::new(),
            written_count: 0,
        }
    }

    /// Fails if the client has stalled, or has been idle for too long.
    fn check(&mut self, session: &Session) -> io::Result<()> {
        let written_count = session.memory.written_count.load(Relaxed);
        if session.memory.replies.used() == 0 || written_count != self.written_count {
            self.output.note();
        }
        self.written_count = written_count;
        let settings = &session.grpc.settings;
        if self.output.quiet_time() > settings.stall_timeout {
            return Err(io::Error::other("it does not read its replies (stalledClientTimeout)"));
        }
        if self.input.quiet_time() > settings.idle_timeout {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(())
    }
}
