//! `/metrics`, for Prometheus.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use mqstore::{Histogram, Metrics, Role};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use tokio::net::TcpStream;

use super::Broker;

const LONGEST_SCRAPE: Duration = Duration::from_secs(30);
const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const BOUNDS: [f64; 12] = [
    1e-6,
    4e-6,
    16e-6,
    64e-6,
    250e-6,
    0.001,
    0.004,
    0.016,
    0.1,
    0.5,
    2.0,
    f64::MAX,
];

pub async fn serve(broker: Arc<Broker>, socket: TcpStream, _: SocketAddr) {
    let service = service_fn(|request| respond(broker.clone(), request));
    let served = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(16 << 10)
        .serve_connection(TokioIo::new(socket), service);
    tokio::select! {
        _ = tokio::time::timeout(LONGEST_SCRAPE, served) => {}
        () = broker.stopped() => {}
    }
}

async fn respond<B>(broker: Arc<Broker>, request: Request<B>) -> Result<Response<String>, Infallible> {
    let (status, kind, body) = match request.uri().path() {
        "/metrics" => {
            match tokio::task::spawn_blocking(move || scrape(&broker))
                .await
                .unwrap_or_else(|panic| Err(panic.into()))
            {
                Ok(text) => (StatusCode::OK, CONTENT_TYPE, text),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, "text/plain", format!("{error}\n")),
            }
        }
        _ => (
            StatusCode::NOT_FOUND,
            "text/plain",
            "the metrics are at /metrics\n".to_owned(),
        ),
    };
    Ok(Response::builder()
        .status(status)
        .header("content-type", kind)
        .body(body)
        .expect("the header is valid"))
}

fn scrape(broker: &Broker) -> anyhow::Result<String> {
    let (store, mut registry, mut text) = (broker.store.metrics()?, Registry::default(), String::new());
    let mut families = Families::default();
    families.add_store(&store, broker.store.status().trouble.is_some());
    families.add_broker(broker)?;
    families.add_role(broker, store.written);
    registry.register_collector(Box::new(families));
    text::encode(&mut text, &registry)?;
    Ok(text)
}

