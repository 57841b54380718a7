//! The path of a put.

mod acknowledge;
mod copied;
mod deferred;
mod obstacle;

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use crate::commit_log::LogWriter;
use crate::commit_log::flush::commit_real_time;
use crate::dispatch::{Checkpointer, Dispatcher};
use crate::error::{Error, Result};
use crate::format::compression;
use crate::format::control::Control;
use crate::format::draft::{Draft, Placement, Rules, too_large};
use crate::format::record::HEAD_LEN;
use crate::marks::WritePath;
use crate::message::{Message, PutReceipt, PutStatus};
use crate::metrics::{Timed, Watch};
use crate::parts::Parts;
use crate::wait::{Spinner, after};
use deferred::{Deferred, Slot};
use obstacle::{Obstacle, Turn};

pub(crate) type Receipts = SmallVec<[PutReceipt; 1]>;

/// A put that a future is to finish.
pub(crate) struct Started {
    progress: Progress,
    wait: bool,
    deadline: Option<Instant>,
}

enum Progress {
    Placed(Receipts),
    Deferred(Slot),
}

pub(crate) struct Appender {
    parts: Arc<Parts>,
    dispatcher: Arc<Dispatcher>,
    checkpointer: Arc<Checkpointer>,
    rules: Rules,
    /// In pool mode, a put asks for a commit once this much is staged.
    commit_at: usize,
    deferred: Deferred,
    replica_spinner: Spinner,
}

impl Appender {
    pub fn new(parts: Arc<Parts>, dispatcher: Arc<Dispatcher>, checkpointer: Arc<Checkpointer>) -> Self {
        let commit_at =
            if parts.marks.path == WritePath::Pool { commit_real_time::eager_len(&parts.config) } else { usize::MAX };
        Self {
            rules: parts.config.rules(),
            commit_at,
            deferred: Deferred::default(),
            replica_spinner: Spinner::default(),
            parts,
            dispatcher,
            checkpointer,
        }
    }

    /// Begins to time a call that puts, if that is due.
    #[inline]
    pub fn watch(&self) -> Option<Watch> {
        let meters = &self.parts.log.meters;
        if self.parts.marks.path == WritePath::Sync { meters.watch() } else { meters.sample(Timed::Put) }
    }

    #[inline]
    pub fn count<T>(&self, watch: Option<Watch>, result: &Result<T>) {
        match result {
            Ok(_) => self.parts.log.meters.stop(watch, Timed::Put),
            Err(error) => self.parts.log.meters.count_failed_put(error),
        }
    }

    #[inline]
    pub fn put(&self, message: &Message<'_>) -> Result<PutReceipt> {
        if message.fields.compression.is_some() {
            return self.compressed(std::slice::from_ref(message), |messages| self.put(&messages[0]));
        }
        let mut placed = None;
        self.place(&[Draft::checked(message, &self.rules)?], Turn::InOrder, |receipt| placed = Some(receipt))?;
        let mut receipt = placed.expect("a placed message has a receipt");
        receipt.status = self.acknowledge(receipt.end(), message.fields.wait)?;
        Ok(receipt)
    }

