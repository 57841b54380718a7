//! The public face of a store. It wires the components together, and has no algorithm of its own.

mod current;
mod engine;
mod holds;
mod hooks;
mod inspection;
mod keys;
mod lifecycle;
mod offsets;
mod roles;
mod room;
mod settings;
mod status;
mod threads;
mod topic_reader;
mod writes;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

pub use hooks::HookStatus;
pub use room::Room;
pub use status::{QueueStatus, Status};
pub use topic_reader::TopicReader;

use crate::append::{Appender, Settled, UnitKind};
use crate::background;
use crate::clock::Clock;
use crate::config::Config;
use crate::dispatch::Depth;
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;
use crate::layout::Layout;
use crate::message::{Message, MessageId, PutReceipt};
use crate::read::{Batch, GetOptions, Hits, OwnedRecord, QueryOptions, TimeBound};
use crate::recovery::{RecoveryReport, Shutdown, TornTail};
use current::CurrentEngine;
use engine::{Engine, Started};
use roles::ActiveRole;

/// An open message store. Clones share it, and it closes when the last is dropped.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    engine: Arc<CurrentEngine>,
    /// The role lock, which makes changes of role take turns.
    role_change: Mutex<()>,
    /// Hooks may ask for the role, so this is never locked during a wait for them.
    role: Mutex<ActiveRole>,
    is_closing: AtomicBool,
    report: RecoveryReport,
    clock: Clock,
}

impl Store {
    /// Opens the store in `dir`, creating it if there is none and recovering it if it must.
    ///
    /// # Errors
    /// [`Error::Locked`] while another writer has it, [`Error::Damaged`] if recovery meets damage
    /// in the log, [`Error::NotAStore`] if none was to be created, [`Error::Unsupported`],
    /// [`Error::InvalidSetting`], or an I/O error.
    pub fn open(dir: impl AsRef<Path>, config: Config) -> Result<Self> {
        let layout = Layout::checked(dir.as_ref(), &config)?;
        let started = Engine::open(&config, &layout)?;
        log_recovery(&layout, &started.report);
        Ok(Self::new(started))
    }

