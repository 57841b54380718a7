//! Copying each kind of file from a store that may be changing. `None` says that it changed too soon.

use std::ops::Range;
use std::sync::Arc;

use crate::commit_log::{Check, Cursor, Step};
use crate::compacted::{Compacted, CompactedQueue, OpenSegment};
use crate::disk::{Access, Disk, File};
use crate::error::{Damage, Error, Result};
use crate::format::record::{self, Flaw};
use crate::format::{offset_name, removals, sealed};
use crate::layout::Layout;
use crate::progress::ProgressReporter;
use crate::recovery::StoreState;

const WRITE_LEN: usize = 1 << 20;
const MAX_METADATA_BYTES: u64 = 1 << 30;
const MAX_HELD_SEGMENTS: usize = 128;

/// The compacted queues that go with the log, and those of their segments that are kept from vanishing.
pub(super) struct Held {
    queues: Vec<Arc<CompactedQueue>>,
    segments: Vec<Arc<OpenSegment>>,
}

/// Opens the files that the source would delete first, which keeps them readable.
pub(super) fn hold(source: &StoreState, log: &Range<u64>) -> Result<Option<Held>> {
    let files = source.log().files();
    for base in log
        .clone()
        .step_by(files.file_len() as usize)
        .take(source.config().log_files_cap() - 1)
    {
        if files.view(base, 0)?.is_none() && files.start() > base {
            return Ok(None);
        }
    }
    if let Some(damage) = source.compacted().load()?.pop() {
        return Err(damage.into());
    }
    let (queues, mut segments) = (source.compacted().all(), Vec::new());
    for (queue, segment) in queues
        .iter()
        .flat_map(|queue| queue.manifest.segments.iter().map(move |segment| (queue, segment)))
        .take(MAX_HELD_SEGMENTS)
    {
        segments.extend(source.compacted().open(queue, segment)?);
    }
    let end_of = |queue: &CompactedQueue| source.queues().end_of(&queue.topic, queue.queue_id);
    Ok(queues
        .iter()
        .all(|queue| queue.manifest.end <= end_of(queue))
        .then_some(Held { queues, segments }))
}

/// Copies the records in `range`, checking each. Returns their bytes.
pub(super) fn log(
    source: &StoreState,
    range: Range<u64>,
    to: &Layout,
    meter: &mut ProgressReporter<'_>,
) -> Result<Option<u64>> {
    let (files, disk) = (source.log().files(), &source.config().disk);
    let (mut buffer, mut copied) = (Vec::new(), 0);
    meter.begin("copying", range.clone());
    for base in (files.base_of(range.start)..=range.end).step_by(files.file_len() as usize) {
        let (path, file_end) = (to.log_dirs()[0].join(offset_name(base)), base + files.file_len());
        if disk.file_len(&path)? != Some(files.file_len()) {
            // Made aside, since neither a stray name nor a short file belongs among the log's.
            let made = to.mqstore_dir().join("next-log-file");
            disk.write_and_rename(&made, &path, |file| file.set_len(files.file_len()))?;
            disk.sync_parent(&path)?;
        }
        let (target, mut position) = (disk.open(&path, Access::Write)?, range.start.max(base));
        let (mut cursor, limit) = (Cursor::at(position), range.end.min(file_end));
        if position < limit {
            // What a power cut can still take from the source must not be in its backup.
            files
                .open_unmapped(base)?
                .iter()
                .try_for_each(|file| sync_if_allowed(file))?;
        }
        while position < limit {
            match cursor.next(files, limit, Check::Checksums)? {
                Step::Record(record) => buffer.extend(record.as_bytes()),
                Step::End if limit == file_end => {
                    buffer.extend(record::blank(file_end - position - buffer.len() as u64))
                }
                Step::End => {}
                Step::Invalid(_) if files.start() > base => return Ok(None),
                Step::Invalid(flaw) => return Err(files.damage(cursor.position(), flaw).into()),
            }
            if buffer.len() >= WRITE_LEN || cursor.position() >= limit {
                target.write(position - base, &buffer)?;
                target.start_writeback(position - base..position - base + buffer.len() as u64);
                (position, copied) = (cursor.position(), copied + buffer.len() as u64);
                buffer.clear();
                meter.reach(position);
            }
        }
        target.sync()?;
    }
    Ok(Some(copied))
}

