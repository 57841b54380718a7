//! The leases of 64 consecutive queue offsets, packed so that a million messages in flight take about 50 MB.

use super::lease::Lease;
use crate::broker::core::reserve::Load;

/// A page has the offsets from a multiple of this on.
const PAGE_LEN: u64 = u64::BITS as u64;
const NO_COPY: u64 = u64::MAX;

/// The first offset of the page that has `offset`.
pub fn start_of_page(offset: u64) -> u64 {
    offset - offset % PAGE_LEN
}

#[derive(Debug, PartialEq, Eq)]
pub struct Page {
    start: u64,
    /// Bit `n` is set if the offset `start + n` has a lease.
    occupied: u64,
    /// In the order of their offsets.
    leases: Vec<PackedLease>,
}

/// A [`Lease`] without its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct PackedLease {
    log_offset: u64,
    copy: u64,
    received_at: i64,
    visible_at: i64,
    hidden_at: i64,
    size: u32,
    attempt: u32,
}

impl PackedLease {
    fn of(lease: &Lease) -> Self {
        Self {
            log_offset: lease.log_offset,
            copy: lease.copy.unwrap_or(NO_COPY),
            received_at: lease.received_at,
            visible_at: lease.visible_at,
            hidden_at: lease.hidden_at,
            size: lease.size,
            attempt: lease.attempt,
        }
    }

    fn at(&self, offset: u64) -> Lease {
        Lease {
            offset,
            log_offset: self.log_offset,
            copy: (self.copy != NO_COPY).then_some(self.copy),
            received_at: self.received_at,
            visible_at: self.visible_at,
            hidden_at: self.hidden_at,
            size: self.size,
            attempt: self.attempt,
        }
    }
}

/// The sums and the extremes of a page's leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub load: Load,
    pub first_visible_at: i64,
    pub last_hidden_at: i64,
    pub min_log_offset: u64,
}

impl Page {
    pub fn new(start: u64) -> Self {
        Self {
            start,
            occupied: 0,
            leases: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.leases.is_empty()
    }

    /// The index of the lease of `offset`, or else the index that it would have.
    fn find(&self, offset: u64) -> Result<usize, usize> {
        let bit = 1 << (offset - self.start);
        let index = (self.occupied & (bit - 1)).count_ones() as usize;
        if self.occupied & bit == 0 {
            Err(index)
        } else {
            Ok(index)
        }
    }

    pub fn get(&self, offset: u64) -> Option<Lease> {
        let index = self.find(offset).ok()?;
        Some(self.leases[index].at(offset))
    }

    /// The leases in the order of their offsets.
    pub fn leases(&self) -> impl Iterator<Item = Lease> {
        let mut unvisited = self.occupied;
        self.leases.iter().map(move |packed| {
            let offset = self.start + u64::from(unvisited.trailing_zeros());
            unvisited &= unvisited - 1;
            packed.at(offset)
        })
    }

    /// Adds the lease, or replaces that of the same offset.
    pub fn insert(&mut self, lease: &Lease) {
        match self.find(lease.offset) {
            Ok(index) => self.leases[index] = PackedLease::of(lease),
            Err(index) => self.leases.insert(index, PackedLease::of(lease)),
        }
        self.occupied |= 1 << (lease.offset - self.start);
    }

    pub fn remove(&mut self, offset: u64) {
        let Ok(index) = self.find(offset) else { return };
        self.leases.remove(index);
        self.occupied &= !(1 << (offset - self.start));
        if self.leases.len() < self.leases.capacity() / 4 {
            self.leases.shrink_to(2 * self.leases.len());
        }
    }

    /// `None` if the page is empty.
    pub fn summary(&self) -> Option<Summary> {
        let leases = self.leases.iter();
        Some(Summary {
            load: Load {
                count: self.leases.len() as u64,
                bytes: leases.clone().map(|lease| u64::from(lease.size)).sum(),
            },
            first_visible_at: leases.clone().map(|lease| lease.visible_at).min()?,
            last_hidden_at: leases.clone().map(|lease| lease.hidden_at).max()?,
            min_log_offset: leases.map(|lease| lease.log_offset).min()?,
        })
    }
}