    /// Opens the store in `dir` as it is at this moment, changing no byte and taking no lock.
    ///
    /// This works on a read-only mount and while another process writes the store. A crashed store
    /// shows what recovery would keep, and damage is stepped over and listed in [`Store::recovery`].
    /// What the writer deletes later is gone here too, and a queue that it compacts later may grow by newer messages.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// # store.put(&mqstore::Message::new("orders", "paid"))?;
    /// # let dir = scratch.path();
    /// use mqstore::{Config, Store};
    ///
    /// for queue in Store::open_read_only(dir, Config::default())?.queues()? {
    ///     println!("{} {}: {:?}", queue.topic, queue.queue_id, queue.offsets);
    /// }
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::NotAStore`], [`Error::Unsupported`], [`Error::InvalidSetting`], or an I/O error.
    pub fn open_read_only(dir: impl AsRef<Path>, config: Config) -> Result<Self> {
        let layout = Layout::checked(dir.as_ref(), &config)?;
        Ok(Self::new(Engine::open_read_only(&config, &layout)?))
    }

    fn new(Started { engine, report }: Started) -> Self {
        let clock = engine.state().config().disk.clock().cloned().unwrap_or_default();
        let engine = Arc::new(CurrentEngine::new(engine));
        Self(Arc::new(Inner {
            engine,
            role_change: Mutex::new(()),
            role: Mutex::new(ActiveRole::None),
            is_closing: false.into(),
            report,
            clock,
        }))
    }

    /// What opening the store found and did.
    pub fn recovery(&self) -> &RecoveryReport {
        &self.0.report
    }

    /// The clock that [`Config::clock`] has set. Without one, this is a [`Clock::system`] that was made at the open.
    /// The store then reads the system's time directly, so moving that clock does not affect the store.
    #[doc(hidden)]
    pub fn clock(&self) -> Clock {
        self.0.clock.clone()
    }

    #[cfg(feature = "broker")]
    pub(crate) fn dir(&self) -> std::path::PathBuf {
        self.0.engine.get().state().layout().root().to_owned()
    }

    /// Appends a message, and waits for its acknowledgement, as the [`FlushMode`](crate::FlushMode) defines it.
    ///
    /// **If the wait for the disk or for replicas times out, the result is still `Ok`**, with
    /// [`PutStatus::Accepted`](crate::PutStatus::Accepted).
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// use mqstore::{Message, PutStatus};
    ///
    /// let receipt = store.put(&Message::new("orders", "paid").key("order-7"))?;
    /// assert_eq!((receipt.status, receipt.queue_offset), (PutStatus::Acknowledged, 0));
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// After [`Error::InvalidMessage`], [`Error::TooLarge`], [`Error::Codec`], [`Error::DiskFull`],
    /// [`Error::OutOfResources`], [`Error::NotMaster`],
    /// [`Error::TooFewInSync`], [`Error::QueueEndMismatch`], [`Error::TooManyDedupIds`], [`Error::ReadOnly`] and
    /// [`Error::Closed`], nothing was stored. After [`Error::Failed`],
    /// the message may be there when the store is reopened.
    #[inline]
    pub fn put(&self, message: &Message<'_>) -> Result<PutReceipt> {
        self.measured_put(|appender| appender.put(message))
    }

    /// Appends messages one after another in one log file, with one store time and one wait.
    /// They may be for any queues. A kill keeps all of a batch or none, but a power cut or a failover can keep a part,
    /// which [`Store::write`] rules out. Messages that are [duplicates](Message::dedup_id) are left out.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// use mqstore::Message;
    ///
    /// let receipts = store.put_batch(&[Message::new("orders", "created"), Message::new("orders", "paid")])?;
    /// assert_eq!(receipts[1].queue_offset, 1);
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Store::put`]. If one message is refused, none is stored.
    pub fn put_batch(&self, messages: &[Message<'_>]) -> Result<Vec<PutReceipt>> {
        let settled = self.measured_put(|appender| appender.put_unit(messages, UnitKind::Batch))?;
        Ok(settled.into_receipts().into_vec())
    }

    /// Like [`Store::put`], but never blocks. The message takes its turn during this call, so puts
    /// keep their call order however they are polled, and dropping the future does not undo one.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// use mqstore::Message;
    ///
    /// let first = store.put_async(&Message::new("orders", "created"));
    /// let second = store.put_async(&Message::new("orders", "paid"));
    /// # pollster::block_on(async {
    /// assert_eq!((second.await?.queue_offset, first.await?.queue_offset), (1, 0));
    /// # Ok::<(), mqstore::Error>(()) })?;
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Store::put`], and [`Error::Busy`] when too many puts are waiting for room.
    pub fn put_async(
        &self,
        message: &Message<'_>,
    ) -> impl Future<Output = Result<PutReceipt>> + Send + 'static + use<> {
        let settled = self.start_put(std::slice::from_ref(message), UnitKind::Batch);
        async move { Ok(settled.await?.into_receipts()[0]) }
    }

    /// Like [`Store::put_batch`], in the manner of [`Store::put_async`].
    ///
    /// # Errors
    /// As for [`Store::put_async`].
    pub fn put_batch_async(
        &self,
        messages: &[Message<'_>],
    ) -> impl Future<Output = Result<Vec<PutReceipt>>> + Send + 'static + use<> {
        let settled = self.start_put(messages, UnitKind::Batch);
        async move { Ok(settled.await?.into_receipts().into_vec()) }
    }

    fn start_put(
        &self,
        messages: &[Message<'_>],
        kind: UnitKind<'_>,
    ) -> impl Future<Output = Result<Settled>> + Send + 'static + use<> {
        let started = self.with(|engine| {
            let appender = engine.appender()?;
            let watch = appender.start_timing();
            let started = appender.start(messages, kind);
            appender.record_outcome(None, &started);
            Ok((appender.clone(), watch, started?))
        });
        async move {
            let (appender, watch, started) = started?;
            let settled = appender.finish(started).await;
            appender.record_outcome(watch, &settled);
            settled
        }
    }

    #[inline]
    fn measured_put<T>(&self, put: impl FnOnce(&Appender) -> Result<T>) -> Result<T> {
        self.with(|engine| {
            let appender = engine.appender()?;
            let watch = appender.start_timing();
            let result = put(appender);
            appender.record_outcome(watch, &result);
            result
        })
    }

    /// Reads a queue from the offset `from`, without copying. It sees every message that was
    /// acknowledged before the call. A queue that does not exist reads as empty.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// # for tag in ["eu", "us", "eu"] { store.put(&mqstore::Message::new("orders", "paid").tag(tag))?; }
    /// use mqstore::{GetOptions, GetStatus, TagFilter};
    ///
    /// let options = GetOptions::default().tags(TagFilter::parse("eu || asia"));
    /// let (mut from, mut count) = (0, 0);
    /// loop {
    ///     let batch = store.get("orders", 0, from, &options)?;
    ///     if batch.status() == GetStatus::NothingNew {
    ///         break;
    ///     }
    ///     count += batch.len();
    ///     from = batch.next_offset();
    /// }
    /// assert_eq!(count, 2);
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Damaged`] if the message at `from` is damaged, with the offset to go on from;
    /// [`Error::CatchingUp`] in a replicated store; [`Error::InvalidRequest`] if it would wait in a read-only store;
    /// [`Error::Closed`]; or an I/O error.
    pub fn get(&self, topic: &str, queue_id: u32, from: u64, options: &GetOptions) -> Result<Batch> {
        self.with(|engine| engine.reader().get(topic, queue_id, from, options))
    }

    /// Like [`Store::get`], but waits for messages without blocking. Reading one that is not in
    /// the page cache still blocks, unless [`GetOptions::cached_only`] is set.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// use mqstore::{GetOptions, Message};
    ///
    /// let pull = store.get_async("orders", 0, 0, &GetOptions::default().wait(std::time::Duration::from_secs(15)));
    /// store.put(&Message::new("orders", "paid"))?;
    /// # pollster::block_on(async {
    /// assert_eq!(pull.await?.len(), 1);
    /// # Ok::<(), mqstore::Error>(()) })?;
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Store::get`].
    pub fn get_async(
        &self,
        topic: &str,
        queue_id: u32,
        from: u64,
        options: &GetOptions,
    ) -> impl Future<Output = Result<Batch>> + Send + 'static + use<> {
        let current = self.0.engine.clone();
        let reader = current.get().reader().clone();
        let topic = topic.to_owned();
        let options = options.clone();
        async move {
            reader
                .get_async(&topic, queue_id, from, &options)
                .await
                .map_err(|error| current.translate(error))
        }
    }

    /// The record that starts at `log_offset`, if one does and it is still kept.
    ///
    /// # Errors
    /// [`Error::Damaged`] if the record fails its checksum, and otherwise as for [`Store::get`].
    pub fn get_at(&self, log_offset: u64) -> Result<Option<OwnedRecord>> {
        self.with(|engine| engine.reader().get_at(log_offset))
    }

    /// The record with this id, if it is still kept.
    ///
    /// # Errors
    /// As for [`Store::get_at`].
    pub fn get_by_id(&self, id: &MessageId) -> Result<Option<OwnedRecord>> {
        let same_host = |found: &OwnedRecord| {
            let host = found.record().store_host();
            (host.ip(), host.port()) == (id.store_host.ip(), id.store_host.port())
        };
        Ok(self.get_at(id.log_offset)?.filter(same_host))
    }

    /// The newest messages of `topic` that have `key` among their keys or as their `UNIQ_KEY`, each once.
    /// They come from the log, and from what compaction has kept beyond it. [`Hits::next_page`] leads to older ones.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// use mqstore::{Message, QueryOptions};
    ///
    /// store.put(&Message::new("orders", "created").key("order-7"))?;
    /// store.put(&Message::new("orders", "paid").key("order-7"))?;
    /// let newest = store.query("orders", "order-7", &QueryOptions::default().max_count(1))?;
    /// assert!(newest.iter().all(|record| record.body() == b"paid") && newest.has_more());
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidSetting`] if the store has no usable index, [`Error::CatchingUp`], [`Error::Closed`], or an I/O error.
    /// A damaged record is no error: see [`Hits::damage`].
    pub fn query(&self, topic: &str, key: &str, options: &QueryOptions) -> Result<Hits> {
        self.with(|engine| engine.reader().query(topic, key, options))
    }

    /// The queue offset for a store time in Unix milliseconds.
    ///
    /// # Errors
    /// As for [`Store::get`].
    pub fn offset_by_time(&self, topic: &str, queue_id: u32, unix_ms: i64, bound: TimeBound) -> Result<u64> {
        self.with(|engine| engine.reader().offset_by_time(topic, queue_id, unix_ms, bound))
    }

    /// The offsets that a queue holds: RocketMQ's minimum and maximum. `0..0` if it does not exist.
    ///
    /// # Errors
    /// [`Error::Closed`], or an I/O error.
    pub fn queue_range(&self, topic: &str, queue_id: u32) -> Result<Range<u64>> {
        self.with(|engine| engine.reader().queue_range(topic, queue_id))
    }

    /// Every queue, sorted by topic and id.
    ///
    /// # Errors
    /// [`Error::Closed`], or an I/O error.
    pub fn queues(&self) -> Result<Vec<QueueStatus>> {
        self.with(|engine| {
            engine.reader().catch_up()?;
            status::live_queues(engine.state().queue_view())
        })
    }

    /// Where the marks stand, and how the files are sized.
    pub fn status(&self) -> Status {
        let mut status = status::status_of(&self.0.engine.get());
        status.trouble = self.0.engine.reopen_error().or(status.trouble);
        status
    }

    /// Makes every message that has been placed so far durable, whatever the flush mode.
    ///
    /// # Errors
    /// [`Error::Failed`] if this or an earlier sync failed, [`Error::ReadOnly`], or [`Error::Closed`].
    pub fn flush(&self) -> Result<()> {
        self.with(|engine| {
            engine.appender()?.await_deferred()?;
            engine.state().log().flush()?;
            engine.state().log().health().check_not_halted()
        })
    }

    /// Like [`Store::flush`], and then makes queues and index durable too, so that a recovery
    /// would have nothing to replay.
    ///
    /// # Errors
    /// As for [`Store::flush`], and [`Error::DiskFull`].
    pub fn checkpoint(&self) -> Result<()> {
        self.with(|engine| {
            self.flush()?;
            engine.reader().catch_up()?;
            engine.writers()?.checkpointer.checkpoint(Depth::WithIndex)
        })
    }

    /// Makes everything durable, stops the threads and releases the directory, for every clone.
    /// Waiting gets end with [`Error::Closed`]; records that were read stay valid.
    ///
    /// A close waits for the hooks. Called by one of them, this therefore only starts the close, on another thread.
    ///
    /// # Errors
    /// Whatever kept the stop from being clean. The next open then recovers as after a crash.
    pub fn close(&self) -> Result<()> {
        let was_closing = self.0.is_closing.swap(true, SeqCst);
        if !self.0.engine.get().is_called_by_hook() {
            return self.0.close();
        }
        if !was_closing {
            let inner = self.0.clone();
            let log_error = |error| log::error!("the close that a hook asked for was not clean: {error}");
            background::spawn("close", move || inner.close(), log_error)
                .inspect_err(|_| self.0.is_closing.store(false, SeqCst))?;
        }
        Ok(())
    }

    /// Runs `work` on the current engine.
    #[inline]
    fn with<T>(&self, work: impl FnOnce(&Engine) -> Result<T>) -> Result<T> {
        work(&self.0.engine.get()).map_err(|error| self.0.engine.translate(error))
    }
}

