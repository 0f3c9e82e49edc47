//! Summaries of values that can be joined, so that one serves windows in time and groups of series alike.

use crate::histogram::Histogram;

/// The default summarises nothing.
pub trait Fold: Clone + Default {
    fn absorb(&mut self, later: &Self);
}

/// What each addition rounds away is added up apart, so large values that cancel do not swallow small ones.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    rounded: f64,
    remainder: f64,
}

impl From<f64> for Sum {
    #[inline]
    fn from(value: f64) -> Self {
        Self { rounded: value, remainder: 0.0 }
    }
}

impl Fold for Sum {
    #[inline]
    fn absorb(&mut self, later: &Self) {
        let total = self.rounded + later.rounded;
        let taken = total - self.rounded;
        self.remainder += (self.rounded - (total - taken)) + (later.rounded - taken) + later.remainder;
        self.rounded = total;
    }
}

impl Sum {
    #[inline]
    pub fn value(&self) -> f64 {
        // The remainder is NaN once the sum is infinite.
        if self.remainder.is_finite() { self.rounded + self.remainder } else { self.rounded }
    }
}

/// A sum for a mean, which is finite even where the sum is too large for a float.
#[derive(Clone, Copy, Debug, Default)]
pub struct WideSum {
    ordinary: Sum,
    huge: Sum,
}

const HUGE: f64 = 1e280;
const HUGE_UNIT: f64 = (1u128 << 64) as f64;

impl From<f64> for WideSum {
    #[inline]
    fn from(value: f64) -> Self {
        if value.abs() < HUGE {
            Self { ordinary: value.into(), ..Self::default() }
        } else {
            Self { huge: (value / HUGE_UNIT).into(), ..Self::default() }
        }
    }
}

impl Fold for WideSum {
    #[inline]
    fn absorb(&mut self, later: &Self) {
        self.ordinary.absorb(&later.ordinary);
        if later.huge.rounded != 0.0 || later.huge.remainder != 0.0 {
            self.huge.absorb(&later.huge);
        }
    }
}

impl WideSum {
    pub fn over(&self, count: f64) -> f64 {
        self.ordinary.value() / count + self.huge.value() / count * HUGE_UNIT
    }
}

/// The highest or lowest value, and the last row that has it. NaN loses to any number.
#[derive(Clone, Copy, Debug)]
pub struct Extreme<const HIGHEST: bool> {
    pub value: f64,
    pub row: usize,
}

impl<const HIGHEST: bool> Default for Extreme<HIGHEST> {
    #[inline]
    fn default() -> Self {
        f64::NAN.into()
    }
}

impl<const HIGHEST: bool> From<f64> for Extreme<HIGHEST> {
    #[inline]
    fn from(value: f64) -> Self {
        Self { value, row: 0 }
    }
}

impl<const HIGHEST: bool> Fold for Extreme<HIGHEST> {
    #[inline]
    fn absorb(&mut self, later: &Self) {
        let wins = if HIGHEST { later.value >= self.value } else { later.value <= self.value };
        if wins || (self.value.is_nan() && (later.row >= self.row || !later.value.is_nan())) {
            *self = *later;
        }
    }
}

/// The values' mean, and the sum of their squared distances from it.
///
/// The mean is kept as an offset from one of the values, so that large values which differ little keep
/// their digits, and equal values have no spread at all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    count: f64,
    anchor: f64,
    offset: f64,
    squares: f64,
}

impl From<f64> for Spread {
    #[inline]
    fn from(value: f64) -> Self {
        Self {
            count: 1.0,
            anchor: value,
            offset: 0.0,
            squares: if value.is_finite() { 0.0 } else { f64::NAN },
        }
    }
}

impl Spread {
    #[inline]
    pub fn variance(&self) -> f64 {
        self.squares / self.count
    }

    #[inline]
    fn distance_to(&self, other: &Self) -> f64 {
        (other.anchor - self.anchor) + (other.offset - self.offset)
    }
}

