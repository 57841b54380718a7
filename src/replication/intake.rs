//! Turning a master's stream of bytes into checked, whole records in our log.

use std::io::{self, BufRead};

use super::ReplicationContext;
use super::wire::junk;
use crate::format::record::{self, Flaw, Frame, HEAD_LEN, PEEK_LEN, Record};

pub(super) struct Intake {
    /// Bytes that have come, and are not yet a whole record.
    pending: Vec<u8>,
    /// The log offset of the first of them.
    position: u64,
    /// What is yet to come of a blank.
    blank_left: u64,
    /// Our last record, if the stream starts with it. It shows whether the two logs are the same.
    overlap: Vec<u8>,
}

impl Intake {
    pub fn at(position: u64, overlap: Vec<u8>) -> Self {
        Self {
            pending: Vec::new(),
            position,
            blank_left: 0,
            overlap,
        }
    }

    /// The log offset of the next byte to come.
    pub fn expected(&self) -> u64 {
        self.position + self.pending.len() as u64
    }

    /// Takes `len` bytes from `input`, and appends the records that they complete.
    pub fn take(&mut self, context: &ReplicationContext, input: &mut impl BufRead, mut len: usize) -> io::Result<()> {
        while len > 0 {
            let buffer = input.fill_buf()?;
            let bytes = &buffer[..buffer.len().min(len)];
            if bytes.is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            // Most records are whole in what has come, and are then not copied here.
            let mut pending = std::mem::take(&mut self.pending);
            if pending.is_empty() {
                pending.extend(&bytes[self.consume(context, bytes)?..]);
            } else {
                pending.extend(bytes);
                pending.drain(..self.consume(context, &pending)?);
            }
            let count = bytes.len();
            (self.pending, len) = (pending, len - count);
            input.consume(count);
        }
        Ok(())
    }

    /// Returns how many of the bytes are dealt with.
    fn consume(&mut self, context: &ReplicationContext, bytes: &[u8]) -> io::Result<usize> {
        let (files, start) = (context.log.files(), self.position);
        let mut records = Vec::new();
        let ended = loop {
            let rest = &bytes[(self.position - start) as usize..];
            let left = files.base_of(self.position) + files.file_len() - self.position;
            if self.blank_left > 0 && !rest.is_empty() {
                let count = self.blank_left.min(rest.len() as u64);
                (self.position, self.blank_left) = (self.position + count, self.blank_left - count);
                if self.blank_left == 0 {
                    context
                        .appender
                        .copy(&std::mem::take(&mut records))
                        .map_err(io::Error::other)?;
                    context
                        .appender
                        .copy_blank(self.position - files.file_len())
                        .map_err(io::Error::other)?;
                }
                continue;
            }
            let at = self.position;
            match next_in(rest, at, left) {
                Ok(Next::Unfinished) => break Ok(()),
                Ok(Next::Record(record)) if record.as_bytes() == self.overlap => {
                    (self.position, self.overlap) = (record.end(), Vec::new());
                }
                _ if !self.overlap.is_empty() => {
                    break Err(junk(format!("its log differs from ours at offset {at}")));
                }
                Ok(Next::Record(record)) => {
                    self.position = record.end();
                    records.push(record);
                }
                Ok(Next::Blank) => self.blank_left = left,
                Err(Flaw::Lengths) => {
                    break Err(junk(format!(
                        "what it sent for log offset {at} does not fit; is mappedFileSizeCommitLog the same?"
                    )));
                }
                Err(flaw) => break Err(junk(format!("what it sent for log offset {at} is damaged: {flaw}"))),
            }
        };
        context.appender.copy(&records).map_err(io::Error::other)?;
        ended.map(|()| (self.position - start) as usize)
    }
}

enum Next<'a> {
    Record(Record<'a>),
    Blank,
    Unfinished,
}

fn next_in(bytes: &[u8], log_offset: u64, left: u64) -> Result<Next<'_>, Flaw> {
    let size = bytes.first_chunk().map_or(0, |size| u32::from_be_bytes(*size) as usize);
    if bytes.len() < size.clamp(HEAD_LEN, PEEK_LEN) {
        return Ok(Next::Unfinished);
    }
    match record::peek(&bytes[..bytes.len().min(PEEK_LEN)], log_offset, left)? {
        Frame::Blank => Ok(Next::Blank),
        Frame::Record { size } if size > bytes.len() => Ok(Next::Unfinished),
        Frame::Record { size } => {
            let record = Record::parse(&bytes[..size])?;
            record
                .verify(false)
                .and(record.check_topic_and_queue())
                .map(|()| Next::Record(record))
        }
    }
}
