//! One series' samples, and which of them lie in (t - width, t] for each time t of a grid.

use std::ops::Range;

use super::grid::{Grid, MILLISECOND_NS};
use super::vector::{Value, is_histogram};
use crate::histogram::Histogram;
use crate::samples::histogram_place;

/// Columns of equal length. Those of one series are in time order.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    pub times_ns: &'a [i64],
    pub values: &'a [f64],
    pub histograms: &'a [Histogram],
    /// Where rows summarise buckets: how many samples each stands for.
    pub weights: Option<&'a [f64]>,
    /// What a counter lost to resets since the row before, or NaN if no sample lies between the two.
    pub lost: Option<&'a [f64]>,
    /// Where a metric is cut into several series: the times of its samples before and after each row,
    /// if another series has them. Elsewhere they are the least and the greatest number.
    pub earlier_ns: Option<&'a [i64]>,
    pub later_ns: Option<&'a [i64]>,
}

impl<'a> Columns<'a> {
    #[inline]
    pub fn slice(self, rows: Range<usize>) -> Self {
        Self {
            times_ns: &self.times_ns[rows.clone()],
            values: &self.values[rows.clone()],
            histograms: self.histograms,
            weights: self.weights.map(|column| &column[rows.clone()]),
            lost: self.lost.map(|column| &column[rows.clone()]),
            earlier_ns: self.earlier_ns.map(|column| &column[rows.clone()]),
            later_ns: self.later_ns.map(|column| &column[rows]),
        }
    }

    #[inline]
    pub fn histogram(&self, row: usize) -> Option<&'a Histogram> {
        histogram_place(self.values[row]).and_then(|place| self.histograms.get(place))
    }

    #[inline]
    pub fn value(&self, row: usize) -> Value {
        self.histogram(row).map_or(Value::Float(self.values[row]), |histogram| histogram.clone().into())
    }

    /// Calls `work` with only the rows whose values are `wanted`, which all numbers are.
    pub fn keeping<T>(self, wanted: impl Fn(f64) -> bool, work: impl FnOnce(Columns) -> T) -> T {
        // Unlike `any`, this fold is vectorised.
        if !self.values.iter().fold(false, |found, value| found | value.is_nan()) {
            return work(Self { histograms: &[], ..self });
        }
        fn only<V: Copy>(column: &[V], kept: &[bool]) -> Vec<V> {
            column.iter().zip(kept).filter_map(|(&each, &is_kept)| is_kept.then_some(each)).collect()
        }
        let kept: Vec<bool> = self.values.iter().map(|&value| wanted(value)).collect();
        let [weights, lost] =
            [self.weights, self.lost].map(|column| column.map(|column| only(column, &kept)));
        let [earlier_ns, later_ns] =
            [self.earlier_ns, self.later_ns].map(|column| column.map(|column| only(column, &kept)));
        work(Columns {
            times_ns: &only(self.times_ns, &kept),
            values: &only(self.values, &kept),
            histograms: self.histograms,
            weights: weights.as_deref(),
            lost: lost.as_deref(),
            earlier_ns: earlier_ns.as_deref(),
            later_ns: later_ns.as_deref(),
        })
    }

    /// Whether another series has some of the metric's samples in the window: before its own, and after.
    #[inline]
    pub fn shared_ends(&self, window: Window) -> [bool; 2] {
        [
            self.earlier_ns.is_some_and(|times_ns| times_ns[window.first] > window.start_ns),
            self.later_ns.is_some_and(|times_ns| times_ns[window.last] <= window.end_ns.min(i64::MAX - 1)),
        ]
    }

    /// For how long before each row another series had the metric. A series that comes back begins with a
    /// sample of the other's, which says so by being its own `later_ns`.
    pub fn foreign_times(&self) -> Option<Tally> {
        let (times_ns, later_ns) = (self.times_ns, self.later_ns?);
        Some(Tally::of((0..times_ns.len()).map(|row| {
            if row > 0 && later_ns[row] == times_ns[row] {
                (times_ns[row] - times_ns[row - 1]) as f64
            } else {
                0.0
            }
        })))
    }

    /// How many samples a stretch of rows stands for.
    #[inline]
    pub fn weigher(&self) -> impl Fn(Range<usize>) -> f64 + use<> {
        let running = self.weights.map(|weights| Tally::of(weights.iter().copied()));
        move |rows| running.as_ref().map_or(rows.len() as u32 as f64, |running| running.within(rows))
    }

    /// What a stretch of rows holds.
    #[inline]
    pub fn sorter(&self) -> impl Fn(Range<usize>) -> Content + use<> {
        let marks = self.values.iter().map(|&value| f64::from(is_histogram(value)));
        let running = (!self.histograms.is_empty()).then(|| Tally::of(marks));
        move |rows| match running.as_ref().map_or(0, |running| running.within(rows.clone()) as usize) {
            0 => Content::Floats,
            count if count == rows.len() => Content::Histograms,
            _ => Content::Both,
        }
    }
}

