//! A *unit*: the messages of one call, which are placed together, and for an atomic write its changes of metadata.

use super::Receipts;
use crate::format::draft::Draft;
use crate::write::{NewTopic, OffsetCommit, WriteChanges};

#[derive(Clone, Copy)]
pub(super) struct Unit<'a> {
    pub drafts: &'a [Draft<'a>],
    pub kind: UnitKind<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum UnitKind<'a> {
    /// A put or a batch. Its duplicates are left out, and the other messages are stored.
    Batch,
    /// An atomic write, with its offset commits and new topics. One duplicate drops all of it.
    Atomic(&'a WriteChanges<'a>),
}

/// Puts keep their call order within a lane, and never wait for those of the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Ordinary,
    /// The embedder's own writes: see `Write::privileged`.
    Privileged,
}

impl Lane {
    pub(super) const ALL: [Self; 2] = [Self::Ordinary, Self::Privileged];
}

impl<'a> UnitKind<'a> {
    #[inline]
    pub(super) fn lane(self) -> Lane {
        match self {
            Self::Atomic(changes) if changes.is_privileged => Lane::Privileged,
            _ => Lane::Ordinary,
        }
    }

    #[inline]
    pub(super) fn commits(self) -> &'a [OffsetCommit<'a>] {
        match self {
            Self::Batch => &[],
            Self::Atomic(changes) => &changes.commits,
        }
    }

    #[inline]
    pub(super) fn new_topics(self) -> &'a [NewTopic<'a>] {
        match self {
            Self::Batch => &[],
            Self::Atomic(changes) => &changes.new_topics,
        }
    }
}

/// What became of a unit.
#[derive(Clone, Default)]
pub(crate) struct Placed {
    /// One for each message. An atomic write that is a duplicate has only those of `duplicate_indices`.
    pub receipts: Receipts,
    /// In an atomic write that is a duplicate, the messages whose ids had been seen.
    pub duplicate_indices: Vec<usize>,
    /// The call is acknowledged once the log is, up to this offset.
    pub end: u64,
}

impl Placed {
    /// Whether some messages were left out, because their ids had been seen.
    #[inline]
    pub(super) fn has_duplicates(&self) -> bool {
        self.receipts.iter().any(|receipt| receipt.duplicate)
    }
}
