//! Aggregation across series.

use super::folds::{Extreme, Fold, HistogramSum, Nothing, Spread, Sum, WideSum};
use super::grouping::{Grouping, Numbering};
use super::meter::{MIXED_TYPES, Meter};
use super::ranking;
use super::vector::{Builder, Points, Series, Value, Vector};
use crate::error::Result;
use crate::labels::Labels;

pub use ranking::count_values;

/// Any operator but `count_values`.
pub fn aggregate(
    operator: &str,
    grouping: Grouping,
    vector: &Vector,
    parameter: Option<&Vector>,
    meter: &mut Meter,
) -> Result<Vector> {
    match (operator, parameter.map(Vector::floats)) {
        (_, None) => Aggregator::new(operator, grouping)?.finish_with(vector, meter),
        ("quantile", Some(shares)) => ranking::quantiles(vector, &grouping, shares, meter),
        ("limit_ratio", Some(ratios)) => ranking::limit_ratio(vector, ratios, meter),
        (_, Some(limits)) => ranking::first_few(operator, vector, &grouping, limits, meter),
    }
}

/// For each group, a cell at each step from its first point to its last. A cell counts its values.
#[derive(Default)]
struct Table<T> {
    groups: Vec<Stretch<T>>,
}

#[derive(Clone, Default)]
struct Stretch<T> {
    first_step: u32,
    cells: Vec<(u32, T)>,
}

impl<T: Clone + Default> Table<T> {
    /// The group's stretch, made to cover these steps. What it grew by is added to `size_bytes`.
    fn covering(&mut self, group: usize, first: u32, last: u32, size_bytes: &mut usize) -> &mut Stretch<T> {
        if self.groups.len() <= group {
            self.groups.resize(group + 1, Stretch::default());
        }
        let stretch = &mut self.groups[group];
        let before = stretch.cells.len();
        if before == 0 {
            stretch.first_step = first;
        } else if first < stretch.first_step {
            stretch.cells.splice(..0, (first..stretch.first_step).map(|_| Default::default()));
            stretch.first_step = first;
        }
        let length = stretch.cells.len().max((last - stretch.first_step) as usize + 1);
        stretch.cells.resize(length, Default::default());
        *size_bytes += size_of::<(u32, T)>() * (length - before);
        stretch
    }

    /// The group's steps that have values, with their number and their fold.
    fn take(&mut self, group: usize) -> impl Iterator<Item = (u32, f64, T)> + use<T> {
        let Stretch { first_step, cells } =
            self.groups.get_mut(group).map(std::mem::take).unwrap_or_default();
        (first_step..)
            .zip(cells)
            .filter(|(_, cell)| cell.0 > 0)
            .map(|(step, (count, fold))| (step, count.into(), fold))
    }
}

trait Floats: Send + Sync {
    fn add(&mut self, group: usize, series: Series, size_bytes: &mut usize);
    fn take(&mut self, group: usize) -> Vec<(u32, f64)>;
}

/// The function gives a cell's value from its fold and its count.
impl<T: Fold + From<f64> + Send + Sync> Floats for (Table<T>, fn(T, f64) -> f64) {
    fn add(&mut self, group: usize, series: Series, size_bytes: &mut usize) {
        let (Some(&first), Some(&last)) = (series.steps.first(), series.steps.last()) else { return };
        let Stretch { first_step, cells } = self.0.covering(group, first, last, size_bytes);
        for (step, &value) in series.steps.iter().zip(series.values) {
            let (count, fold) = &mut cells[(step - *first_step) as usize];
            *count += 1;
            fold.absorb(&value.into());
        }
    }

    fn take(&mut self, group: usize) -> Vec<(u32, f64)> {
        self.0.take(group).map(|(step, count, fold)| (step, self.1(fold, count))).collect()
    }
}

fn folding<T: Fold + From<f64> + Send + Sync + 'static>(finish: fn(T, f64) -> f64) -> Box<dyn Floats> {
    Box::new((Table::<T>::default(), finish))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OnHistograms {
    Ignore,
    Count,
    Sum,
    Average,
}

