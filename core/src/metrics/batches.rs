//! Splits a request's measures into a batch for each sack. The bytes are in docs/internals/formats.md.

use crate::error::{Error, Result};
use crate::samples::rows_of;

const MAGIC_AND_VERSION: &[u8] = b"GLB\x01";
const HEADER_BYTES: usize = 16;

/// Runs of measures in the order sent. The first three columns have a row for each run.
pub struct Measures<'a> {
    pub keys: &'a [i64],
    pub policy_ids: &'a [i64],
    pub counts: &'a [i64],
    pub times_ns: &'a [i64],
    pub values: &'a [f64],
}

pub struct Batch {
    pub sack: i64,
    pub runs: usize,
    pub measures: usize,
    pub payload: Vec<u8>,
}

/// Gives one for each sack that gets a measure, in rising order of sack.
pub fn split(measures: &Measures, sacks: i64) -> Result<Vec<Batch>> {
    let Measures { keys, policy_ids, counts, times_ns, values } = *measures;
    let total =
        counts.iter().try_fold(0_usize, |total, count| total.checked_add(usize::try_from(*count).ok()?));
    let has_whole_runs = [policy_ids.len(), counts.len()] == [keys.len(); 2];
    if sacks < 1 || !has_whole_runs || [Some(times_ns.len()), Some(values.len())] != [total; 2] {
        return Err(Error::invalid("The columns of some measures do not match"));
    }
    let filled = rows_of(counts).enumerate().filter(|(_, rows)| !rows.is_empty());
    let mut runs: Vec<_> = filled.map(|(run, rows)| (keys[run].rem_euclid(sacks), run, rows)).collect();
    runs.sort_by_key(|(sack, ..)| *sack);
    let batches = runs.chunk_by(|one, other| one.0 == other.0).map(|own| {
        let measures: usize = own.iter().map(|(.., rows)| rows.len()).sum();
        let mut payload = Vec::with_capacity(HEADER_BYTES + 24 * own.len() + 16 * measures);
        payload.resize(HEADER_BYTES, 0);
        for (_, run, _) in own {
            payload
                .extend([keys, policy_ids, counts].map(|column| column[*run].to_le_bytes()).as_flattened());
        }
        for row in own.iter().flat_map(|(.., rows)| rows.clone()) {
            payload.extend([times_ns[row].to_le_bytes(), values[row].to_le_bytes()].as_flattened());
        }
        let numbers = [crc32fast::hash(&payload[HEADER_BYTES..]), own.len() as u32, measures as u32];
        payload[..4].copy_from_slice(MAGIC_AND_VERSION);
        payload[4..HEADER_BYTES].copy_from_slice(numbers.map(u32::to_le_bytes).as_flattened());
        Batch { sack: own[0].0, runs: own.len(), measures, payload }
    });
    Ok(batches.collect())
}