impl Fold for Spread {
    #[inline]
    fn absorb(&mut self, later: &Self) {
        if self.count == 0.0 {
            *self = *later;
        } else if later.count > 0.0 {
            let (distance, share) = (self.distance_to(later), later.count / (self.count + later.count));
            self.squares += later.squares + distance * distance * self.count * share;
            self.offset += distance * share;
            self.count += later.count;
        }
    }
}

/// The least-squares line through samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    times: Spread,
    values: Spread,
    products: f64,
}

impl Trend {
    #[inline]
    pub fn of(time_s: f64, value: f64) -> Self {
        Self { times: time_s.into(), values: value.into(), products: 0.0 }
    }

    #[inline]
    pub fn slope(&self) -> f64 {
        // No line goes through an infinite value.
        if self.values.squares.is_nan() { f64::NAN } else { self.products / self.times.squares }
    }

    pub fn value_at(&self, time_s: f64) -> f64 {
        self.values.anchor + (self.values.offset + self.slope() * self.times.distance_to(&time_s.into()))
    }
}

impl Fold for Trend {
    fn absorb(&mut self, later: &Self) {
        let (ours, theirs) = (self.times.count, later.times.count);
        self.products += later.products;
        if ours > 0.0 && theirs > 0.0 {
            let distances = self.times.distance_to(&later.times) * self.values.distance_to(&later.values);
            self.products += distances * (ours * theirs / (ours + theirs));
        }
        self.times.absorb(&later.times);
        self.values.absorb(&later.values);
    }
}

/// For what only counts its values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nothing;

impl From<f64> for Nothing {
    #[inline]
    fn from(_: f64) -> Self {
        Self
    }
}

impl Fold for Nothing {
    fn absorb(&mut self, _: &Self) {}
}

#[derive(Clone, Debug, Default)]
pub struct HistogramSum {
    buckets: Option<Histogram>,
    count: WideSum,
    sum: WideSum,
    /// Exponential and custom buckets have met, and have no sum.
    is_mixed: bool,
    /// Zero buckets of several widths have met, and the width of their sum depends on the order.
    pub is_uneven: bool,
}

impl From<&Histogram> for HistogramSum {
    #[inline]
    fn from(histogram: &Histogram) -> Self {
        let mut total = Self::default();
        total.add(histogram);
        total
    }
}

impl HistogramSum {
    pub fn add(&mut self, histogram: &Histogram) {
        self.count.absorb(&histogram.count.into());
        self.sum.absorb(&histogram.sum.into());
        self.add_buckets(histogram);
    }

    fn add_buckets(&mut self, histogram: &Histogram) {
        self.is_uneven |=
            self.buckets.as_ref().is_some_and(|ours| ours.zero_threshold != histogram.zero_threshold);
        self.buckets =
            self.buckets.take().map_or_else(|| Some(histogram.clone()), |ours| ours.plus(histogram));
        self.is_mixed |= self.buckets.is_none();
    }

    pub fn memory_bytes(&self) -> usize {
        self.buckets.as_ref().map_or(0, Histogram::memory_bytes)
    }

    /// The sum, or with another `divisor` than 1 the mean.
    pub fn over(self, divisor: f64) -> Option<Histogram> {
        let buckets = self.buckets.filter(|_| !self.is_mixed)?.divided_by(divisor);
        Some(Histogram { count: self.count.over(divisor), sum: self.sum.over(divisor), ..buckets })
    }
}

impl Fold for HistogramSum {
    fn absorb(&mut self, later: &Self) {
        self.count.absorb(&later.count);
        self.sum.absorb(&later.sum);
        self.is_mixed |= later.is_mixed;
        self.is_uneven |= later.is_uneven;
        if let Some(histogram) = &later.buckets {
            self.add_buckets(histogram);
        }
    }
}
