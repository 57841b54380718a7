//! The replica's end of one connection to its master: the handshake, receiving frames, acknowledging them, and
//! confirming the high watermark.

use std::collections::VecDeque;
use std::io::{self, BufReader, Write};
use std::net::TcpStream;

use super::assembler::RecordAssembler;
use super::wire::{self, FrameHeader, MasterHandshake, Protocol, protocol_error};
use super::{ReplicationContext, epoch_file};
use crate::commit_log::CommitLog;
use crate::config::Replication;
use crate::error::Result;
use crate::format::epochs::Epochs;
use crate::recovery::Rewind;

const READ_BUFFER_LEN: usize = 256 << 10;
/// With this many bytes unacknowledged, the replica acknowledges even though more frames have already arrived.
const MAX_UNACKED_LEN: u64 = READ_BUFFER_LEN as u64;
/// The start of the log's last record is looked for within this many bytes of the log's end.
const MAX_LAST_RECORD_LEN: u64 = 8 << 20;

pub(super) struct MasterConnection<'a> {
    context: &'a ReplicationContext,
    options: &'a Replication,
    /// The replica's id in Controller mode, and `None` in the classic protocol.
    own_id: Option<u64>,
    input: BufReader<&'a TcpStream>,
    output: &'a TcpStream,
    assembler: RecordAssembler,
    /// Where the replica's log ended when the connection began. What the master sends below this is the *overlap*: the
    /// replica's last record, which is compared and not appended.
    initial_log_end: u64,
    /// The master's epochs, as far as the replica's log has reached them. Empty in the classic protocol.
    epochs: Epochs,
    /// The log offset in the last acknowledgement.
    acked: u64,
    /// Ends that the replica's log has had and the high watermark has not yet reached, oldest first. Only these are
    /// confirmed, because RocketMQ's high watermark may lie inside a record.
    unconfirmed_ends: VecDeque<u64>,
    /// Whether the frame that completes the overlap, or without an overlap the first frame, has been processed.
    is_following: bool,
}

impl<'a> MasterConnection<'a> {
    pub fn new(
        socket: &'a TcpStream,
        context: &'a ReplicationContext,
        options: &'a Replication,
        own_id: Option<u64>,
    ) -> Self {
        let log_end = context.log.positions().written().get();
        Self {
            context,
            options,
            own_id,
            input: BufReader::with_capacity(READ_BUFFER_LEN, socket),
            output: socket,
            assembler: RecordAssembler::at_log_end(log_end),
            initial_log_end: log_end,
            epochs: Epochs::default(),
            acked: log_end,
            unconfirmed_ends: VecDeque::from([log_end]),
            is_following: false,
        }
    }

    /// Copies the master's log until the connection fails, or the replica's log must be rewound before it can go on.
    /// Once the overlap has been received, `on_following` gets the log offset from which the replica copies.
    pub fn run(mut self, on_following: impl Fn(u64)) -> io::Result<Rewind> {
        if let Some(own_id) = self.own_id {
            let common_end = self.handshake(own_id)?;
            if common_end < self.initial_log_end {
                return Ok(Rewind::TruncateAt(common_end));
            }
        }
        self.request_log()?;
        loop {
            let header = self.protocol().read_frame_header(&mut self.input)?;
            if header.log_offset != self.assembler.next_offset() {
                return self.resolve_gap(header.log_offset);
            }
            self.receive_frame(&header)
                .inspect_err(|_| self.confirm_appended(&header))?;
            self.acknowledge_if_due(&header)?;
            if !self.is_following && self.is_past_overlap() {
                self.is_following = true;
                on_following(self.initial_log_end);
            }
        }
    }

    fn protocol(&self) -> Protocol {
        match self.own_id {
            Some(_) => Protocol::WithEpochs,
            None => Protocol::Classic,
        }
    }

    /// Whether the whole overlap has been received, and is the same as the replica's last record.
    fn is_past_overlap(&self) -> bool {
        self.assembler.next_offset() >= self.initial_log_end && self.assembler.has_matched_overlap()
    }

