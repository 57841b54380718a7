//! A replica's copies of what is not in its master's log.
//!
//! A replica always copies `delayOffset.json` and the consume modes. Behind Apache's broker, or an mqstore that logs no metadata, it also
//! copies the topics, groups and offsets. Where the log has those, a copy could be older than the log, so none is made.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use tokio::time::sleep;

use super::failure_log::FailureLog;
use super::role::{Cluster, Standing};
use super::{Links, REQUEST_TIMEOUT};
use crate::MetadataFile;
use crate::broker::core::scheduled::with_timer_checkpoint;
use crate::broker::remoting::LOGS_METADATA;
use crate::broker::remoting::client::Client;
use crate::broker::remoting::wire::Frame;
use crate::broker::remoting::wire::codes::{request, response};

/// A round fails if this replica's log is behind the master's and does not grow for this long.
const CATCH_UP_STEP: Duration = Duration::from_millis(200);

/// The copying from one master, which lasts as long as the broker's standing stays the same.
struct MetadataSync<'a> {
    cluster: &'a Arc<Cluster>,
    links: &'a Links,
    standing: &'a Standing,
    master: Client,
    /// Whether the master's last status showed that its log lacks the topics, groups and offsets.
    needs_tables: bool,
    /// The files as they were last imported.
    imported: HashMap<MetadataFile, Vec<u8>>,
    /// The store's `metadata_version` after the last import of topics and groups.
    metadata_version: u64,
}

/// What one round has fetched from the master.
struct Fetched {
    tables: Option<Tables>,
    delay_offsets: Vec<u8>,
    /// The master's status from after the files were fetched.
    status: MasterStatus,
}

struct Tables {
    topics: Vec<u8>,
    groups: Vec<u8>,
    consumer_offsets: Vec<u8>,
}

struct MasterStatus {
    logs_metadata: bool,
    log_start: u64,
    log_end: u64,
}

/// Copies from the master whenever this broker is a replica that knows its master.
pub async fn run(cluster: Arc<Cluster>, links: Links) {
    let mut standings = cluster.watch_standing();
    loop {
        let standing = standings.borrow_and_update().clone();
        tokio::select! {
            () = keep_copying(&cluster, &links, &standing) => {}
            _ = standings.changed() => {}
        }
    }
}

/// Never resolves.
async fn keep_copying(cluster: &Arc<Cluster>, links: &Links, standing: &Standing) {
    let Some(master_address) = &standing.master else {
        return std::future::pending().await;
    };
    let mut sync = MetadataSync {
        cluster,
        links,
        standing,
        master: cluster.client(master_address, REQUEST_TIMEOUT),
        needs_tables: false,
        imported: HashMap::new(),
        metadata_version: 0,
    };
    let mut failures = FailureLog::new("copying the master's topics and offsets");
    loop {
        failures.note(sync.copy_once().await);
        sleep(cluster.settings.copy_period).await;
    }
}

