//! A replica's copies of what is not in the log: topics, groups, offsets, and how far held messages are delivered.

use std::sync::Arc;

use anyhow::Result;
use mqstore::MetadataFile;
use tokio::time::sleep;

use super::{PATIENCE, Standing, Trouble, blocking};
use crate::broker::client::Client;
use crate::broker::wire::Frame;
use crate::broker::wire::codes::{request, response};
use crate::broker::{Broker, held};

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
        trouble.note("copying the master's topics and offsets", copy(broker, standing, &mut client, &mut last).await);
        sleep(broker.settings.cluster.copy_period).await;
    }
}

async fn copy(broker: &Arc<Broker>, standing: &Standing, client: &mut Client, last: &mut [Vec<u8>; 4]) -> Result<()> {
    let signed = |code| broker.keys.iter().fold(Frame::new(code), |frame, keys| keys.sign(frame));
    for ((code, file), last) in FILES.into_iter().zip(last) {
        let mut body = client.ask_ok(&signed(code)).await?.body.into_owned();
        if file == MetadataFile::DelayOffsets {
            let timers = client.ask(&signed(request::TIMER_CHECKPOINT)).await?;
            body = held::with_timer_checkpoint(body, Some(&*timers.body).filter(|_| timers.code == response::OK));
        }
        if body != *last {
            let standing = standing.clone();
            *last = blocking(broker, move |broker| import(broker, &standing, file, &body).map(|()| body)).await?;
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
