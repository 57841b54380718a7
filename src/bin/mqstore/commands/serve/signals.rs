//! What the signals do to a running broker, and what systemd is told of it.

use std::io;

use mqstore::broker::Broker;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_blocking;

/// A process that is PID 1 gets no signal unless it asks for it.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Calls `reload` for each SIGHUP, until a signal or a failure stops the broker. It then waits for the broker's
    /// shutdown, or for a second signal.
    pub async fn serve_until_stopped(&mut self, broker: &Broker, mut reload: impl FnMut()) {
        tell_systemd(NotifyState::Ready);
        let running = broker.clone();
        let mut failure = spawn_blocking(move || running.wait());
        let cause = loop {
            tokio::select! {
                _ = self.hangup.recv() => reload(),
                _ = self.terminate.recv() => break "SIGTERM",
                _ = self.interrupt.recv() => break "SIGINT",
                _ = &mut failure => break "a failure",
            }
        };
        log::info!("stopping, after {cause}");
        tell_systemd(NotifyState::Stopping);
        let stopping = broker.clone();
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            _ = spawn_blocking(move || stopping.shutdown()) => {}
        }
    }
}

/// This does nothing unless systemd has started the broker.
fn tell_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        log::warn!("cannot notify systemd: {error}");
    }
}
