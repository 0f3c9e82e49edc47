//! What an operation uses, so that its query can be stopped for its time or its size.

use std::collections::BTreeSet;

use crate::error::Result;

// The limits are Python's, and taking the GIL may mean waiting for it, so they are asked seldom.
const WORK_BETWEEN_CHECKS: usize = 1 << 21;
const UNRESERVED_BYTES: usize = 1 << 19;

pub const MIXED_TYPES: &str = "Some points are left out, as they would combine floats with histograms";
pub const MIXED_SCHEMAS: &str =
    "Some points are left out, as they would combine exponential with custom buckets";
pub const MIXED_KINDS: &str =
    "Some points are left out, as a classic and a native histogram have the same labels";

pub trait Limits {
    /// Fails if the time is up, if a vector may not have this many points, or if there is no more memory.
    fn check(&self, points: usize, more_bytes: usize) -> Result<()>;
}

/// Serves one operation.
pub struct Meter<'a> {
    limits: &'a dyn Limits,
    work: usize,
    held_bytes: usize,
    reserved_bytes: usize,
    borrowed_bytes: usize,
    points: usize,
    pub warnings: BTreeSet<&'static str>,
}

impl<'a> Meter<'a> {
    pub fn new(limits: &'a dyn Limits) -> Self {
        Self {
            limits,
            work: 0,
            held_bytes: 0,
            reserved_bytes: 0,
            borrowed_bytes: 0,
            points: 0,
            warnings: BTreeSet::new(),
        }
    }

    /// A unit of work is about what one sample takes.
    #[inline]
    pub fn spend(&mut self, work: usize) -> Result<()> {
        self.work += work;
        if self.work < WORK_BETWEEN_CHECKS { Ok(()) } else { self.check(0) }
    }

    /// The operation has this much more memory, until it ends.
    pub fn hold(&mut self, bytes: usize) -> Result<()> {
        self.held_bytes += bytes;
        if self.held_bytes < self.reserved_bytes + UNRESERVED_BYTES {
            return Ok(());
        }
        // Lists grow by doubling, and so does the reservation.
        let more_bytes = 2 * self.held_bytes - self.reserved_bytes;
        self.reserved_bytes += more_bytes;
        self.check(more_bytes)
    }

    /// For memory that is used again and again: only growth past `held_bytes` counts.
    pub fn hold_up_to(&mut self, bytes: usize, held_bytes: &mut usize) -> Result<()> {
        let more = bytes.saturating_sub(*held_bytes);
        *held_bytes += more;
        self.hold(more)
    }

    /// For memory that the work on one series needs, and gives back.
    pub fn borrow(&mut self, bytes: usize) -> Result<()> {
        let more = bytes.saturating_sub(self.borrowed_bytes);
        self.borrowed_bytes += more;
        self.hold(more)
    }

    pub fn result_has(&mut self, points: usize) {
        self.points = points;
    }

    /// Passes on a histogram that was combined from others, and warns if they did not fit together.
    pub fn combined<T>(&mut self, histogram: Option<T>) -> Option<T> {
        if histogram.is_none() {
            self.warnings.insert(MIXED_SCHEMAS);
        }
        histogram
    }

    #[cold]
    fn check(&mut self, more_bytes: usize) -> Result<()> {
        self.work = 0;
        self.limits.check(self.points, more_bytes)
    }
}