impl MetadataSync<'_> {
    async fn copy_once(&mut self) -> Result<()> {
        let fetched = self.fetch().await?;
        // Changes that an earlier master logged, or a truncation, may have overwritten the copies.
        if self.metadata_version != self.cluster.store.metadata_version() {
            self.imported.retain(|file, _| *file == MetadataFile::DelayOffsets);
        }
        if let Some(tables) = &fetched.tables {
            self.import_if_changed(MetadataFile::Topics, &tables.topics).await?;
            self.import_if_changed(MetadataFile::Groups, &tables.groups).await?;
        }
        self.metadata_version = self.cluster.store.metadata_version();

        self.catch_up_with(&fetched.status).await?;
        if let Some(tables) = &fetched.tables {
            self.import_if_changed(MetadataFile::ConsumerOffsets, &tables.consumer_offsets)
                .await?;
        }
        self.import_if_changed(MetadataFile::DelayOffsets, &fetched.delay_offsets)
            .await?;
        self.copy_request_modes().await
    }

    /// A master that has no such table refuses the request.
    async fn copy_request_modes(&mut self) -> Result<()> {
        let question = self.signed_request(request::GET_ALL_MESSAGE_REQUEST_MODE);
        let reply = self.master.ask(&question).await?;
        if reply.code != response::SUCCESS {
            return Ok(());
        }
        let table = reply.json()?;
        let modes = self.links.request_modes.clone();
        Ok(self.links.lanes.metadata.run(move || modes.import(table)).await?)
    }

    /// The status must be newer than the files, so the fetch starts again if the status shows that it took the wrong ones.
    async fn fetch(&mut self) -> Result<Fetched> {
        loop {
            let tables = self.fetch_tables_if_needed().await?;
            let delay_offsets = self.fetch_delay_offsets().await?;
            let status = self.fetch_status().await?;
            self.needs_tables = !status.logs_metadata;
            if tables.is_some() == self.needs_tables {
                return Ok(Fetched {
                    tables,
                    delay_offsets,
                    status,
                });
            }
        }
    }

    async fn fetch_tables_if_needed(&mut self) -> Result<Option<Tables>> {
        if !self.needs_tables {
            return Ok(None);
        }
        Ok(Some(Tables {
            topics: self.fetch_file(request::GET_ALL_TOPIC_CONFIG).await?,
            groups: self.fetch_file(request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG).await?,
            consumer_offsets: self.fetch_file(request::GET_ALL_CONSUMER_OFFSET).await?,
        }))
    }

    /// The master's `delayOffset.json`, with its timers' checkpoint if it has one.
    async fn fetch_delay_offsets(&mut self) -> Result<Vec<u8>> {
        let delay_offsets = self.fetch_file(request::GET_ALL_DELAY_OFFSET).await?;
        let question = self.signed_request(request::GET_TIMER_CHECK_POINT);
        let reply = self.master.ask(&question).await?;
        let timer_checkpoint = (reply.code == response::SUCCESS).then_some(&*reply.body);
        Ok(with_timer_checkpoint(delay_offsets, timer_checkpoint))
    }

    async fn fetch_file(&mut self, code: i32) -> Result<Vec<u8>> {
        let question = self.signed_request(code);
        let reply = self.master.ask_ok(&question).await?;
        Ok(reply.body.into_owned())
    }

    async fn fetch_status(&mut self) -> Result<MasterStatus> {
        let question = self.signed_request(request::GET_BROKER_RUNTIME_INFO);
        let status: Value = self.master.ask_ok(&question).await?.json()?;
        let table = &status["table"];
        let offset = |name: &str| table[name].as_str().and_then(|text| text.parse().ok()).unwrap_or(0);
        Ok(MasterStatus {
            logs_metadata: table[LOGS_METADATA] == "true",
            log_start: offset("commitLogMinOffset"),
            log_end: offset("commitLogMaxOffset"),
        })
    }

    fn signed_request(&self, code: i32) -> Frame {
        self.links.signed(Frame::new(code))
    }

    async fn import_if_changed(&mut self, file: MetadataFile, content: &[u8]) -> Result<()> {
        if self.imported.get(&file).is_some_and(|imported| imported == content) {
            return Ok(());
        }
        let cluster = self.cluster.clone();
        let standing = self.standing.clone();
        let content = content.to_vec();
        let import = move || -> Result<Vec<u8>> {
            // If this broker has become the master meanwhile, the copy must not overwrite its own tables.
            cluster.if_standing_is(&standing, || cluster.store.import_metadata(file, &content))?;
            Ok(content)
        };
        let imported = self.links.lanes.metadata.run(import).await?;
        self.imported.insert(file, imported);
        Ok(())
    }

    /// Waits until this replica has the master's log as of `status`. The fetched offsets may count any of it as done.
    async fn catch_up_with(&self, status: &MasterStatus) -> Result<()> {
        let store = &self.cluster.store;
        let start = status.log_start;
        let mut written = store.status().written;
        while written < status.log_end {
            let written_before = written;
            sleep(CATCH_UP_STEP).await;
            written = store.status().written;
            if written != written_before {
                continue;
            }
            if written < start {
                bail!("there is a gap: our log ends at offset {written}, and its own starts at {start}");
            }
            bail!("our log stays behind the master's");
        }
        Ok(())
    }
}
