//! A replica's copies of what is not in the log: topics, groups, offsets, and how far held messages are delivered.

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
use crate::broker::{Broker, held};

const CATCH_UP_STEP: Duration = Duration::from_millis(200);
const FILES: [(i32, MetadataFile); 4] = [
    (request::ALL_TOPICS, MetadataFile::Topics),
    (request::ALL_GROUPS, MetadataFile::Groups),
    (request::ALL_OFFSETS, MetadataFile::ConsumerOffsets),
    (request::ALL_DELAY_OFFSETS, MetadataFile::DelayOffsets),
];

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
    let (mut last, mut trouble) = (Default::default(), Trouble::default());
    loop {
        trouble.note(
            "copying the master's topics and offsets",
            copy(broker, standing, &mut client, &mut last).await,
        );
        sleep(broker.settings.cluster.copy_period).await;
    }
}

async fn copy(broker: &Arc<Broker>, standing: &Standing, client: &mut Client, last: &mut [Vec<u8>; 4]) -> Result<()> {
    let signed = |code| {
        broker
            .keys
            .iter()
            .fold(Frame::new(code), |frame, keys| keys.sign(frame))
    };
    let mut bodies = Vec::new();
    for (code, _) in FILES {
        bodies.push(client.ask_ok(&signed(code)).await?.body.into_owned());
    }
    let timers = client.ask(&signed(request::TIMER_CHECKPOINT)).await?;
    let timers = Some(&*timers.body).filter(|_| timers.code == response::OK);
    let status: Value = client.ask_ok(&signed(request::STATUS)).await?.json()?;
    for (((_, file), mut body), last) in FILES.into_iter().zip(bodies).zip(last) {
        match file {
            MetadataFile::ConsumerOffsets => catch_up(broker, &status["table"]).await?,
            MetadataFile::DelayOffsets => body = held::with_timer_checkpoint(body, timers),
            _ => {}
        }
        if body != *last {
            let standing = standing.clone();
            *last = blocking(broker, move |broker| {
                import(broker, &standing, file, &body).map(|()| body)
            })
            .await?;
        }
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
