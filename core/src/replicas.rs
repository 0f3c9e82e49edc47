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
    pub handovers: Vec<Handover>,
}

/// Where a row is of another replica than the row before: its place among the merged rows, the part of a
/// scrape interval that lies between the two, and what must be added to their difference, or NaN. Replicas
/// may count from different starts, and the step from one to the other is then neither a gain nor a reset.
pub type Handover = (usize, f64, f64);

struct Replicas<'a> {
    times_ns: &'a [i64],
    values: &'a [f64],
    each: &'a [Range<usize>],
}

/// Consecutive series that have the same entry in `groups` are replicas.
///
/// Usually each scrape counts once. `for_rates`, a gap is filled right up to its ends instead, as a rate is
/// not extrapolated over more than one interval. Only then are the handovers listed.
pub fn merge(counts: &[i64], times_ns: &[i64], values: &[f64], groups: &[i64], for_rates: bool) -> Merged {
    let (series, mut merged, mut start) = (rows_of(counts).collect::<Vec<_>>(), Merged::default(), 0);
    for group in groups.chunk_by(|one, other| one == other) {
        let replicas = Replicas { times_ns, values, each: &series[start..start + group.len()] };
        start += group.len();
        let samples = replicas.samples(for_rates);
        let rows = if for_rates { samples } else { replicas.with_markers(samples) };
        for (place, pair) in (merged.rows.len() + 1..).zip(rows.windows(2)).filter(|_| for_rates) {
            merged.handovers.extend(replicas.handover(place, pair[0], pair[1]));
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

    fn samples(&self, for_rates: bool) -> Vec<usize> {
        let mut kept: Vec<usize> = self.samples_in(self.each[0].clone()).collect();
        for replica in &self.each[1..] {
            let (earlier, mut next) = (kept.len(), 0);
            for row in self.samples_in(replica.clone()) {
                let (time_ns, interval_ns) = (self.times_ns[row], self.interval_ns(replica, row));
                while next < earlier && self.times_ns[kept[next]] < time_ns {
                    next += 1;
                }
                let distance_ns = |place: usize| {
                    kept[..earlier]
                        .get(place)
                        .map_or(2 * REACH_NS, |&other| (self.times_ns[other] - time_ns).abs())
                };
                let (before_ns, after_ns) = (distance_ns(next.wrapping_sub(1)), distance_ns(next));
                // While both are up, the other's scrape is at most half an interval away.
                let is_in_gap = match for_rates {
                    true => after_ns > 0 && before_ns + after_ns > interval_ns / 2 * 3,
                    false => before_ns.min(after_ns) > interval_ns / 4 * 3,
                };
                if is_in_gap {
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

    fn handover(&self, place: usize, before: usize, row: usize) -> Option<Handover> {
        let old = self.each.iter().find(|replica| replica.contains(&before))?;
        let new = self.each.iter().find(|replica| replica.contains(&row)).filter(|&new| new != old)?;
        let share = (self.times_ns[row] - self.times_ns[before]) as f64 / self.interval_ns(new, row) as f64;
        Some((place, share.min(1.0), self.correction(old, new, before, row).unwrap_or(f64::NAN)))
    }

    /// If one replica's own samples around the two rows show that they cannot be of the same counter.
    fn correction(&self, old: &Range<usize>, new: &Range<usize>, before: usize, row: usize) -> Option<f64> {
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
