//! Turns the bytes that a master sends into whole, checked records, and appends those to the replica's log.
//!
//! A frame may end anywhere, even inside a record. The replica's log only ever gets whole records, and whole
//! atomic writes, so a replica that becomes the master has no part of one to truncate.

use std::io::{self, BufRead};
use std::mem;

use super::ReplicationContext;
use super::wire::protocol_error;
use crate::format::atomic_write::WriteHeader;
use crate::format::record::{self, Flaw, Frame, HEAD_LEN, PEEK_LEN, Record};

pub(super) struct RecordAssembler {
    /// Bytes that have been received, and are not yet a whole record.
    pending: Vec<u8>,
    /// The log offset of the first byte that is not yet consumed, which is where `pending` starts.
    log_offset: u64,
    /// How many bytes are still to come of a blank record, which fills the rest of a log file.
    blank_remaining: u64,
    /// The replica's last record, while the master has yet to send it again; otherwise empty. Comparing the two copies
    /// shows whether the logs are the same.
    overlap: Vec<u8>,
    /// The log offset at which the atomic write ends that `pending` starts with, or 0 if it starts with none.
    awaited_write_end: u64,
    /// No atomic write that starts below this log offset is waited for.
    void_below: u64,
}

/// What some received bytes start with.
enum Parsed<'a> {
    Record(Record<'a>),
    Blank,
    /// More bytes must be received first.
    Incomplete,
}

impl RecordAssembler {
    /// An assembler for a stream that starts at `log_end`, the end of the replica's log.
    pub fn at_log_end(log_end: u64) -> Self {
        Self::with_overlap(log_end, Vec::new())
    }

    /// An assembler for a stream that must start with `last_record`, which the replica already has at `log_offset`.
    pub fn with_overlap(log_offset: u64, last_record: Vec<u8>) -> Self {
        Self {
            pending: Vec::new(),
            log_offset,
            blank_remaining: 0,
            overlap: last_record,
            awaited_write_end: 0,
            void_below: 0,
        }
    }

    /// The log offset of the next byte to be received.
    pub fn next_offset(&self) -> u64 {
        self.log_offset + self.pending.len() as u64
    }

    /// Whether the replica's last record has been received again, and was the same.
    pub fn has_matched_overlap(&self) -> bool {
        self.overlap.is_empty()
    }

    /// Whether the rest of an atomic write that starts below `log_offset` is being waited for.
    pub fn is_awaiting_write_from_below(&self, log_offset: u64) -> bool {
        self.awaited_write_end > 0 && self.log_offset < log_offset
    }

    /// Appends the part of an atomic write that has been received, since the rest will never come. The master then
    /// knows no atomic writes, and was elected with just that part.
    pub fn accept_void_write(&mut self, context: &ReplicationContext) -> io::Result<()> {
        if self.awaited_write_end == 0 {
            return Ok(());
        }
        self.awaited_write_end = 0;
        self.void_below = self.next_offset();
        self.push(context, &[])
    }

    /// Reads `len` bytes from `input`, and appends the records that they complete.
    pub fn receive(&mut self, context: &ReplicationContext, input: &mut impl BufRead, len: usize) -> io::Result<()> {
        let mut remaining = len;
        while remaining > 0 {
            let buffer = input.fill_buf()?;
            let count = buffer.len().min(remaining);
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.push(context, &buffer[..count])?;
            input.consume(count);
            remaining -= count;
        }
        Ok(())
    }

    /// Appends the records that `bytes` complete, and keeps the rest of the bytes as pending.
    fn push(&mut self, context: &ReplicationContext, bytes: &[u8]) -> io::Result<()> {
        let mut pending = mem::take(&mut self.pending);
        if pending.is_empty() {
            // Most records arrive whole, and are appended straight from the input's buffer.
            let consumed = self.append_whole_records(context, bytes)?;
            pending.extend(&bytes[consumed..]);
        } else {
            pending.extend(bytes);
            if self.log_offset + pending.len() as u64 >= self.awaited_write_end {
                self.awaited_write_end = 0;
                let consumed = self.append_whole_records(context, &pending)?;
                pending.drain(..consumed);
            }
        }
        self.pending = pending;
        Ok(())
    }