    pub fn put_batch(&self, messages: &[Message<'_>]) -> Result<Vec<PutReceipt>> {
        if messages.iter().any(|message| message.fields.compression.is_some()) {
            return self.compressed(messages, |messages| self.put_batch(messages));
        }
        let drafts = self.drafts(messages)?;
        let mut receipts = Vec::with_capacity(drafts.len());
        self.place(&drafts, Turn::InOrder, |receipt| receipts.push(receipt))?;
        if let Some(last) = receipts.last() {
            let status = self.acknowledge(last.end(), messages.iter().any(|message| message.fields.wait))?;
            receipts.iter_mut().for_each(|receipt| receipt.status = status);
        }
        Ok(receipts)
    }

    /// Places the messages if that takes no waiting, and otherwise sets a copy of them aside.
    pub fn start(&self, messages: &[Message<'_>]) -> Result<Started> {
        if messages.iter().any(|message| message.fields.compression.is_some()) {
            return self.compressed(messages, |messages| self.start(messages));
        }
        let drafts = self.drafts(messages)?;
        let mut receipts = Receipts::new();
        let progress = match self.try_place(&drafts, Turn::InOrder, &mut |receipt| receipts.push(receipt))? {
            None => {
                self.request_commit(&receipts);
                Progress::Placed(receipts)
            }
            Some(obstacle) => {
                self.check_room(&obstacle)?;
                Progress::Deferred(self.deferred.push(&self.parts, &drafts)?)
            }
        };
        let deadline = if self.acknowledges_at_once() { None } else { after(self.parts.config.sync_flush_timeout) };
        Ok(Started { progress, wait: messages.iter().any(|message| message.fields.wait), deadline })
    }

    pub async fn finish(&self, started: Started) -> Result<Receipts> {
        let marks = &self.parts.marks;
        let mut receipts = match started.progress {
            Progress::Placed(receipts) => receipts,
            Progress::Deferred(slot) => slot.outcome(marks).await?,
        };
        if let Some(end) = receipts.last().map(PutReceipt::end).filter(|_| !self.acknowledges_at_once()) {
            let status = self.acknowledged(end, started.wait, started.deadline).await?;
            receipts.iter_mut().for_each(|receipt| receipt.status = status);
        }
        Ok(receipts)
    }

    /// Carries out the puts that were set aside, in order, until the store stops.
    pub fn run_deferred(&self) {
        self.deferred.run(&self.parts.marks, |messages| {
            let mut receipts = Receipts::new();
            self.place(&self.drafts(messages)?, Turn::Overdue, |receipt| receipts.push(receipt))?;
            self.request_commit(&receipts);
            Ok(receipts)
        });
    }

    /// Waits until the puts that have been set aside so far are placed.
    pub fn await_deferred(&self) -> Result<()> {
        self.wait_out(Obstacle::EarlierPuts(self.parts.marks.deferred.get()))
    }

    /// Appends a control record behind every put that was made so far.
    pub fn put_control(&self, control: &Control<'_>) -> Result<()> {
        self.await_deferred()?;
        let body = control.body();
        let rules = Rules { record_crc: true, ..self.rules };
        self.place(&[Draft::unchecked(&Control::message(&body), &rules)], Turn::Control, drop)
    }

    /// Moves the log on from the file that starts at `base`, if it is still there. A replica's log is its master's to roll.
    pub fn roll(&self, base: u64) -> Result<()> {
        match self.end_file(base, || self.parts.marks.check_admitted()) {
            Err(Error::NotMaster | Error::TooFewInSync { .. }) => Ok(()),
            result => result,
        }
    }

    /// `check` runs under the append lock.
    fn end_file(&self, base: u64, check: impl Fn() -> Result<()>) -> Result<()> {
        let (log, marks) = (&self.parts.log, &self.parts.marks);
        loop {
            marks.check_not_halted()?;
            let mut writer = log.writer.lock();
            if writer.is_sealed() {
                return Err(Error::Closed);
            }
            check()?;
            let (shortage, end) = (writer.end_file(log, base)?, writer.position());
            marks.written.set(end);
            drop(writer);
            marks.written.notify(end);
            let Some(shortage) = shortage else { return log.commit() };
            self.wait_out(Obstacle::Log(shortage))?;
        }
    }

    /// Lets the puts that were set aside finish, and refuses all others from now on.
    pub fn seal(&self) {
        self.deferred.close(&self.parts.marks);
        self.parts.log.writer.lock().seal();
    }

    /// Calls `put` with the messages as they are to be stored. The limits hold before and after.
    #[cold]
    fn compressed<T>(&self, messages: &[Message<'_>], put: impl FnOnce(&[Message<'_>]) -> Result<T>) -> Result<T> {
        self.drafts(messages)?;
        let bodies = messages.iter().map(compression::compressed_body).collect::<Result<Vec<_>>>()?;
        let stored =
            messages.iter().zip(&bodies).map(|(message, body)| compression::with_body(message, body.as_deref()));
        put(&stored.collect::<Vec<_>>())
    }

    fn drafts<'a>(&self, messages: &'a [Message<'a>]) -> Result<SmallVec<[Draft<'a>; 1]>> {
        let mut drafts = SmallVec::with_capacity(messages.len());
        for message in messages {
            drafts.push(Draft::checked(message, &self.rules)?);
        }
        Ok(drafts)
    }

    #[inline]
    fn place(&self, drafts: &[Draft<'_>], turn: Turn, mut placed: impl FnMut(PutReceipt)) -> Result<()> {
        let mut held_up = None;
        while let Some(obstacle) = self.try_place(drafts, turn, &mut placed)? {
            held_up = Some((held_up.map_or_else(Instant::now, |(since, _)| since), obstacle.cause()));
            self.wait_out(obstacle)?;
        }
        if let Some((since, cause)) = held_up {
            self.parts.log.meters.note_if_slow(since.elapsed(), Timed::Put, cause);
        }
        Ok(())
    }

    #[inline]
    fn try_place(
        &self,
        drafts: &[Draft<'_>],
        turn: Turn,
        placed: &mut impl FnMut(PutReceipt),
    ) -> Result<Option<Obstacle>> {
        let (log, marks) = (&self.parts.log, &self.parts.marks);
        let len: usize = drafts.iter().map(|draft| draft.size).sum();
        let most = (log.files.file_len as usize - HEAD_LEN).min(i32::MAX as usize);
        if len > most {
            let what = if drafts.len() == 1 { "record" } else { "batch" };
            return Err(too_large(what, len, most, "it must fit in one log file: mappedFileSizeCommitLog"));
        }
        marks.check_not_halted()?;
        if let Some(obstacle) = self.obstacle(turn) {
            return Ok(Some(obstacle));
        }

        let mut writer = log.writer.lock();
        if writer.is_sealed() {
            return Err(Error::Closed);
        }
        marks.check_admitted()?;
        if let Some(shortage) = writer.make_room(log, len)? {
            return Ok(Some(Obstacle::Log(shortage)));
        }
        let store_timestamp = writer.clock.stamp(self.parts.config.disk.now_ms());
        for draft in drafts {
            let queue_offset = if draft.is_queued() { self.take_queue_offset(&mut writer, draft.message) } else { 0 };
            let log_offset = writer.position();
            writer.append(draft, Placement { log_offset, queue_offset, store_timestamp });
            let (size, store_host) = (draft.size as u32, draft.store_host);
            placed(PutReceipt {
                status: PutStatus::Acknowledged,
                queue_offset,
                log_offset,
                size,
                store_timestamp,
                store_host,
            });
        }
        if log.meters.is_on && turn != Turn::Control {
            let (first, passed) = (writer.position() - len as u64, || marks.flushed.get().min(marks.dispatched.get()));
            writer.tally.count(drafts.len(), len, first, store_timestamp, passed);
        }
        let (end, staged) = (writer.position(), writer.staged_len());
        marks.written.set(end);
        drop(writer);

        marks.written.notify(end);
        if staged >= self.commit_at && staged - len < self.commit_at {
            marks.commit_wanted.raise(end);
        }
        Ok(None)
    }

    #[inline]
    fn take_queue_offset(&self, writer: &mut LogWriter, message: &Message<'_>) -> u64 {
        let (topic, queue_id) = (message.topic, message.fields.queue_id);
        let next = match writer.queue_ends.get_mut(topic.as_bytes(), queue_id) {
            Some(next) => next,
            None => {
                // Nothing has been put to this queue since the open, so nothing of it awaits dispatch.
                let end = self.parts.queues.end_of(topic, queue_id);
                writer.queue_ends.get_or_insert_with(topic.as_bytes(), queue_id, || end)
            }
        };
        std::mem::replace(next, *next + 1)
    }
}
