//! Series in groups by their labels, and a group's points in order of step.

use foldhash::HashMap;

use super::meter::Meter;
use super::vector::Vector;
use crate::error::Result;
use crate::labels::{LabelSets, Labels, NAME};

/// The labels that tell groups apart.
#[derive(Clone, Debug)]
pub struct Grouping {
    names: Vec<String>,
    excludes: bool,
}

impl Grouping {
    /// `by` and `on`, or when it `excludes`, `without` and `ignoring`, which also leave out the name.
    pub fn new(mut names: Vec<String>, excludes: bool) -> Self {
        names.extend(excludes.then(|| NAME.to_owned()));
        Self::plain(names, excludes)
    }

    /// As `new`, but the name is a label like any other.
    pub fn plain(mut names: Vec<String>, excludes: bool) -> Self {
        names.sort_unstable();
        names.dedup();
        Self { names, excludes }
    }

    pub fn without(mut self, name: &str) -> Self {
        self.names.retain(|each| each != name);
        self.names.extend(self.excludes.then(|| name.to_owned()));
        Self::plain(self.names, self.excludes)
    }

    /// The labels of a series' group, written into `text`.
    pub fn labels<'a>(&self, labels: Labels, text: &'a mut String) -> Labels<'a> {
        text.clear();
        let (mut wanted, mut pairs) =
            (if self.excludes { usize::MAX } else { self.names.len() }, labels.pairs());
        while wanted > 0
            && let Some((name, value)) = pairs.next()
        {
            if self.names.iter().any(|each| each == name) != self.excludes {
                text.extend([name, "\0", value, "\0"]);
                wanted -= 1;
            }
        }
        Labels::new(text)
    }
}

/// Numbers distinct label sets in order of appearance.
#[derive(Default)]
pub struct Numbering {
    pub labels: LabelSets,
    numbers: HashMap<Box<str>, usize>,
}

impl Numbering {
    pub fn find(&self, labels: Labels) -> Option<usize> {
        self.numbers.get(labels.as_str()).copied()
    }

    pub fn number(&mut self, labels: Labels) -> usize {
        self.find(labels).unwrap_or_else(|| {
            self.numbers.insert(labels.as_str().into(), self.labels.len());
            self.labels.push(labels);
            self.labels.len() - 1
        })
    }

    /// The number of each series' group.
    pub fn number_all(&mut self, all: &LabelSets, grouping: &Grouping) -> Vec<usize> {
        let mut text = String::new();
        all.iter().map(|labels| self.number(grouping.labels(labels, &mut text))).collect()
    }
}

pub struct Groups {
    pub labels: LabelSets,
    /// Of each series' group.
    pub numbers: Vec<usize>,
}

impl Groups {
    pub fn of(all: &LabelSets, grouping: &Grouping) -> Self {
        let mut numbering = Numbering::default();
        let numbers = numbering.number_all(all, grouping);
        Self { labels: numbering.labels, numbers }
    }

    pub fn of_equal(all: &LabelSets) -> Self {
        let (labels, numbers) = all.distinct();
        Self { labels, numbers }
    }

    pub fn rows(&self) -> Vec<Vec<usize>> {
        rows_by_group(&self.numbers, self.labels.len())
    }
}

pub fn rows_by_group(numbers: &[usize], groups: usize) -> Vec<Vec<usize>> {
    let mut rows = vec![Vec::new(); groups];
    numbers.iter().enumerate().for_each(|(row, &group)| rows[group].push(row));
    rows
}

/// A point of one of a vector's rows. `Points::value` says what its value stands for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    pub step: u32,
    pub row: u32,
    pub value: f64,
}

/// Room in which the points of several series are put in order of step.
#[derive(Default)]
pub struct ByStep {
    entries: Vec<Entry>,
    places: Vec<usize>,
    held_bytes: usize,
}

impl ByStep {
    /// For each step at which any of the rows has a point, their points, in the order of `rows`.
    pub fn of(
        &mut self,
        vector: &Vector,
        rows: &[usize],
        meter: &mut Meter,
    ) -> Result<impl Iterator<Item = &mut [Entry]> + use<'_>> {
        self.entries.clear();
        self.append(vector, rows, meter)?;
        Ok(self.entries.chunk_by_mut(|one, two| one.step == two.step))
    }

    /// This is a counting sort.
    fn append(&mut self, vector: &Vector, rows: &[usize], meter: &mut Meter) -> Result<()> {
        let each_series = || rows.iter().map(|&row| vector.series(row));
        let Some(first) = each_series().map(|series| series.steps[0]).min() else { return Ok(()) };
        let last = each_series().map(|series| series.steps[series.steps.len() - 1]).max().unwrap_or(first);
        self.places.clear();
        self.places.resize((last - first) as usize + 1, 0);
        each_series()
            .flat_map(|series| series.steps)
            .for_each(|step| self.places[(step - first) as usize] += 1);
        let mut end = self.entries.len();
        for place in &mut self.places {
            end += std::mem::replace(place, end);
        }
        meter.spend(self.places.len() + 4 * (end - self.entries.len()))?;
        meter.hold_up_to(size_of::<Entry>() * end, &mut self.held_bytes)?;
        self.entries.resize(end, Entry::default());
        for (&row, series) in rows.iter().zip(each_series()) {
            for (&step, &value) in series.steps.iter().zip(series.values) {
                let place = &mut self.places[(step - first) as usize];
                self.entries[*place] = Entry { step, row: row as u32, value };
                *place += 1;
            }
        }
        Ok(())
    }
}

/// One side of a join: each group's points in order of step.
pub struct Partners {
    pub groups: Numbering,
    grouping: Grouping,
    entries: Vec<Entry>,
    starts: Vec<usize>,
}

impl Partners {
    pub fn new(vector: &Vector, grouping: &Grouping, meter: &mut Meter) -> Result<Self> {
        let (mut groups, mut by_step, mut starts) = (Numbering::default(), ByStep::default(), vec![0]);
        let numbers = groups.number_all(&vector.labels, grouping);
        for rows in rows_by_group(&numbers, groups.labels.len()) {
            by_step.append(vector, &rows, meter)?;
            starts.push(by_step.entries.len());
        }
        Ok(Self { groups, grouping: grouping.clone(), entries: by_step.entries, starts })
    }

    pub fn entries(&self, group: usize) -> &[Entry] {
        &self.entries[self.starts[group]..self.starts[group + 1]]
    }

    /// The group of a series from the other side, if it has one.
    pub fn group_of(&self, labels: Labels, text: &mut String) -> Option<usize> {
        self.groups.find(self.grouping.labels(labels, text))
    }

    pub fn cursor(&self, group: Option<usize>) -> Cursor<'_> {
        Cursor(group.map_or(&[], |group| self.entries(group)))
    }
}

/// Goes through a group's points for rising steps.
pub struct Cursor<'a>(&'a [Entry]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn has(&mut self, step: u32) -> bool {
        let is_earlier = |entry: &Entry| entry.step < step;
        if self.0.first().is_some_and(is_earlier) {
            // The next entry is usually the one, but a group may have thousands at each step.
            let passed =
                if self.0.get(1).is_some_and(is_earlier) { self.0.partition_point(is_earlier) } else { 1 };
            self.0 = &self.0[passed..];
        }
        self.0.first().is_some_and(|entry| entry.step == step)
    }

    #[inline]
    pub fn at(&mut self, step: u32) -> &'a [Entry] {
        self.has(step);
        let found;
        let count = self.0.iter().position(|entry| entry.step != step).unwrap_or(self.0.len());
        (found, self.0) = self.0.split_at(count);
        found
    }
}
