//! What can be estimated from buckets, of native and of classic histograms.

use super::folds::{Fold, Sum};
use super::sliding::outside_range;
use crate::histogram::{Histogram, Interval, Side};

/// Observations are taken to be spread evenly over a bucket, which in an exponential one means evenly
/// on a logarithmic scale.
impl Interval {
    fn is_exponential(&self) -> bool {
        matches!(self.side, Side::Negative | Side::Positive)
    }

    /// The value below which this share of its observations lie.
    fn value_at(&self, share: f64) -> f64 {
        if !self.is_exponential() {
            return self.lower + (self.upper - self.lower) * share;
        }
        let (lower, upper) = (self.lower.abs().log2(), self.upper.abs().log2());
        (lower + (upper - lower) * share).exp2().copysign(self.upper)
    }

    /// What an endless bucket holds is taken to lie at its endless side.
    fn share_below(&self, limit: f64) -> f64 {
        if limit <= self.lower {
            0.0
        } else if limit >= self.upper || self.lower == f64::NEG_INFINITY {
            1.0
        } else if self.is_exponential() {
            (limit / self.lower).log2() / (self.upper / self.lower).log2()
        } else {
            (limit - self.lower) / (self.upper - self.lower)
        }
    }

    fn middle(&self) -> f64 {
        if self.is_exponential() {
            (self.lower * self.upper).sqrt().copysign(self.upper)
        } else {
            (self.lower + self.upper) / 2.0
        }
    }

    /// A first bucket with a positive end is taken to start at zero.
    fn starting_at_zero(self) -> Self {
        if self.side == Side::Custom && self.lower == f64::NEG_INFINITY && self.upper > 0.0 {
            Self { lower: 0.0, ..self }
        } else {
            self
        }
    }
}

/// The buckets, narrowed to where their observations are likely to be.
fn likely_intervals(histogram: &Histogram) -> Vec<Interval> {
    let mut intervals = histogram.intervals();
    for each in &mut intervals {
        match (each.side, histogram.negative.is_empty(), histogram.positive.is_empty()) {
            (Side::Zero, true, false) => each.lower = 0.0,
            (Side::Zero, false, true) => each.upper = 0.0,
            _ => *each = each.starting_at_zero(),
        }
    }
    intervals
}

pub fn native_quantile(histogram: &Histogram, share: f64) -> f64 {
    if let Some(value) = outside_range(share) {
        return value;
    }
    if histogram.count == 0.0 {
        return f64::NAN;
    }
    // NaN observations are in no bucket, and rank above all others. Without any, the search begins at
    // the nearer end, which also decides on which side of a gap a quantile falls.
    let (mut intervals, from_top) = (likely_intervals(histogram), share >= 0.5 && !histogram.sum.is_nan());
    if from_top {
        intervals.reverse();
    }
    let (rank, mut passed) = (histogram.count * if from_top { 1.0 - share } else { share }, 0.0);
    for each in &intervals {
        if passed + each.count >= rank {
            let inside = (rank - passed) / each.count;
            return match (each.lower, each.upper) {
                (f64::NEG_INFINITY, finite) | (finite, f64::INFINITY) => finite,
                _ => each.value_at(if from_top { 1.0 - inside } else { inside }),
            };
        }
        passed += each.count;
    }
    intervals.last().filter(|_| !histogram.sum.is_nan()).map_or(f64::NAN, |each| each.upper)
}

pub fn native_fraction(histogram: &Histogram, lowest: f64, highest: f64) -> f64 {
    fraction(&likely_intervals(histogram), histogram.count, lowest, highest)
}

fn fraction(intervals: &[Interval], total: f64, lowest: f64, highest: f64) -> f64 {
    if total == 0.0 || lowest.is_nan() || highest.is_nan() {
        return f64::NAN;
    }
    let below =
        |limit| intervals.iter().fold(0.0, |sum, each| sum + each.count * each.share_below(limit)).min(total);
    if lowest >= highest { 0.0 } else { (below(highest) - below(lowest)) / total }
}

pub fn variance(histogram: &Histogram) -> f64 {
    let (mean, mut squares) = (histogram.sum / histogram.count, Sum::default());
    for each in histogram.intervals() {
        squares.absorb(&(each.count * (each.middle() - mean).powi(2)).into());
    }
    squares.value() / histogram.count
}