pub enum Content {
    Floats,
    Histograms,
    Both,
}

/// Running totals of whole numbers, whose differences are exact.
pub struct Tally(Vec<f64>);

impl Tally {
    pub fn of(numbers: impl Iterator<Item = f64>) -> Self {
        let running = numbers.scan(0.0, |total, number| {
            *total += number;
            Some(*total)
        });
        Self([0.0].into_iter().chain(running).collect())
    }

    #[inline]
    pub fn within(&self, rows: Range<usize>) -> f64 {
        self.0[rows.end] - self.0[rows.start]
    }
}

/// The rows from `first` to `last` lie in (`start_ns`, `end_ns`].
#[derive(Clone, Copy)]
pub struct Window {
    pub step: u32,
    pub first: usize,
    pub last: usize,
    pub start_ns: i64,
    pub end_ns: i64,
}

impl Window {
    #[inline]
    pub fn rows(self) -> Range<usize> {
        self.first..self.last + 1
    }

    /// Each stands for itself and the row before it.
    #[inline]
    pub fn pairs(self) -> Range<usize> {
        self.first + 1..self.last + 1
    }
}

/// The windows that are asked for.
#[derive(Clone, Copy)]
pub struct Frame {
    pub grid: Grid,
    pub width_ms: i64,
}

impl Frame {
    /// Only those that hold a sample. The steps of a gap are skipped, not tried.
    #[inline]
    pub fn windows<'a>(&self, times_ns: &'a [i64]) -> Windows<'a> {
        Windows { frame: *self, steps: 0..self.grid.steps, times_ns, first: 0, stop: 0 }
    }
}

pub struct Windows<'a> {
    frame: Frame,
    steps: Range<u32>,
    times_ns: &'a [i64],
    first: usize,
    stop: usize,
}

impl Iterator for Windows<'_> {
    type Item = Window;

    #[inline(always)]
    fn next(&mut self) -> Option<Window> {
        let (Frame { grid, width_ms }, steps, times_ns) = (self.frame, &mut self.steps, self.times_ns);
        loop {
            let step = steps.next()?;
            let end_ms = grid.time_ms(step);
            let (start_ns, end_ns) =
                ((end_ms - width_ms).saturating_mul(MILLISECOND_NS), end_ms.saturating_mul(MILLISECOND_NS));
            while times_ns.get(self.stop).is_some_and(|&time_ns| time_ns <= end_ns) {
                self.stop += 1;
            }
            while times_ns.get(self.first).is_some_and(|&time_ns| time_ns <= start_ns) {
                self.first += 1;
            }
            if self.first < self.stop {
                return Some(Window { step, first: self.first, last: self.stop - 1, start_ns, end_ns });
            }
            let next_ms = times_ns.get(self.stop)?.div_euclid(MILLISECOND_NS);
            steps.start = steps.start.max(grid.steps_before(next_ms));
        }
    }
}
