//! The part of [`Store`] for looking at it as a whole.

use super::Store;
use crate::error::Result;
use crate::inspect::{self, Metrics, Overview};
use crate::read::{OwnedRecord, Scan};

impl Store {
    /// A snapshot of the store's counts, marks, latencies, memory and disk. It takes some
    /// milliseconds, so it suits a scrape and not a loop.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// store.put(&mqstore::Message::new("orders", "paid"))?;
    /// let metrics = store.metrics()?;
    /// println!("{} puts, p99 {} ns, {:?} behind the disk", metrics.puts, metrics.put_latency.quantile(0.99), metrics.flush_lag.time);
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// An I/O error in looking at the log's directories.
    pub fn metrics(&self) -> Result<Metrics> {
        self.with(|engine| inspect::collect_metrics(engine.state(), &self.0.report))
    }

    /// What is in the store, how old and how large it is, and how long the disk will last. It reads
    /// a bounded amount of the log, whatever its size.
    ///
    /// # Errors
    /// [`Error::Closed`](crate::Error::Closed), or an I/O error.
    pub fn overview(&self) -> Result<Overview> {
        self.with(|engine| {
            engine.reader().catch_up()?;
            inspect::collect_overview(engine.state(), &self.0.report)
        })
    }

    /// Walks the log from `log_offset`, which is a record's or one of the marks in [`Store::status`].
    /// It needs no queue and no index, and can follow a store that another process is writing.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// # store.put(&mqstore::Message::new("orders", "paid"))?;
    /// let mut scan = store.scan(store.status().log_start);
    /// while let Some(record) = scan.next_record()? {
    ///     println!("{} has {} bytes", record.topic(), record.body().len());
    /// }
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    pub fn scan(&self, log_offset: u64) -> Scan {
        Scan::new(self.0.engine.get().reader().clone(), log_offset)
    }

    /// The record that has the byte at `log_offset`, if one that can be read does.
    ///
    /// # Errors
    /// As for [`Store::get_at`].
    pub fn get_covering(&self, log_offset: u64) -> Result<Option<OwnedRecord>> {
        self.with(|engine| engine.reader().get_covering(log_offset))
    }
}