impl Inner {
    fn close(&self) -> Result<()> {
        let role_change = self.role_change.lock();
        if let ActiveRole::Master(master) = &*self.role.lock()
            && let Ok(context) = self.engine.get().replication_context()
        {
            master.await_replicas_for_close(&context);
        }
        self.drop_role();
        drop(role_change);
        self.engine.close()
    }

    /// Ends the current role and its threads. The caller has the role lock.
    fn drop_role(&self) {
        let role = std::mem::replace(&mut *self.role.lock(), ActiveRole::None);
        // A replica's thread may be in a rewind, and so waiting for the hooks.
        drop(role);
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if !self.engine.is_closed()
            && let Err(error) = self.close()
        {
            log::error!(
                "{} was not closed cleanly: {error}",
                self.engine.get().state().layout().root().display()
            );
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("dir", &self.0.engine.get().state().layout().root())
            .finish_non_exhaustive()
    }
}

fn log_recovery(layout: &Layout, report: &RecoveryReport) {
    for note in &report.notes {
        log::warn!("{note}");
    }
    if let Some(TornTail {
        log_range: Range { start, end },
        saved_to,
    }) = &report.torn_tail
    {
        let len = end - start;
        let saved_to = saved_to.display();
        log::warn!("cut a torn tail of {len} bytes at log offset {start}; it is saved in {saved_to}");
    }
    if report.shutdown == Shutdown::Crashed {
        let root = layout.root().display();
        let records = report.replayed_records;
        log::warn!(
            "{root} was not closed cleanly; recovered it in {:.0?}, replaying {records} records",
            report.elapsed
        );
    }
}
