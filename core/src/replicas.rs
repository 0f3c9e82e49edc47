//! The samples of replicas, which scraped the same target, as those of one series.
//!
//! The first replica's samples all count, and each later one only fills the gaps that are left. What becomes
//! of a sample depends on nothing further than `REACH_NS` from it, so every query sees the same series.

use std::ops::Range;

use crate::samples::{is_stale, rows_of};

/// The longest scrape interval at which two replicas' samples are known for the same scrape.
pub const REACH_NS: i64 = 600_000_000_000;

#[derive(Debug, Default)]
pub struct Merged {
    pub counts: Vec<i64>,
    /// The rows that count, series by series and in time order.
    pub rows: Vec<i64>,
    /// A place among `rows`, and what must be added there to the change since the row before. Replicas may
    /// count from different starts, and the step from one to the other is neither a gain nor a reset.
    pub corrections: Vec<(usize, f64)>,
}

struct Replicas<'a> {
    times_ns: &'a [i64],
    values: &'a [f64],
    each: &'a [Range<usize>],
}

/// Consecutive series that have the same entry in `groups` are replicas.
pub fn merge(counts: &[i64], times_ns: &[i64], values: &[f64], groups: &[i64], is_counter: bool) -> Merged {
    let (series, mut merged, mut start) = (rows_of(counts).collect::<Vec<_>>(), Merged::default(), 0);
    for group in groups.chunk_by(|one, other| one == other) {
        let replicas = Replicas { times_ns, values, each: &series[start..start + group.len()] };
        start += group.len();
        let rows = replicas.with_markers(replicas.samples());
        if is_counter {
            for (place, pair) in rows.windows(2).enumerate() {
                if let Some(correction) = replicas.correction(pair[0], pair[1]) {
                    merged.corrections.push((merged.rows.len() + place + 1, correction));
                }
            }
        }
        merged.counts.push(rows.len() as i64);
        merged.rows.extend(rows.iter().map(|&row| row as i64));
    }
    merged
}

impl Replicas<'_> {
    fn samples_in(&self, rows: Range<usize>) -> impl DoubleEndedIterator<Item = usize> + '_ {
        rows.filter(|&row| !is_stale(self.values[row]))
    }

    fn samples(&self) -> Vec<usize> {
        let mut kept: Vec<usize> = self.samples_in(self.each[0].clone()).collect();
        for replica in &self.each[1..] {
            let (earlier, mut next) = (kept.len(), 0);
            for row in self.samples_in(replica.clone()) {
                // While both are up, the other's scrape is at most half an interval away.
                let (time_ns, radius_ns) = (self.times_ns[row], self.interval_ns(replica, row) / 4 * 3);
                while next < earlier && self.times_ns[kept[next]] < time_ns - radius_ns {
                    next += 1;
                }
                while next > 0 && self.times_ns[kept[next - 1]] >= time_ns - radius_ns {
                    next -= 1;
                }
                if next == earlier || self.times_ns[kept[next]] > time_ns + radius_ns {
                    kept.push(row);
                }
            }
            if kept.len() > earlier {
                kept.sort_by_key(|&row| self.times_ns[row]);
            }
        }
        kept
    }

    /// The time to the nearest of the replica's other rows.
    fn interval_ns(&self, replica: &Range<usize>, row: usize) -> i64 {
        let around = &self.times_ns[row.saturating_sub(1).max(replica.start)..(row + 2).min(replica.end)];
        around.windows(2).map(|pair| pair[1] - pair[0]).fold(REACH_NS, i64::min)
    }

    /// The replica's first row after this time.
    fn after(&self, replica: &Range<usize>, time_ns: i64) -> usize {
        replica.start + self.times_ns[replica.clone()].partition_point(|&each| each <= time_ns)
    }

    /// A staleness marker ends the series only if no other replica is still scraping it.
    fn with_markers(&self, mut kept: Vec<usize>) -> Vec<usize> {
        let samples = kept.len();
        for replica in self.each {
            for row in replica.clone().filter(|&row| is_stale(self.values[row])) {
                let time_ns = self.times_ns[row];
                let since_ns = time_ns - 2 * self.interval_ns(replica, row).min(REACH_NS / 2);
                let is_up = |other: &Range<usize>| {
                    (other.start..self.after(other, time_ns))
                        .next_back()
                        .is_some_and(|last| !is_stale(self.values[last]) && self.times_ns[last] > since_ns)
                };
                if !self.each.iter().any(is_up) {
                    kept.push(row);
                }
            }
        }
        if kept.len() > samples {
            kept.sort_by_key(|&row| self.times_ns[row]);
            kept.dedup_by_key(|row| self.times_ns[*row]);
        }
        kept
    }

    /// For neighbouring rows of two replicas, if one replica's own samples around them show that the
    /// difference cannot be a gain of the same counter.
    fn correction(&self, before: usize, row: usize) -> Option<f64> {
        if before + 1 == row && self.each.iter().all(|replica| replica.start != row) {
            return None;
        }
        let [old, new] = [before, row].map(|row| self.each.iter().find(|replica| replica.contains(&row)));
        let (old, new) = old.zip(new).filter(|(old, new)| old != new)?;
        let (from_ns, to_ns) = (self.times_ns[before], self.times_ns[row]);
        let in_new =
            self.samples_in(new.start..self.after(new, from_ns)).next_back().map(|first| (first, row));
        let in_old = self.samples_in(self.after(old, to_ns - 1)..old.end).next().map(|last| (before, last));
        let took_ns = |&(first, last): &(usize, usize)| self.times_ns[last] - self.times_ns[first];
        let around = in_new.into_iter().chain(in_old).min_by_key(took_ns)?;
        let gain = self.values[around.1] - self.values[around.0];
        let change = self.values[row] - self.values[before];
        (took_ns(&around) <= REACH_NS && gain >= 0.0 && (change < 0.0 || change > gain))
            .then(|| gain * (to_ns - from_ns) as f64 / took_ns(&around) as f64 - change)
    }
}