/// The observations below a limit, or above it. If any are cut off, the sum is estimated from the rest.
pub fn trimmed(histogram: &Histogram, limit: f64, keeps_lower: bool) -> Histogram {
    let mut kept = Histogram {
        count: 0.0,
        sum: 0.0,
        zero_count: 0.0,
        positive: Vec::new(),
        negative: Vec::new(),
        ..histogram.clone()
    };
    let mut is_whole = true;
    for each in likely_intervals(histogram) {
        let (share, middle) = part_kept(each, limit, keeps_lower, histogram.bounds.len());
        is_whole &= share == 1.0;
        let count = each.count * share;
        if count != 0.0 {
            kept.count += count;
            kept.sum += count * middle;
            match each.side {
                Side::Negative => kept.negative.push((each.index, count)),
                Side::Zero => kept.zero_count = count,
                Side::Positive | Side::Custom => kept.positive.push((each.index, count)),
            }
        }
    }
    kept.negative.reverse();
    if is_whole { histogram.clone() } else { kept }
}

/// The share of a bucket that is kept, and the value that stands for those observations.
fn part_kept(each: Interval, limit: f64, keeps_lower: bool, custom_bounds: usize) -> (f64, f64) {
    let below = each.share_below(limit);
    let (share, rest) = if keeps_lower {
        (below, Interval { upper: each.upper.min(limit), ..each })
    } else {
        (1.0 - below, Interval { lower: each.lower.max(limit), ..each })
    };
    // Prometheus keeps nothing of a first custom bucket where its endless side leaves the share in doubt.
    let is_first = each.side == Side::Custom && each.index == 0;
    if is_first && limit.is_finite() && (custom_bounds == 0 || (!keeps_lower && limit < each.lower)) {
        return (0.0, 0.0);
    }
    match (rest.lower, rest.upper) {
        (f64::NEG_INFINITY, finite) | (finite, f64::INFINITY) => (share, finite),
        _ => (share, rest.middle()),
    }
}

/// A classic histogram: each bucket's upper bound, and the count of observations up to it.
#[derive(Default)]
pub struct Classic(Vec<(f64, f64)>);

impl Classic {
    /// The buckets come in order of bound. Equal bounds, such as `le="1"` and `le="1.0"`, are added up.
    pub fn refill(&mut self, buckets: impl Iterator<Item = (f64, f64)>) {
        self.0.clear();
        for (bound, count) in buckets {
            match self.0.last_mut() {
                Some(last) if last.0 == bound => last.1 += count,
                _ => self.0.push((bound, count)),
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn total(&self) -> Option<f64> {
        self.0.last().filter(|last| last.0 == f64::INFINITY).map(|last| last.1)
    }

    fn interval(&self, place: usize) -> Interval {
        let (lower, before) = place.checked_sub(1).map_or((f64::NEG_INFINITY, 0.0), |before| self.0[before]);
        let (upper, count) = self.0[place];
        Interval { side: Side::Custom, index: place as i32, lower, upper, count: count - before }
            .starting_at_zero()
    }

    pub fn quantile(&mut self, share: f64) -> f64 {
        const ROUNDING: f64 = 1e-12;
        if let Some(value) = outside_range(share) {
            return value;
        }
        // Scrapes are not atomic, so a count may be below the one before it. It is raised to that, and a
        // rise that is only the rounding of a rate is taken back.
        let mut highest = f64::NEG_INFINITY;
        for (_, count) in &mut self.0 {
            if *count - highest > ROUNDING * count.abs() || *count == f64::INFINITY {
                highest = *count;
            }
            if !count.is_nan() {
                *count = highest;
            }
        }
        let Some(total) = self.total().filter(|&total| total.abs() > 0.0 && self.0.len() > 1) else {
            return f64::NAN;
        };
        let (rank, last) = (share * total, self.0.len() - 1);
        let place = self.0[..last].iter().position(|bucket| bucket.1 >= rank).unwrap_or(last);
        let each = self.interval(place);
        match (each.lower, each.upper) {
            (f64::NEG_INFINITY, finite) | (finite, f64::INFINITY) => finite,
            _ => each
                .value_at((rank - place.checked_sub(1).map_or(0.0, |before| self.0[before].1)) / each.count),
        }
    }

    pub fn fraction(&self, lowest: f64, highest: f64) -> f64 {
        let intervals: Vec<_> = (0..self.0.len()).map(|place| self.interval(place)).collect();
        self.total().map_or(f64::NAN, |total| fraction(&intervals, total, lowest, highest))
    }
}
