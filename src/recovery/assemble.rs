//! Putting a store's parts together as a plan has them. This writes nothing.

use std::sync::Arc;

use super::StoreState;
use super::plan::{Intent, Plan};
use super::report::RecoveryReport;
use crate::ack_policy::AckPolicy;
use crate::backlog::Backlog;
use crate::commit_log::CommitLog;
use crate::compacted::Compacted;
use crate::compacted_topics::CompactedTopics;
use crate::config::Config;
use crate::consume_queue::Queues;
use crate::dispatch::{Builder, Replay};
use crate::error::Result;
use crate::format::checkpoint::{Checkpoint, RecordId};
use crate::holds::LogHolds;
use crate::index::{Index, IndexHandle};
use crate::layout::Layout;
use crate::metadata::Metadata;
use crate::positions::StartPositions;
use crate::queue_view::QueueView;

/// Another writer's unsynced pages fit in memory, so no more than this is written again after its crash.
const MAX_FOREIGN_REWRITE: u64 = 4 << 30;

/// A recovered store whose threads have yet to be started.
pub(crate) struct Opened {
    pub state: StoreState,
    pub builder: Builder,
    pub report: RecoveryReport,
    /// For a read-only store: what its index lacks.
    pub index_replay: Option<Replay>,
    pub index_enabled: bool,
    /// The queues were known to cover the log up to here.
    pub queue_mark: u64,
    /// What is wrong with the queues' files, if they cannot be used.
    pub queue_rebuild_reason: Option<String>,
    /// As the open found them.
    pub log_start: u64,
    pub token: [u8; 4],
    pub last_record: Option<RecordId>,
}

pub(super) fn assemble(
    config: &Config,
    layout: &Layout,
    plan: Plan,
    policy: AckPolicy,
    intent: Intent,
) -> Result<(Opened, Checkpoint, bool)> {
    let Plan {
        files,
        queue_files,
        start,
        rows,
        table_is_current,
        index,
        checked_from,
        last_store_time,
        mut report,
        queue_rebuild_reason,
        removals,
        ..
    } = plan;
    let (compacted, read_only) = (
        Compacted::new(&config.disk, layout.compacted_dir()),
        intent.is_read_only(),
    );
    report.damage.extend(compacted.load()?);
    if let Some(damage) = report.damage.first().filter(|_| !read_only) {
        return Err(damage.clone().into());
    }
    removals.lower_to(report.log_end);
    let metadata = Metadata::load(&config.disk, layout, &mut report.notes);
    let end = report.log_end;
    let index_from = if index.is_ok() { start.index.mark } else { u64::MAX };
    let mut replay = Replay {
        queues_from: start.queue_mark,
        index_from,
        unchecked_to: checked_from,
        tolerate_damage: read_only,
    };
    if read_only && !report.damage.is_empty() {
        replay.unchecked_to = end;
    }
    let index_replay = read_only.then_some(Replay {
        queues_from: u64::MAX,
        ..replay
    });
    if read_only {
        replay.index_from = u64::MAX;
    }
    let flushed = match intent {
        Intent::Backup => end,
        _ if report.adopted => start.log_mark.max(end.saturating_sub(MAX_FOREIGN_REWRITE)),
        _ => start.log_mark,
    };
    let positions = StartPositions {
        log_end: end,
        flushed,
        dispatched: replay.queues_from.min(replay.index_from),
    };
    let log = Arc::new(CommitLog::new(
        config,
        files.clone(),
        policy,
        positions,
        last_store_time,
    )?);
    let queues = Arc::new(Queues::new(queue_files, &rows, start.untrimmed));
    let index = match index {
        Ok((dir, kept)) => IndexHandle::Open(Arc::new(Index::new(dir, kept, start.index.mark))),
        Err(error) => IndexHandle::Unavailable(error),
    };
    let compacted = Arc::new(compacted);
    let removals = Arc::new(removals);
    let metadata = Arc::new(metadata);
    let state = StoreState {
        config: Arc::new(config.clone()),
        queue_view: Arc::new(QueueView::new(
            files.clone(),
            queues.clone(),
            compacted.clone(),
            removals.clone(),
            start.log_start,
        )),
        compacted_topics: Arc::new(CompactedTopics::new(
            metadata.clone(),
            compacted.clone(),
            removals.clone(),
            files,
        )),
        backlog: Arc::new(Backlog::new(
            queues.clone(),
            index.clone(),
            config.max_backlog_size,
            log.health(),
        )),
        holds: Arc::new(LogHolds::new(
            config.keep_from,
            start.hook_mark,
            !config.hooks.0.is_empty(),
        )),
        log,
        queues,
        index,
        compacted,
        removals,
        metadata,
    };
    let builder = state.builder(replay);
    let Checkpoint {
        index_enabled,
        queue_mark,
        log_start,
        token,
        last_record,
        ..
    } = start;
    Ok((
        Opened {
            builder,
            state,
            report,
            index_replay,
            index_enabled,
            queue_mark,
            queue_rebuild_reason,
            log_start,
            token,
            last_record,
        },
        start,
        table_is_current,
    ))
}
