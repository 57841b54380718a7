//! `mqstore/holds` and its rows in memory.

use std::path::PathBuf;

use parking_lot::Mutex;

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::holds::{Hold, HoldRows, MAGIC};
use crate::format::sealed::{self, Unreadable};
use crate::layout::Layout;

const MAX_FILE_LEN: u64 = 1 << 30;

pub(crate) struct HoldsFile {
    disk: Disk,
    path: PathBuf,
    /// Locked during a save.
    state: Mutex<State>,
}

struct State {
    /// `None` if the file is damaged. Nobody then knows what is held, so retention deletes nothing.
    rows: Option<HoldRows>,
    /// The rows that are on disk.
    saved: HoldRows,
    is_closed: bool,
}

impl HoldsFile {
    pub fn load(disk: &Disk, layout: &Layout) -> Result<Self> {
        let path = layout.holds();
        let rows = if disk.exists(&path)? {
            match sealed::open(MAGIC, &disk.read_prefix(&path, MAX_FILE_LEN)?) {
                Ok(content) => HoldRows::decode(content),
                Err(Unreadable::Newer) => return Err(Error::newer_format(path)),
                Err(Unreadable::Damaged) => None,
            }
        } else {
            Some(HoldRows::default())
        };
        let state = State {
            saved: rows.clone().unwrap_or_default(),
            rows,
            is_closed: false,
        };
        Ok(Self {
            disk: disk.clone(),
            path,
            state: Mutex::new(state),
        })
    }

    /// Fails with `BadMetadata` if the file is damaged.
    pub fn read<T>(&self, read: impl FnOnce(&HoldRows) -> T) -> Result<T> {
        self.state.lock().rows.as_ref().map(read).ok_or_else(|| self.damaged())
    }

    /// Changes the rows, and saves them. If the save fails, the change stays in memory for the next one: a full disk
    /// must not keep a hold from being released.
    pub fn change<T>(&self, change: impl FnOnce(&mut HoldRows) -> T) -> Result<T> {
        let state = &mut *self.state.lock();
        if state.is_closed {
            return Err(Error::Closed);
        }
        let rows = state.rows.as_mut().ok_or_else(|| self.damaged())?;
        let outcome = change(rows);
        if *rows != state.saved {
            self.disk.replace(&self.path, &sealed::seal(MAGIC, &rows.encode()))?;
            state.saved = rows.clone();
        }
        Ok(outcome)
    }

    /// Like [`Self::change`], for the store's own changes, which neither a full disk nor a damaged file may fail.
    pub fn change_if_possible(&self, change: impl FnOnce(&mut HoldRows)) -> Result<()> {
        match self.change(change) {
            Err(Error::DiskFull { .. } | Error::BadMetadata { .. }) => Ok(()),
            result => result,
        }
    }

    /// Saves what has changed only in memory, if the disk has room.
    pub fn save_if_possible(&self) -> Result<()> {
        self.change_if_possible(|_| ())
    }

    /// Lowers, in memory, the holds that lie beyond `log_end`, and gives each hook the position that `fit` makes of its
    /// own. Where the log has lost its tail, new records get those offsets.
    pub fn fit_to_log(&self, log_end: u64, fit: impl Fn(u64) -> Result<u64>) -> Result<()> {
        let Some(rows) = &mut self.state.lock().rows else {
            return Ok(());
        };
        for hold in rows.holds.values_mut() {
            if let Hold::From(log_offset) = hold {
                *log_offset = log_end.min(*log_offset);
            }
        }
        for position in rows.hooks.values_mut() {
            *position = fit(*position)?;
        }
        Ok(())
    }

    /// Durably lowers the holds and the hooks' positions to `log_offset`, at which the log is about to be truncated.
    pub fn lower_to(&self, log_offset: u64) -> Result<()> {
        self.fit_to_log(log_offset, |position| Ok(position.min(log_offset)))?;
        match self.change(|_| ()) {
            Err(Error::BadMetadata { .. }) => Ok(()),
            result => result,
        }
    }

    /// Makes the rows of the store at `dest` the same as these.
    pub fn copy_to(&self, dest: &Layout) -> Result<()> {
        let content = self.read(HoldRows::encode)?;
        if content.is_empty() && !self.disk.exists(&dest.holds())? {
            return Ok(());
        }
        self.disk.replace(&dest.holds(), &sealed::seal(MAGIC, &content))
    }

    /// Waits for a save that is under way, and refuses further changes. The store's lock may then be released.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
    }

    fn damaged(&self) -> Error {
        Error::BadMetadata {
            path: self.path.clone(),
            reason: "both of its copies are damaged, and without it the holds and the retention must be set again"
                .to_owned(),
        }
    }
}