    /// Exchanges handshakes with the master, and returns the log offset up to which the two logs agree.
    fn handshake(&mut self, own_id: u64) -> io::Result<u64> {
        let own_handshake = wire::encode_replica_handshake(own_id, self.options.learner);
        self.output.write_all(&own_handshake)?;
        let master = wire::read_master_handshake(&mut self.input)?;
        let own_epochs = epoch_file::load(self.context.log.files()).map_err(io::Error::other)?;
        let common_end = checked_common_end(&own_epochs, self.initial_log_end, &master)?;
        // Epochs that start beyond the replica's log end are added later, as the frames reach them.
        self.epochs = master.epochs;
        self.epochs.truncate_at(self.initial_log_end + 1);
        Ok(common_end)
    }

    /// Sends the first acknowledgement, which tells the master where to start: at the replica's last record if that can
    /// be requested, and otherwise at the replica's log end.
    fn request_log(&mut self) -> io::Result<()> {
        if let Some(last) = read_last_record(&self.context.log).map_err(io::Error::other)? {
            self.assembler = RecordAssembler::with_overlap(last.log_offset, last.bytes);
        }
        self.send_ack(self.assembler.next_offset())
    }

    /// Decides what to do about a frame that starts at `offered`, which is not the log offset that is due.
    ///
    /// A master that has expired what the replica needs starts with its oldest log file. The replica restarts its own
    /// log there if that log is empty, or the `resync` setting allows deleting it. Every other case is an error.
    fn resolve_gap(&self, offered: u64) -> io::Result<Rewind> {
        let expected = self.assembler.next_offset();
        let files = self.context.log.files();
        let log_end = self.context.log.positions().written().get();
        if self.is_following || offered <= log_end || offered > i64::MAX as u64 {
            return Err(protocol_error(format!(
                "it sent log offset {offered}, where {expected} was due"
            )));
        }
        if offered != files.base_of(offered) {
            return Err(protocol_error(format!(
                "its log starts at offset {offered}; is mappedFileSizeCommitLog the same?"
            )));
        }
        let is_log_empty = log_end == files.start();
        if is_log_empty || self.options.resync {
            return Ok(Rewind::StartAt(offered));
        }
        Err(protocol_error(format!(
            "there is a gap: our log ends at offset {log_end}, and its own has expired below {offered}. \
             To delete ours and go on from there, turn on resync (haResyncOnGap)"
        )))
    }

    /// Reads the bytes that follow `header`, appends their records, and saves any new epoch.
    fn receive_frame(&mut self, header: &FrameHeader) -> io::Result<()> {
        // The overlap is received first and alone. The master's epochs are thus saved after the overlap, and
        // before any of the master's new records is appended.
        let overlap_left = self.initial_log_end.saturating_sub(header.log_offset);
        let overlap_len = overlap_left.min(header.len.into()) as usize;
        self.assembler.receive(self.context, &mut self.input, overlap_len)?;
        let new_len = header.len as usize - overlap_len;
        if !self.is_past_overlap() {
            // More of the overlap is to come, or the master has a longer record there, which the assembler refuses.
            return self.assembler.receive(self.context, &mut self.input, new_len);
        }
        if header.len == 0 {
            // An empty frame says that the master's log ends here.
            self.assembler.accept_void_write(self.context)?;
        }
        if !self.is_following && self.protocol() == Protocol::WithEpochs {
            self.save_epochs()?;
        }
        self.begin_epoch_if_reached(header)?;
        self.assembler.receive(self.context, &mut self.input, new_len)?;
        // RocketMQ's last frame of an epoch may already name the next epoch, which starts at the frame's end.
        self.begin_epoch_if_reached(header)
    }

    /// Adds and saves the epoch that `header` names, if it is new and the bytes received have reached its start.
    fn begin_epoch_if_reached(&mut self, header: &FrameHeader) -> io::Result<()> {
        if let Some(fields) = header.epoch_fields
            && fields.epoch.start <= self.assembler.next_offset()
        {
            let is_new = self.epochs.begin(fields.epoch);
            if is_new {
                // No write that an earlier master began is finished by a later one.
                if self.assembler.is_awaiting_write_from_below(fields.epoch.start) {
                    self.assembler.accept_void_write(self.context)?;
                }
                self.save_epochs()?;
            }
        }
        Ok(())
    }

    fn save_epochs(&self) -> io::Result<()> {
        epoch_file::save(self.context.log.files(), &self.epochs).map_err(io::Error::other)
    }

