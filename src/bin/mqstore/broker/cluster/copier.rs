//! A replica's copies of what is not in its master's log.
//!
//! That is always how far held messages are delivered. Behind Apache's broker, or an mqstore that logs no metadata, it
//! is also the topics, groups and offsets. Where the log has those, a copy could be older than the log, so none is made.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use mqstore::MetadataFile;
use serde_json::Value;
use tokio::time::sleep;

use super::{PATIENCE, Standing, Trouble, blocking};
use crate::broker::client::Client;
use crate::broker::wire::Frame;
use crate::broker::wire::codes::{request, response};
use crate::broker::{Broker, held, names};

const CATCH_UP_STEP: Duration = Duration::from_millis(200);
const TABLES: [(i32, MetadataFile); 3] = [
    (request::ALL_TOPICS, MetadataFile::Topics),
    (request::ALL_GROUPS, MetadataFile::Groups),
    (request::ALL_OFFSETS, MetadataFile::ConsumerOffsets),
];

/// What the rounds so far have learnt of one master.
#[derive(Default)]
struct Copies {
    /// Whether the master's last status lacked the word that its log carries the tables.
    needs_tables: bool,
    /// The files as they were last imported.
    imported: HashMap<MetadataFile, Vec<u8>>,
    /// The store's `metadata_version` after the last import of topics and groups.
    metadata_version: u64,
}

pub async fn run(broker: Arc<Broker>) {
    let mut standings = broker.cluster.standing.subscribe();
    loop {
        let standing = standings.borrow_and_update().clone();
        tokio::select! {
            Some(()) = keep_copying(&broker, &standing) => {}
            _ = standings.changed() => {}
        }
    }
}

async fn keep_copying(broker: &Arc<Broker>, standing: &Standing) -> Option<()> {
    let mut client = Client::new(standing.master.as_deref()?, PATIENCE);
    let (mut copies, mut trouble) = (Copies::default(), Trouble::default());
    loop {
        trouble.note(
            "copying the master's topics and offsets",
            copy(broker, standing, &mut client, &mut copies).await,
        );
        sleep(broker.settings.cluster.copy_period).await;
    }
}

async fn copy(broker: &Arc<Broker>, standing: &Standing, client: &mut Client, copies: &mut Copies) -> Result<()> {
    let signed = |code| {
        broker
            .keys
            .iter()
            .fold(Frame::new(code), |frame, keys| keys.sign(frame))
    };
    // The status must be younger than the files, so a round that finds it has fetched too little starts again.
    let (tables, delays, status) = loop {
        let mut tables = Vec::new();
        for (code, file) in TABLES.into_iter().filter(|_| copies.needs_tables) {
            tables.push((file, client.ask_ok(&signed(code)).await?.body.into_owned()));
        }
        let delays = client
            .ask_ok(&signed(request::ALL_DELAY_OFFSETS))
            .await?
            .body
            .into_owned();
        let timers = client.ask(&signed(request::TIMER_CHECKPOINT)).await?;
        let timers = Some(&*timers.body).filter(|_| timers.code == response::OK);
        let status: Value = client.ask_ok(&signed(request::STATUS)).await?.json()?;
        let needs_tables = status["table"][names::LOGS_METADATA] != "true";
        if std::mem::replace(&mut copies.needs_tables, needs_tables) == needs_tables {
            break (tables, held::with_timer_checkpoint(delays, timers), status);
        }
    };
    // Changes that an earlier master logged, or a truncation, may have overwritten the copies.
    if copies.metadata_version != broker.store.metadata_version() {
        copies.imported.retain(|file, _| *file == MetadataFile::DelayOffsets);
    }
    let (offsets, settings): (Vec<_>, Vec<_>) = tables
        .into_iter()
        .partition(|(file, _)| *file == MetadataFile::ConsumerOffsets);
    for (file, body) in settings {
        import_if_changed(broker, standing, file, body, copies).await?;
    }
    copies.metadata_version = broker.store.metadata_version();
    catch_up(broker, &status["table"]).await?;
    for (file, body) in offsets {
        import_if_changed(broker, standing, file, body, copies).await?;
    }
    import_if_changed(broker, standing, MetadataFile::DelayOffsets, delays, copies).await
}

async fn import_if_changed(
    broker: &Arc<Broker>,
    standing: &Standing,
    file: MetadataFile,
    body: Vec<u8>,
    copies: &mut Copies,
) -> Result<()> {
    if copies.imported.get(&file) != Some(&body) {
        let standing = standing.clone();
        let imported = blocking(broker, move |broker| {
            import(broker, &standing, file, &body).map(|()| body)
        });
        copies.imported.insert(file, imported.await?);
    }
    Ok(())
}

/// Waits for the log that the master had after its offsets were fetched: they count as delivered what is in it.
async fn catch_up(broker: &Broker, masters: &Value) -> Result<()> {
    let offset = |name: &str| masters[name].as_str().and_then(|text| text.parse().ok()).unwrap_or(0);
    let (start, end) = (offset("commitLogMinOffset"), offset("commitLogMaxOffset"));
    let mut written = broker.store.status().written;
    while written < end {
        let before = written;
        sleep(CATCH_UP_STEP).await;
        written = broker.store.status().written;
        match written == before {
            true if written < start => {
                bail!("there is a gap: our log ends at offset {written}, and its own starts at {start}")
            }
            true => bail!("our log stays behind the master's"),
            false => {}
        }
    }
    Ok(())
}

fn import(broker: &Broker, standing: &Standing, file: MetadataFile, body: &[u8]) -> Result<()> {
    let _turn = broker.cluster.turn.lock();
    match file {
        // A master's own must not be overwritten by what was on its way.
        _ if broker.cluster.standing() != *standing => {}
        MetadataFile::Topics | MetadataFile::Groups => {
            broker.catalog.change(|store| store.import_metadata(file, body))?
        }
        _ => broker.store.import_metadata(file, body)?,
    }
    Ok(())
}