type Labels = Vec<(&'static str, String)>;
type Samples = Vec<(Labels, f64)>;

#[derive(Debug, Default)]
struct Families {
    numbers: Vec<(&'static str, &'static str, MetricType, Samples)>,
    latencies: Vec<(&'static str, &'static str, Histogram)>,
}

impl Families {
    fn plain(&mut self, kind: MetricType, values: &[(&'static str, &'static str, u64)]) {
        self.numbers.extend(
            values
                .iter()
                .map(|&(name, help, value)| (name, help, kind, vec![(Vec::new(), value as f64)])),
        );
    }

    fn by(
        &mut self,
        kind: MetricType,
        (name, help): (&'static str, &'static str),
        label: &'static str,
        values: &[(&str, f64)],
    ) {
        let labelled = values
            .iter()
            .map(|&(text, value)| (vec![(label, text.to_owned())], value));
        self.numbers.push((name, help, kind, labelled.collect()));
    }

    fn add_store(&mut self, store: &Metrics, has_trouble: bool) {
        self.plain(
            Counter,
            &[
                (
                    "log_written_bytes",
                    "The end of the log, which is all that was ever written to it",
                    store.written,
                ),
                (
                    "deleted_log_files",
                    "Log files that retention has deleted",
                    store.deleted_log_files,
                ),
                ("major_faults", "Page faults that waited for a disk", store.major_faults),
            ],
        );
        self.plain(
            Gauge,
            &[
                (
                    "trouble",
                    "1 while puts, retention or the saving of offsets fail",
                    has_trouble.into(),
                ),
                ("mapped_files", "Log files that are mapped", store.mapped_files),
                (
                    "mapped_resident_bytes",
                    "How much of those is in memory",
                    store.resident_bytes,
                ),
                (
                    "store_bytes",
                    "The room that the store takes on disk",
                    store.disk.total(),
                ),
                (
                    "disk_free_bytes",
                    "The room left on the log's disk",
                    store.disk.filesystem_free,
                ),
                (
                    "flush_lag_bytes",
                    "What is stored and not yet on disk",
                    store.flush_lag.bytes,
                ),
                (
                    "dispatch_lag_bytes",
                    "What is stored and not yet in its queue",
                    store.dispatch_lag.bytes,
                ),
            ],
        );
        let (failed, name) = (&store.failed_puts, ("failed_puts", "Puts that failed"));
        let causes = [
            ("invalid", failed.invalid),
            ("disk_full", failed.disk_full),
            ("busy", failed.busy),
            ("store_failed", failed.store_failed),
        ];
        self.by(
            Counter,
            name,
            "cause",
            &causes.map(|(cause, count)| (cause, count as f64)),
        );
        self.latencies = vec![
            ("put_seconds", "The time that a put takes", store.put_latency.clone()),
            (
                "get_seconds",
                "The time that a read of a queue takes",
                store.get_latency.clone(),
            ),
            (
                "sync_seconds",
                "The time that a sync of the log takes",
                store.sync_latency.clone(),
            ),
        ];
    }

    fn add_role(&mut self, broker: &Broker, log_end: u64) {
        let (replicas, is_following) = match broker.store.role() {
            Role::Master { replicas, .. } => (replicas, false),
            role => (Vec::new(), matches!(role, Role::Replica { is_following: true, .. })),
        };
        let lag = replicas
            .iter()
            .map(|replica| log_end.saturating_sub(replica.acknowledged))
            .max();
        self.plain(
            Gauge,
            &[
                (
                    "master",
                    "1 while this broker takes messages as the master",
                    broker.cluster.is_master().into(),
                ),
                ("following", "1 while it copies a master's log", is_following.into()),
                (
                    "in_sync_replicas",
                    "A master's replicas that are in sync",
                    replicas.iter().filter(|one| one.is_in_sync).count() as u64,
                ),
                (
                    "replica_lag_bytes",
                    "How far its slowest replica is behind",
                    lag.unwrap_or(0),
                ),
            ],
        );
    }

    fn add_broker(&mut self, broker: &Broker) -> mqstore::Result<()> {
        let (counts, held) = (&broker.counts, &broker.held);
        self.plain(
            Counter,
            &[
                ("received_messages", "Messages from producers", counts.received.total()),
                ("delivered_messages", "Messages to consumers", counts.delivered.total()),
                (
                    "dead_letters",
                    "Messages that have had all their retries",
                    counts.dead_letters.load(Relaxed),
                ),
                (
                    "dropped_connections",
                    "Connections refused or closed for a fault or a limit",
                    counts.dropped_connections.load(Relaxed),
                ),
            ],
        );
        self.plain(
            Gauge,
            &[
                ("connections", "Open connections", broker.connections.used() as u64),
                (
                    "held_pulls",
                    "Pulls that wait for a message",
                    broker.held_pulls.used() as u64,
                ),
                (
                    "in_flight_bytes",
                    "Large requests coming in, and replies going out",
                    broker.in_flight.used() as u64,
                ),
            ],
        );
        let refusals = [
            ("busy", &counts.busy),
            ("denied", &counts.denied),
            ("not_served", &counts.not_served),
        ];
        let refusals = refusals.map(|(reason, count)| (reason, count.load(Relaxed) as f64));
        self.by(
            Counter,
            ("refused_requests", "Requests that were refused"),
            "reason",
            &refusals,
        );
        let kinds = [
            ("delay", &held.pending_delays),
            ("timer", &held.pending_timers),
            ("transaction", &held.open_transactions),
        ];
        let kinds = kinds.map(|(kind, count)| (kind, count.load(Relaxed) as f64));
        self.by(Gauge, ("held_messages", "Messages that are held back"), "kind", &kinds);

        let mut lags: BTreeMap<Labels, f64> = BTreeMap::new();
        for offset in broker
            .store
            .consumer_offsets()?
            .into_iter()
            .filter(|found| !super::names::is_internal(&found.topic))
        {
            *lags
                .entry(vec![("group", offset.group), ("topic", offset.topic)])
                .or_default() += offset.lag as f64;
        }
        self.numbers.push((
            "consumer_lag_messages",
            "What a group has yet to consume",
            Gauge,
            lags.into_iter().collect(),
        ));
        Ok(())
    }
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, help, kind, samples) in &self.numbers {
            let name = format!("mqstore_{name}");
            let mut family = encoder.encode_descriptor(&name, help, None, *kind)?;
            for (labels, value) in samples {
                let mut sample = family.encode_family(labels)?;
                match kind {
                    Counter => sample.encode_counter::<NoLabelSet, _, f64>(value, None)?,
                    _ => sample.encode_gauge(value)?,
                }
            }
        }
        for (name, help, nanos) in &self.latencies {
            let mut buckets = BOUNDS.map(|bound| (bound, 0));
            for (highest, count) in nanos.buckets() {
                buckets[BOUNDS.partition_point(|bound| *bound < highest as f64 / 1e9)].1 += count;
            }
            let name = format!("mqstore_{name}");
            let mut family = encoder.encode_descriptor(&name, help, None, MetricType::Histogram)?;
            family.encode_histogram::<NoLabelSet>(nanos.sum() as f64 / 1e9, nanos.count(), &buckets, None)?;
        }
        Ok(())
    }
}