/// Some read-only filesystems have no sync, and nothing that needs one.
fn sync_if_allowed(file: &File) -> Result<()> {
    use std::io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};
    file.sync().or_else(|error| {
        if error.is_io(InvalidInput) || error.is_io(ReadOnlyFilesystem) {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// Copies the segments that the copy lacks, and switches it to the source's manifests. Returns their bytes.
pub(super) fn compacted(source: &StoreState, held: &Held, to: &Layout) -> Result<Option<u64>> {
    let (disk, target) = (
        &source.config().disk,
        Compacted::new(&source.config().disk, to.compacted_dir()),
    );
    target.load()?;
    let mut copied = 0;
    for queue in &held.queues {
        let (dir, earlier) = (
            target.queue_dir(&queue.topic, queue.queue_id),
            target.get(&queue.topic, queue.queue_id),
        );
        if earlier
            .as_ref()
            .is_some_and(|earlier| earlier.manifest == queue.manifest)
        {
            continue;
        }
        disk.create_dir_durably(&dir)?;
        for segment in &queue.manifest.segments {
            if earlier
                .as_ref()
                .is_some_and(|earlier| earlier.manifest.segments.contains(segment))
            {
                continue;
            }
            let kept_open = held.segments.iter().find(|open| open.segment == *segment).cloned();
            let Some(open) =
                kept_open.map_or_else(|| source.compacted().open(queue, segment), |open| Ok(Some(open)))?
            else {
                source.compacted().reload(&queue.topic, queue.queue_id)?;
                let now = source.compacted().get(&queue.topic, queue.queue_id);
                let is_lost = now.is_some_and(|now| now.manifest.segments.contains(segment));
                return if is_lost {
                    Err(Damage::outside_log(queue.path(segment.id), 0, Flaw::Missing).into())
                } else {
                    Ok(None)
                };
            };
            for number in open.blocks_from(0) {
                let flaw = open
                    .read(number)?
                    .records()
                    .find_map(|(position, found)| Some(open.damage(position, found.err()?)));
                flaw.map_or(Ok(()), Err)?;
            }
            disk.replace_with(&dir.join(offset_name(segment.id)), |file| {
                open.file.copy_to(0..segment.file_len(), file, 0)
            })?;
            copied += segment.file_len();
        }
        target.commit(&queue.topic, queue.queue_id, &queue.manifest)?;
    }
    for gone in target.all().iter().filter(|copy| {
        !held
            .queues
            .iter()
            .any(|queue| (&queue.topic, queue.queue_id) == (&copy.topic, copy.queue_id))
    }) {
        target.remove(&gone.topic, gone.queue_id)?;
    }
    Ok(Some(copied))
}

pub(super) fn removals(source: &StoreState, to: &Layout) -> Result<()> {
    let all = source.removals().all();
    if all.is_empty() {
        return Ok(());
    }
    source
        .config()
        .disk
        .replace(&to.removals(), &sealed::seal(removals::MAGIC, &removals::encode(&all)))
}

/// The name and content of each file in `config/`. RocketMQ may be writing one, so the `.bak` files come too.
pub(super) fn read_metadata(disk: &Disk, from: &Layout) -> Result<Vec<(String, Vec<u8>)>> {
    let mut files = Vec::new();
    for name in disk
        .list(&from.config_dir())?
        .into_iter()
        .filter(|name| !name.ends_with(".tmp"))
    {
        let path = from.config_dir().join(&name);
        match disk.file_len(&path)? {
            Some(len) if len > MAX_METADATA_BYTES => {
                return Err(Error::BadMetadata {
                    path,
                    reason: format!("it has {len} bytes, over the limit of {MAX_METADATA_BYTES}"),
                });
            }
            Some(_) => files.push((name, disk.read_prefix(&path, MAX_METADATA_BYTES)?)),
            None => {}
        }
    }
    Ok(files)
}

pub(super) fn write_metadata(disk: &Disk, to: &Layout, files: &[(String, Vec<u8>)]) -> Result<()> {
    if !files.is_empty() {
        disk.create_dir_durably(&to.config_dir())?;
    }
    files
        .iter()
        .try_for_each(|(name, content)| disk.replace(&to.config_dir().join(name), content))
}
