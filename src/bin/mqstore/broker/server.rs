//! The broker's life: listening, serving, and stopping without loss.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::budget::Budget;
use super::{Broker, Setup, cluster, connection, held, metrics};

/// How long clients get to take their last replies.
const DRAIN_TIME: Duration = Duration::from_secs(6);
const TIDY_PERIOD: Duration = Duration::from_secs(5);
const ACCEPT_RETRY_PERIOD: Duration = Duration::from_millis(100);
const MOST_SCRAPES: usize = 16;

pub struct Listeners {
    pub main: TcpListener,
    /// It serves the same requests, at the port where clients expect a NameServer.
    pub routes: Option<TcpListener>,
    /// So does this, two ports below the main one, where Apache's replicas ask for their master's topics.
    pub vip: Option<TcpListener>,
    pub metrics: Option<TcpListener>,
}

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

/// SIGTERM and SIGINT. A process that is PID 1 gets neither unless it asks for them.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

pub struct Server {
    broker: Arc<Broker>,
    deliveries: held::Deliveries,
}

impl Server {
    pub fn start(setup: Setup) -> Result<Self> {
        let broker = Arc::new(Broker::new(setup)?);
        cluster::assume_fixed_role(&broker)?;
        Ok(Self {
            deliveries: held::start(&broker)?,
            broker,
        })
    }

    /// Where a master listens for replicas.
    pub fn ha_address(&self) -> Option<SocketAddr> {
        self.broker
            .cluster
            .ha_address()
            .filter(|_| self.broker.cluster.require_role().map_or(true, |id| id == 0))
    }

    /// Serves until a signal comes, and then until the requests under way are answered. The caller closes the store.
    /// Returns whether the broker was a master to the end.
    pub async fn run(self, listeners: Listeners, mut signals: StopSignals) -> bool {
        let (Self { broker, deliveries }, mut tasks) = (self, JoinSet::new());
        for listener in [listeners.main]
            .into_iter()
            .chain(listeners.routes)
            .chain(listeners.vip)
        {
            tasks.spawn(accept(
                broker.clone(),
                listener,
                broker.connections.clone(),
                connection::serve,
            ));
        }
        if let Some(listener) = listeners.metrics {
            tasks.spawn(accept(
                broker.clone(),
                listener,
                Budget::new(MOST_SCRAPES),
                metrics::serve,
            ));
        }
        cluster::start(&broker, &mut tasks);
        while timeout(TIDY_PERIOD, signals.next()).await.is_err() {
            broker.clients.tidy();
            broker.locks.tidy();
            _ = (broker.counts.received.rate(), broker.counts.delivered.rate());
        }
        broker.stop();
        tokio::select! {
            _ = timeout(DRAIN_TIME, async { while tasks.join_next().await.is_some() {} }) => {}
            () = signals.next() => {}
        }
        tasks.shutdown().await;
        deliveries.finish();
        broker.cluster.is_master()
    }
}

async fn accept<F>(
    broker: Arc<Broker>,
    listener: TcpListener,
    room: Budget,
    serve: fn(Arc<Broker>, TcpStream, SocketAddr) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            () = broker.stopped() => break,
        };
        match (accepted, room.charge(1)) {
            (Ok((socket, address)), Some(charge)) => {
                let served = serve(broker.clone(), socket, address);
                connections.spawn(async move { (served.await, charge).0 });
            }
            (Ok((_, address)), None) => {
                broker.counts.dropped_connections.fetch_add(1, Relaxed);
                broker.warn(format_args!(
                    "refused {address}: {} connections are open (maxConnections)",
                    room.used()
                ));
            }
            (Err(error), _) => {
                broker.warn(format_args!("cannot accept a connection: {error}"));
                sleep(ACCEPT_RETRY_PERIOD).await;
            }
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}
