//! The two checkpoint files, and the `abort` file.

use crate::disk::{Access, Disk};
use crate::error::{Error, Result};
use crate::format::checkpoint::{Checkpoint, JAVA_LEN, JavaCheckpoint, SLOT_LEN, Slot};
use crate::layout::Layout;

/// The newest intact slot of our checkpoint, if there is one.
pub(crate) fn read(disk: &Disk, layout: &Layout) -> Result<Option<Checkpoint>> {
    let path = layout.checkpoint();
    let mut intact = Vec::new();
    for slot in disk.read_start(&path, 2 * SLOT_LEN as u64)?.chunks(SLOT_LEN) {
        match Checkpoint::decode(slot) {
            Slot::Valid(checkpoint) => intact.push(*checkpoint),
            Slot::Newer => return Err(Error::of_later_release(path)),
            Slot::Invalid => {}
        }
    }
    Ok(intact.into_iter().max_by_key(|checkpoint| checkpoint.sequence))
}

pub(crate) fn read_java(disk: &Disk, layout: &Layout) -> Result<JavaCheckpoint> {
    Ok(JavaCheckpoint::decode(&disk.read_start(&layout.java_checkpoint(), JAVA_LEN as u64)?))
}

/// Both files, with their blocks reserved, so that they can be written on a full disk.
pub(crate) struct CheckpointFiles {
    disk: Disk,
    layout: Layout,
    java_written: Option<JavaCheckpoint>,
}

impl CheckpointFiles {
    pub fn prepare(disk: &Disk, layout: &Layout) -> Result<Self> {
        disk.open(&layout.checkpoint(), Access::Create)?.reserve(2 * SLOT_LEN as u64)?;
        disk.open(&layout.java_checkpoint(), Access::Create)?.reserve(JAVA_LEN as u64)?;
        disk.sync_dir(&layout.root)?;
        Ok(Self { disk: disk.clone(), layout: layout.clone(), java_written: None })
    }

    /// Gives `checkpoint` the next sequence number and writes it over the older slot.
    pub fn write(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        let file = self.disk.open(&self.layout.checkpoint(), Access::Write)?;
        checkpoint.sequence += 1;
        let written = file.write(checkpoint.sequence % 2 * SLOT_LEN as u64, &checkpoint.encode());
        // A retry must aim at the same slot, and spare the one that is intact.
        written.inspect_err(|_| checkpoint.sequence -= 1)?;
        file.sync()
    }

    pub fn write_java(&mut self, times: JavaCheckpoint) -> Result<()> {
        if self.java_written != Some(times) {
            let file = self.disk.open(&self.layout.java_checkpoint(), Access::Write)?;
            file.write(0, &times.encode())?;
            file.sync()?;
            self.java_written = Some(times);
        }
        Ok(())
    }
}

/// Creates `abort` if it is missing. Its presence tells either program that the last stop was not clean.
pub(crate) fn mark_running(disk: &Disk, layout: &Layout) -> Result<()> {
    if disk.exists(&layout.abort())? { Ok(()) } else { disk.create_durably(&layout.abort()) }
}

pub(crate) fn mark_stopped(disk: &Disk, layout: &Layout) -> Result<()> {
    disk.remove_durably(&layout.abort())
}
