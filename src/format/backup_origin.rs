//! The format of `mqstore/backup`, the file in a backup that says which store it is a copy of.

use super::{Reader, sealed};

pub(crate) const MAGIC: [u8; 8] = *b"MQSBACK\n";

/// The source of a backup, and how much of the source's log was copied.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    /// The log offset up to which the backup copied. Any record beyond it was put directly to the copy.
    pub copied_to: u64,
    /// The checkpoint token of the source store.
    pub token: [u8; 4],
}

impl Origin {
    pub fn encode(&self) -> Vec<u8> {
        let content = [&self.copied_to.to_be_bytes()[..], &self.token].concat();
        sealed::seal(MAGIC, &content)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(sealed::open(MAGIC, bytes).ok()?);
        Some(Self {
            copied_to: reader.u64()?,
            token: reader.array()?,
        })
    }
}
