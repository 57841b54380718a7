//! The part of [`Store`] that deals with named holds on retention.

use super::Store;
use super::engine::Engine;
use crate::error::{Error, Result};
use crate::format::holds::{Hold, check_name};
use crate::format::topic;
use crate::retention::HoldStatus;

impl Store {
    /// Durably sets or moves the hold called `name`. Retention then leaves what it holds, whatever the messages' age and
    /// however full the disk is, also when a tool cleans the store. A purge or a deletion still removes messages.
    ///
    /// Once this returns, nothing that is held and is above [`Status::log_start`](crate::Status::log_start) expires, so
    /// it waits for a cleaning that is under way. A hold belongs to this store, and does not reach its replicas.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::small())?;
    /// use mqstore::{Hold, Message};
    ///
    /// let receipt = store.put(&Message::new("orders", "paid"))?;
    /// store.set_hold("export", Hold::From(receipt.log_offset))?;
    /// store.set_hold("billing", Hold::Group("billing".into()))?;
    /// assert_eq!(store.holds()?.len(), 2);
    /// assert!(store.release_hold("export")?);
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidRequest`] for a bad name or group, or an offset beyond the log's end; [`Error::BadMetadata`];
    /// [`Error::ReadOnly`]; or [`Error::Closed`]. After [`Error::DiskFull`] or an I/O error the change counts while the
    /// store is open, and is saved as soon as it can be.
    pub fn set_hold(&self, name: &str, hold: Hold) -> Result<()> {
        self.with(|engine| {
            let writers = engine.writers()?;
            check_name(name).map_err(Error::invalid_request)?;
            check_hold(engine, &hold)?;
            let file = engine.state().holds().file();
            let before = file.change(|rows| rows.holds.insert(name.to_owned(), hold.clone()));
            let holds_no_more = matches!((&before, hold), (Ok(Some(Hold::From(old))), Hold::From(new)) if new >= *old);
            if !holds_no_more {
                writers.cleaner.await_idle();
            }
            before.map(drop)
        })
    }

    /// Durably removes the hold called `name`, and returns whether there was one.
    ///
    /// # Errors
    /// As for [`Store::set_hold`], so a full disk does not keep a hold in force.
    pub fn release_hold(&self, name: &str) -> Result<bool> {
        self.with(|engine| {
            engine.check_writable()?;
            let file = engine.state().holds().file();
            file.change(|rows| rows.holds.remove(name).is_some())
        })
    }

    /// Every named hold, sorted by name.
    ///
    /// # Errors
    /// [`Error::BadMetadata`], [`Error::Closed`], or an I/O error.
    pub fn holds(&self) -> Result<Vec<HoldStatus>> {
        self.with(|engine| {
            engine.reader().catch_up()?;
            engine.retention().claims().statuses()
        })
    }
}

fn check_hold(engine: &Engine, hold: &Hold) -> Result<()> {
    let log_end = engine.state().log().positions().written().get();
    match hold {
        Hold::Group(group) => topic::check_group(group),
        Hold::From(log_offset) if *log_offset <= log_end => Ok(()),
        Hold::From(log_offset) => Err(Error::invalid_request(format!(
            "log offset {log_offset} lies beyond the log, which ends at {log_end}"
        ))),
    }
}
