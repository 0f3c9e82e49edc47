//! Windows that move forwards over a series' rows. Each row is worked on a fixed number of times, however
//! many windows it lies in.

use std::cmp::Ordering;
use std::ops::Range;

use super::folds::{Fold, HistogramSum};
use super::meter::Meter;
use crate::error::Result;
use crate::histogram::Histogram;

/// Folds windows without ever taking a value back out, which one NaN or huge value would spoil for good.
///
/// The window is cut at `split`. The rows after it are folded as they come. For each row before it, the
/// fold from there to the cut is kept. When the window's start passes the cut, the cut moves to its end.
#[derive(Default)]
pub struct Sliding<T> {
    /// Entry `i` folds the `i + 1` rows before `split`.
    before: Vec<T>,
    after: T,
    split: usize,
    stop: usize,
}

impl<T: Fold> Sliding<T> {
    /// Neither end of `rows` lies before that of the last call.
    #[inline]
    pub fn fold(&mut self, rows: Range<usize>, of_row: impl Fn(usize) -> T) -> T {
        if rows.start > self.split {
            self.before.clear();
            let mut rest = T::default();
            for row in (rows.start..self.stop).rev() {
                let mut from_here = of_row(row);
                from_here.absorb(&rest);
                self.before.push(from_here.clone());
                rest = from_here;
            }
            self.stop = self.stop.max(rows.start);
            (self.split, self.after) = (self.stop, T::default());
        }
        let mut after = std::mem::take(&mut self.after);
        (self.stop..rows.end).for_each(|row| after.absorb(&of_row(row)));
        (self.after, self.stop) = (after, rows.end);
        if rows.start == self.split {
            return self.after.clone();
        }
        let mut whole = self.before[self.split - rows.start - 1].clone();
        whole.absorb(&self.after);
        whole
    }
}

impl Sliding<HistogramSum> {
    /// Where the order matters it is that of time, so that no sum depends on the windows before it.
    pub fn sum<'a>(
        &mut self,
        rows: Range<usize>,
        of_row: impl Fn(usize) -> Option<&'a Histogram>,
        meter: &mut Meter,
    ) -> Result<HistogramSum> {
        let mut sum = self.fold(rows.clone(), |row| of_row(row).map(HistogramSum::from).unwrap_or_default());
        if sum.is_uneven {
            meter.spend(rows.len() * sum.memory_bytes() / 8)?;
            sum = HistogramSum::default();
            rows.filter_map(of_row).for_each(|histogram| sum.add(histogram));
        }
        Ok(sum)
    }
}

/// The order of quantiles, in which NaN is the lowest.
#[inline]
pub fn nan_first(one: f64, two: f64) -> Ordering {
    one.partial_cmp(&two).unwrap_or_else(|| two.is_nan().cmp(&one.is_nan()))
}

/// The quantile of `count` values, of which `ranked` gives the one that has so many before it.
pub fn quantile(share: f64, count: usize, mut ranked: impl FnMut(usize) -> f64) -> f64 {
    outside_range(share).unwrap_or_else(|| {
        let rank = share * (count - 1) as f64;
        let (below, weight) = (rank as usize, rank.fract());
        ranked(below) * (1.0 - weight) + ranked((below + 1).min(count - 1)) * weight
    })
}

/// The quantile of a share that is not between 0 and 1.
#[inline]
pub fn outside_range(share: f64) -> Option<f64> {
    (!(0.0..=1.0).contains(&share)).then_some(share * f64::INFINITY)
}

/// A window's values by rank. The series is sorted once, and a Fenwick tree counts the places in that
/// order which the window fills.
pub struct Ranked {
    sorted: Vec<f64>,
    places: Vec<u32>,
    tree: Vec<i32>,
    rows: Range<usize>,
}

impl Ranked {
    pub const BYTES_PER_ROW: usize = 32;

    pub fn new(values: &[f64]) -> Self {
        let mut order: Vec<(f64, u32)> = values.iter().copied().zip(0..).collect();
        order.sort_unstable_by(|one, two| nan_first(one.0, two.0));
        let mut places = vec![0; values.len()];
        order.iter().zip(0..).for_each(|(&(_, row), place)| places[row as usize] = place);
        let sorted = order.into_iter().map(|each| each.0).collect();
        Self { sorted, places, tree: vec![0; values.len().next_power_of_two() + 1], rows: 0..0 }
    }

    /// Neither end of `rows` lies before that of the last call.
    pub fn move_to(&mut self, rows: Range<usize>) {
        (self.rows.start..rows.start.min(self.rows.end)).for_each(|row| self.count(row, -1));
        (self.rows.end.max(rows.start)..rows.end).for_each(|row| self.count(row, 1));
        self.rows = rows;
    }

    fn count(&mut self, row: usize, change: i32) {
        let mut node = self.places[row] as usize + 1;
        while node < self.tree.len() {
            self.tree[node] += change;
            node += node & node.wrapping_neg();
        }
    }

    fn value(&self, rank: usize) -> f64 {
        let (mut place, mut left, mut stride) = (0, rank as i32, self.tree.len() / 2);
        while stride > 0 {
            let passed = self.tree[place + stride];
            // This is written without a branch, which the processor would guess wrong half of the time.
            let passes = passed <= left;
            left -= passed * i32::from(passes);
            place += stride * usize::from(passes);
            stride /= 2;
        }
        self.sorted[place]
    }

    pub fn quantile(&self, share: f64) -> f64 {
        quantile(share, self.rows.len(), |rank| self.value(rank))
    }

    /// The median of the distances from the median.
    pub fn median_deviation(&self) -> f64 {
        let (count, median) = (self.rows.len(), self.quantile(0.5));
        if self.value(0).is_nan() || !median.is_finite() {
            return f64::NAN;
        }
        quantile(0.5, count, |rank| {
            // The `rank + 1` nearest values are neighbours in the order, so only their start is sought.
            let (mut low, mut high) = (0, count - rank - 1);
            while low < high {
                let start = low.midpoint(high);
                if median - self.value(start) > self.value(start + rank + 1) - median {
                    low = start + 1;
                } else {
                    high = start;
                }
            }
            (median - self.value(low)).max(self.value(low + rank) - median)
        })
    }
}
