//! RocketMQ's two HA protocols: the classic one, and the one with epochs that Controller mode uses.

use std::io::{self, Read};

use crate::format::epochs::{Epoch, Epochs};

const HELLO: u32 = 1;
const TRANSFER: u32 = 2;
const EPOCH_LEN: usize = 12;
const MAX_EPOCHS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Classic,
    WithEpochs,
}

/// What comes before some bytes of log. Without any, it is a heartbeat.
pub(super) struct Head {
    pub offset: u64,
    pub len: u32,
    /// Only with epochs: the bytes' epoch, and the master's watermark.
    pub epoch: Option<(Epoch, u64)>,
}

pub(super) fn junk(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

fn array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn u32_from(input: &mut impl Read) -> io::Result<u32> {
    array(input).map(u32::from_be_bytes)
}

fn u64_from(input: &mut impl Read) -> io::Result<u64> {
    array(input).map(u64::from_be_bytes)
}

fn epoch_from(input: &mut impl Read) -> io::Result<Epoch> {
    Ok(Epoch {
        number: u32_from(input)?,
        start: u64_from(input)?,
    })
}

fn encoded(epoch: &Epoch) -> Vec<u8> {
    [&epoch.number.to_be_bytes()[..], &epoch.start.to_be_bytes()].concat()
}

fn expect(input: &mut impl Read, state: u32) -> io::Result<()> {
    if u32_from(input)? == state {
        Ok(())
    } else {
        Err(junk("it does not speak the protocol of Controller mode"))
    }
}

pub(super) fn replica_hello(id: u64) -> Vec<u8> {
    [&HELLO.to_be_bytes()[..], &[0; 4], &id.to_be_bytes()].concat()
}

/// The replica's id, and whether it is a learner, which never joins the in-sync set.
pub(super) fn read_replica_hello(input: &mut impl Read) -> io::Result<(u64, bool)> {
    expect(input, HELLO)?;
    let [_, _, _, is_learner] = array(input)?;
    Ok((u64_from(input)?, is_learner == 1))
}

pub(super) fn master_hello(epochs: &Epochs, log_end: u64) -> Vec<u8> {
    let mut bytes = [HELLO, (epochs.0.len() * EPOCH_LEN) as u32]
        .map(u32::to_be_bytes)
        .concat();
    bytes.extend(log_end.to_be_bytes());
    bytes.extend(epochs.last_number().to_be_bytes());
    bytes.extend(epochs.0.iter().flat_map(encoded));
    bytes
}

/// The master's epochs, and the end of its log.
pub(super) fn read_master_hello(input: &mut impl Read) -> io::Result<(Epochs, u64)> {
    expect(input, HELLO)?;
    let (count, log_end, _) = (
        u32_from(input)? as usize / EPOCH_LEN,
        u64_from(input)?,
        u32_from(input)?,
    );
    if count > MAX_EPOCHS {
        return Err(junk(format!("it names {count} epochs, over the limit of {MAX_EPOCHS}")));
    }
    let epochs = Epochs((0..count).map(|_| epoch_from(input)).collect::<io::Result<_>>()?);
    if epochs.is_in_order() {
        Ok((epochs, log_end))
    } else {
        Err(junk("its epochs are out of order"))
    }
}

impl Protocol {
    pub fn ack(self, log_end: u64) -> Vec<u8> {
        let state = if self == Self::WithEpochs {
            &TRANSFER.to_be_bytes()[..]
        } else {
            &[]
        };
        [state, &log_end.to_be_bytes()].concat()
    }

    pub fn read_ack(self, input: &mut impl Read) -> io::Result<u64> {
        if self == Self::WithEpochs {
            expect(input, TRANSFER)?;
        }
        u64_from(input)
    }

    pub fn read_head(self, input: &mut impl Read) -> io::Result<Head> {
        if self == Self::Classic {
            return Ok(Head {
                offset: u64_from(input)?,
                len: u32_from(input)?,
                epoch: None,
            });
        }
        expect(input, TRANSFER)?;
        Ok(Head {
            len: u32_from(input)?,
            offset: u64_from(input)?,
            epoch: Some((epoch_from(input)?, u64_from(input)?)),
        })
    }
}

impl Head {
    pub fn encode(&self) -> Vec<u8> {
        let (offset, len) = (self.offset.to_be_bytes(), self.len.to_be_bytes());
        match &self.epoch {
            None => [&offset[..], &len].concat(),
            Some((epoch, watermark)) => [
                &TRANSFER.to_be_bytes()[..],
                &len,
                &offset,
                &encoded(epoch),
                &watermark.to_be_bytes(),
            ]
            .concat(),
        }
    }
}