/// An aggregation that takes one series at a time, and keeps only a fold for each group and step.
pub struct Aggregator {
    grouping: Grouping,
    groups: Numbering,
    floats: Box<dyn Floats>,
    on_histograms: OnHistograms,
    histograms: Table<HistogramSum>,
    cells_bytes: usize,
    held_bytes: usize,
    text: String,
}

impl Aggregator {
    pub fn new(operator: &str, grouping: Grouping) -> Result<Self> {
        let (on_histograms, floats) = match operator {
            "sum" => (OnHistograms::Sum, folding(|sum: Sum, _| sum.value())),
            "avg" => (OnHistograms::Average, folding(|sum: WideSum, count| sum.over(count))),
            "count" => (OnHistograms::Count, folding(|_: Nothing, count| count)),
            "group" => (OnHistograms::Count, folding(|_: Nothing, _| 1.0)),
            "min" => (OnHistograms::Ignore, folding(|lowest: Extreme<false>, _| lowest.value)),
            "max" => (OnHistograms::Ignore, folding(|highest: Extreme<true>, _| highest.value)),
            "stdvar" => (OnHistograms::Ignore, folding(|spread: Spread, _| spread.variance())),
            "stddev" => (OnHistograms::Ignore, folding(|spread: Spread, _| spread.variance().sqrt())),
            _ => return Err(super::unknown(operator)),
        };
        let (groups, histograms, text) = Default::default();
        Ok(Self { grouping, groups, floats, on_histograms, histograms, cells_bytes: 0, held_bytes: 0, text })
    }

    pub fn size_bytes(&self) -> usize {
        self.cells_bytes + 3 * self.groups.labels.size_bytes()
    }

    pub fn add(&mut self, labels: Labels, series: Series, meter: &mut Meter) -> Result<()> {
        if series.steps.is_empty() {
            return Ok(());
        }
        let group = self.groups.number(self.grouping.labels(labels, &mut self.text));
        if self.on_histograms != OnHistograms::Count && series.has_histograms() {
            let floats = self.add_histograms(group, series, meter)?;
            self.floats.add(group, floats.series(), &mut self.cells_bytes);
        } else {
            self.floats.add(group, series, &mut self.cells_bytes);
        }
        meter.spend(series.steps.len())?;
        meter.hold_up_to(self.size_bytes(), &mut self.held_bytes)
    }

    /// Returns the series' other points.
    fn add_histograms(&mut self, group: usize, series: Series, meter: &mut Meter) -> Result<Points> {
        let (mut floats, first, last) =
            (Points::default(), series.steps[0], series.steps[series.steps.len() - 1]);
        let stretch = self.histograms.covering(group, first, last, &mut self.cells_bytes);
        for (step, value) in series.points() {
            match value {
                Value::Float(float) => floats.push_float(step, float),
                Value::Histogram(_) if self.on_histograms == OnHistograms::Ignore => {}
                Value::Histogram(histogram) => {
                    let (count, sum) = &mut stretch.cells[(step - stretch.first_step) as usize];
                    let before_bytes = sum.memory_bytes();
                    *count += 1;
                    sum.add(&histogram);
                    self.cells_bytes += sum.memory_bytes().saturating_sub(before_bytes);
                    meter.spend(before_bytes / 8)?;
                }
            }
        }
        Ok(floats)
    }

    /// Adds these last series, and gives the result.
    pub fn finish_with(mut self, vector: &Vector, meter: &mut Meter) -> Result<Vector> {
        vector.iter().try_for_each(|(labels, series)| self.add(labels, series, meter))?;
        let mut result = Builder::default();
        for (group, labels) in self.groups.labels.iter().enumerate() {
            let mut floats = self.floats.take(group).into_iter().peekable();
            for (step, count, sum) in self.histograms.take(group) {
                while let Some((step, value)) = floats.next_if(|point| point.0 < step) {
                    result.points.push_float(step, value);
                }
                let divisor = if self.on_histograms == OnHistograms::Average { count } else { 1.0 };
                if floats.next_if(|point| point.0 == step).is_some() {
                    meter.warnings.insert(MIXED_TYPES);
                } else if let Some(total) = meter.combined(sum.over(divisor)) {
                    result.points.push(step, total, meter)?;
                }
            }
            floats.for_each(|(step, value)| result.points.push_float(step, value));
            result.end_series(labels, meter)?;
        }
        Ok(result.finish())
    }
}