    /// Commits and acknowledges what has been appended, and then confirms the high watermark in `header`.
    /// Frames that have arrived together share one commit, and so in sync mode one flush.
    fn acknowledge_if_due(&mut self, header: &FrameHeader) -> io::Result<()> {
        let log = &self.context.log;
        // Within the overlap, the replica's log is ahead of what the master has sent.
        let log_end = log.positions().written().get().min(self.assembler.next_offset());
        let is_due = self.input.buffer().is_empty() || log_end >= self.acked + MAX_UNACKED_LEN;
        if !is_due {
            return Ok(());
        }
        log.commit().map_err(io::Error::other)?;
        self.send_ack(log_end)?;
        if self.is_past_overlap() {
            self.confirm_high_watermark(header, log_end);
        }
        Ok(())
    }

    /// Confirms the records that were appended before the frame with `header` failed. Retention deletes only
    /// confirmed records, so a replica whose disk has filled up within one burst could otherwise never make room.
    fn confirm_appended(&mut self, header: &FrameHeader) {
        let log = &self.context.log;
        let log_end = log.positions().written().get().min(self.assembler.next_offset());
        if self.is_past_overlap() && log.commit().is_ok() {
            self.confirm_high_watermark(header, log_end);
        }
    }

    fn send_ack(&mut self, log_offset: u64) -> io::Result<()> {
        let ack = self.protocol().encode_ack(log_offset);
        self.output.write_all(&ack)?;
        self.acked = log_offset;
        Ok(())
    }

    /// Lets the replica's readers see its log, which ends at `log_end`, up to the high watermark in `header`.
    /// The classic protocol has no high watermark, so there readers see the whole log.
    fn confirm_high_watermark(&mut self, header: &FrameHeader, log_end: u64) {
        if self.unconfirmed_ends.back().is_none_or(|&newest| newest < log_end) {
            self.unconfirmed_ends.push_back(log_end);
        }
        let high_watermark = header.epoch_fields.map_or(u64::MAX, |fields| fields.high_watermark);
        while let Some(&end) = self.unconfirmed_ends.front()
            && end <= high_watermark
        {
            self.context.log.positions().confirm(end);
            self.unconfirmed_ends.pop_front();
        }
    }
}

/// The log offset up to which the replica's log, which ends at `log_end`, agrees with the master's.
/// Fails if the replica must not truncate its log to follow this master.
fn checked_common_end(own_epochs: &Epochs, log_end: u64, master: &MasterHandshake) -> io::Result<u64> {
    let own_epoch = own_epochs.last_number();
    let master_epoch = master.epochs.last_number();
    if master_epoch < own_epoch {
        return Err(protocol_error(format!(
            "its epoch, {master_epoch}, is older than our {own_epoch}"
        )));
    }
    let Some(common_end) = own_epochs.common_end(log_end, &master.epochs, master.log_end) else {
        return Err(protocol_error("its log has no epoch in common with ours"));
    };
    // Records that a master has sent in its current epoch may have been acknowledged to their producers.
    if common_end < log_end && master_epoch == own_epoch {
        return Err(protocol_error(format!(
            "it has lost its log from offset {common_end} on, which we have; another must become the master"
        )));
    }
    Ok(common_end)
}

/// The record with which the replica's log ends.
struct LastRecord {
    log_offset: u64,
    bytes: Vec<u8>,
}

/// Reads the last record in the newest log file, if there is one that the master can be asked to send again.
fn read_last_record(log: &CommitLog) -> Result<Option<LastRecord>> {
    let files = log.files();
    let log_end = log.positions().written().get();
    if log_end == files.base_of(log_end) {
        return Ok(None);
    }
    let log_offset = match files.find_record_start_backward(log_end - 1, MAX_LAST_RECORD_LEN)? {
        // A master takes a request for log offset 0 to mean that the replica's log is empty.
        None | Some(0) => return Ok(None),
        Some(log_offset) => log_offset,
    };
    let found = files.with_record(log_offset, log_end, |record| {
        (record.end() == log_end).then(|| record.as_bytes().to_vec())
    })?;
    match found {
        Ok(Some(bytes)) => Ok(Some(LastRecord { log_offset, bytes })),
        Ok(None) | Err(_) => Ok(None),
    }
}