    /// Appends the whole records that `bytes` start with, and returns how many bytes it has consumed.
    fn append_whole_records(&mut self, context: &ReplicationContext, bytes: &[u8]) -> io::Result<usize> {
        let start = self.log_offset;
        let mut batch = Vec::new();
        let scan_result = self.scan(context, bytes, &mut batch);
        // The good records that precede a bad one are appended too, except for a part of an atomic write.
        if scan_result.is_err() {
            let is_unfinished =
                |record: &Record<'_>| WriteHeader::of(record).is_some_and(|header| header.end > self.log_offset);
            batch.truncate(batch.iter().position(is_unfinished).unwrap_or(batch.len()));
        }
        context.appender.copy(&batch).map_err(io::Error::other)?;
        scan_result?;
        Ok((self.log_offset - start) as usize)
    }

    /// Checks the records in `bytes` and adds them to `batch`, until one is incomplete or bad.
    /// At the end of a log file, this appends the batch so far and closes the file.
    fn scan<'a>(
        &mut self,
        context: &ReplicationContext,
        bytes: &'a [u8],
        batch: &mut Vec<Record<'a>>,
    ) -> io::Result<()> {
        let files = context.log.files();
        let start = self.log_offset;
        loop {
            let log_offset = self.log_offset;
            let rest = &bytes[(log_offset - start) as usize..];
            if self.blank_remaining > 0 && !rest.is_empty() {
                self.skip_blank(context, rest.len(), batch)?;
                continue;
            }
            let left_in_file = files.base_of(log_offset) + files.file_len() - log_offset;
            match parse_next(rest, log_offset, left_in_file) {
                Ok(Parsed::Incomplete) => return Ok(()),
                Ok(Parsed::Record(record)) if record.as_bytes() == self.overlap => {
                    self.log_offset = record.end();
                    self.overlap = Vec::new();
                }
                _ if !self.overlap.is_empty() => {
                    return Err(protocol_error(format!(
                        "its log differs from ours at offset {log_offset}"
                    )));
                }
                Ok(Parsed::Record(record)) => {
                    let received_end = log_offset + rest.len() as u64;
                    if let Some(header) = WriteHeader::of(&record)
                        && (received_end + 1..=log_offset + left_in_file).contains(&header.end)
                        && log_offset >= self.void_below
                    {
                        self.awaited_write_end = header.end;
                        return Ok(());
                    }
                    self.log_offset = record.end();
                    batch.push(record);
                }
                Ok(Parsed::Blank) => self.blank_remaining = left_in_file,
                Err(flaw) => return Err(bad_record_error(flaw, log_offset)),
            }
        }
    }

    /// Skips up to `available` bytes of a blank record. After its last byte, appends `batch` and closes the log file.
    fn skip_blank(
        &mut self,
        context: &ReplicationContext,
        available: usize,
        batch: &mut Vec<Record<'_>>,
    ) -> io::Result<()> {
        let count = self.blank_remaining.min(available as u64);
        self.log_offset += count;
        self.blank_remaining -= count;
        if self.blank_remaining > 0 {
            return Ok(());
        }
        let records = mem::take(batch);
        context.appender.copy(&records).map_err(io::Error::other)?;
        let file_base = self.log_offset - context.log.files().file_len();
        context.appender.copy_blank(file_base).map_err(io::Error::other)
    }
}

/// Parses and checks the record that `bytes` start with, which is at `log_offset`.
fn parse_next(bytes: &[u8], log_offset: u64, left_in_file: u64) -> Result<Parsed<'_>, Flaw> {
    let declared_size = bytes.first_chunk().map_or(0, |size| u32::from_be_bytes(*size) as usize);
    if bytes.len() < declared_size.clamp(HEAD_LEN, PEEK_LEN) {
        return Ok(Parsed::Incomplete);
    }
    match record::peek(&bytes[..bytes.len().min(PEEK_LEN)], log_offset, left_in_file)? {
        Frame::Blank => Ok(Parsed::Blank),
        Frame::Record { size } if size > bytes.len() => Ok(Parsed::Incomplete),
        Frame::Record { size } => {
            let record = Record::parse(&bytes[..size])?;
            // A master's records may lack the whole-record checksum.
            record.verify(false)?;
            record.check_topic_and_queue()?;
            Ok(Parsed::Record(record))
        }
    }
}

fn bad_record_error(flaw: Flaw, log_offset: u64) -> io::Error {
    protocol_error(match flaw {
        Flaw::Lengths => {
            format!("what it sent for log offset {log_offset} does not fit; is mappedFileSizeCommitLog the same?")
        }
        _ => format!("what it sent for log offset {log_offset} is damaged: {flaw}"),
    })
}
