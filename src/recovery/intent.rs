//! Why a store is being opened, which decides what recovery may change and what it rebuilds.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    /// An open without the lock, of a store that another process may be writing.
    ReadOnly,
    /// A read-only open that leaves the queues as it finds them, since a repair needs to know what they contained.
    PlanRepair,
    /// An open like [`Self::PlanRepair`] by a caller that has locked the store, so that no writer can be running.
    Examine,
    /// The ordinary writable open.
    Write,
    /// A writable open that rebuilds the queues, because the previous attempt's replay found a gap in one.
    FillGap,
    /// A writable open that rebuilds queues and index.
    Rebuild,
    /// A writable open that rebuilds queues and index, after a repair has filled the holes in the log.
    FinishRepair,
    /// A writable open of a backup, whose log's tail has just been copied there and synced.
    Backup,
}

impl Intent {
    /// Whether the open changes no file.
    pub fn is_read_only(self) -> bool {
        self == Self::ReadOnly || self.is_for_repair()
    }

    /// Whether the open examines the store for a repair that has yet to be made.
    pub fn is_for_repair(self) -> bool {
        matches!(self, Self::PlanRepair | Self::Examine)
    }

    /// Whether the caller does not have the lock, so that another process may be writing the store.
    pub(super) fn is_unlocked(self) -> bool {
        matches!(self, Self::ReadOnly | Self::PlanRepair)
    }

    /// Whether queues and index are rebuilt from the whole log, whatever state they are in.
    pub(super) fn rebuilds_all(self) -> bool {
        matches!(self, Self::Rebuild | Self::FinishRepair)
    }
}
