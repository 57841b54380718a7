//! The content of a backup's `mqstore/backup`.

use super::{Reader, sealed};

pub(crate) const MAGIC: [u8; 8] = *b"MQSBACK\n";

#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    /// What the copy's log has beyond this offset was put to it by someone else.
    pub copied_to: u64,
    /// That of the store which is copied.
    pub token: [u8; 4],
}

impl Origin {
    pub fn encode(&self) -> Vec<u8> {
        sealed::seal(MAGIC, &[&self.copied_to.to_be_bytes()[..], &self.token].concat())
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(sealed::open(MAGIC, bytes).ok()?);
        Some(Self { copied_to: reader.u64()?, token: reader.array()? })
    }
}
