//! Reads and writes `mqstore.checkpoint`, RocketMQ's `checkpoint`, and the `abort` file.

use crate::disk::{Access, Disk};
use crate::error::{Error, Result};
use crate::format::checkpoint::{Checkpoint, CheckpointSlot, JAVA_LEN, JavaCheckpoint, SLOT_LEN};
use crate::layout::Layout;

/// The length of `mqstore.checkpoint`, which has two checkpoint slots.
const FILE_LEN: u64 = 2 * SLOT_LEN as u64;

/// Reads the newest intact checkpoint slot of `mqstore.checkpoint`, if there is one.
pub(crate) fn read(disk: &Disk, layout: &Layout) -> Result<Option<Checkpoint>> {
    let path = layout.checkpoint();
    let bytes = disk.read_prefix(&path, FILE_LEN)?;
    let mut intact = Vec::new();
    for slot in bytes.chunks(SLOT_LEN) {
        match Checkpoint::decode(slot) {
            CheckpointSlot::Valid(checkpoint) => intact.push(*checkpoint),
            CheckpointSlot::Newer => return Err(Error::newer_format(path)),
            CheckpointSlot::Invalid => {}
        }
    }
    Ok(intact.into_iter().max_by_key(|checkpoint| checkpoint.sequence))
}

/// Reads RocketMQ's `checkpoint`. A time that the file does not have is 0.
pub(crate) fn read_java(disk: &Disk, layout: &Layout) -> Result<JavaCheckpoint> {
    let bytes = disk.read_prefix(&layout.java_checkpoint(), JAVA_LEN as u64)?;
    Ok(JavaCheckpoint::decode(&bytes))
}

/// The writer of both checkpoint files.
pub(crate) struct CheckpointFiles {
    disk: Disk,
    layout: Layout,
    /// The times that this writer last wrote to RocketMQ's `checkpoint`.
    java_written: Option<JavaCheckpoint>,
}

impl CheckpointFiles {
    /// Creates both files if they are missing, and reserves their blocks, so that they can be written on a full disk.
    pub fn prepare(disk: &Disk, layout: &Layout) -> Result<Self> {
        let file = disk.open(&layout.checkpoint(), Access::Create)?;
        file.reserve(FILE_LEN)?;
        // After a kill or a failed sync, the newer checkpoint slot may be only in the page cache. It must be on disk
        // before the older one is overwritten, or a power cut could tear both.
        file.copy_to(0..FILE_LEN, &file, 0)?;
        file.sync()?;
        disk.open(&layout.java_checkpoint(), Access::Create)?
            .reserve(JAVA_LEN as u64)?;
        disk.sync_dir(layout.root())?;
        Ok(Self {
            disk: disk.clone(),
            layout: layout.clone(),
            java_written: None,
        })
    }

    /// Gives `checkpoint` the next sequence number and writes it durably over the older checkpoint slot.
    pub fn write(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        let file = self.disk.open(&self.layout.checkpoint(), Access::Write)?;
        checkpoint.sequence += 1;
        let position = (checkpoint.sequence % 2) * SLOT_LEN as u64;
        if let Err(error) = file.write(position, &checkpoint.encode()) {
            // A retry must write to the same checkpoint slot, so that the other one stays intact.
            checkpoint.sequence -= 1;
            return Err(error);
        }
        file.sync()
    }

    /// Writes RocketMQ's `checkpoint` durably, unless `times` are unchanged since the last write.
    pub fn write_java(&mut self, times: JavaCheckpoint) -> Result<()> {
        if self.java_written == Some(times) {
            return Ok(());
        }
        let file = self.disk.open(&self.layout.java_checkpoint(), Access::Write)?;
        file.write(0, &times.encode())?;
        file.sync()?;
        self.java_written = Some(times);
        Ok(())
    }
}

/// Creates `abort` if it is missing. When mqstore or RocketMQ finds the file at start-up, the last stop was not clean.
pub(crate) fn mark_running(disk: &Disk, layout: &Layout) -> Result<()> {
    let path = layout.abort();
    if !disk.exists(&path)? {
        disk.create_durably(&path)?;
    }
    Ok(())
}

/// Removes `abort`, to record a clean stop.
pub(crate) fn mark_stopped(disk: &Disk, layout: &Layout) -> Result<()> {
    disk.remove_durably(&layout.abort())
}
