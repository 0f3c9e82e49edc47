//! What must hold of whatever a decoder accepts.

#[path = "../../tests/readers/mod.rs"]
pub mod readers;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use gnocchilite_core::decode::{Decoded, Room};
use gnocchilite_core::error::{Error, Result};
use gnocchilite_core::labels::LabelsBuilder;
use gnocchilite_core::samples::histogram_place;

const BUDGET_BYTES: usize = 64 << 20;

/// Decodes within a budget of memory, and checks the result if there is one.
pub fn check(decode: impl FnOnce(&mut Room) -> Result<Decoded>) {
    let charged = AtomicUsize::new(0);
    let charge = |size_bytes| match charged.fetch_add(size_bytes, Ordering::Relaxed) + size_bytes {
        ..BUDGET_BYTES => Ok(()),
        _ => Err(Error::TooLarge(String::new())),
    };
    let Ok(decoded) = decode(&mut Room::new(&charge)) else { return };
    let samples = &decoded.samples;
    assert_eq!(decoded.fingerprints.len(), samples.counts.len());
    assert_eq!(
        [samples.times_ns.len(), samples.values.len()],
        [samples.counts.iter().sum::<i64>() as usize; 2]
    );
    assert!(
        samples.values.iter().filter_map(|value| histogram_place(*value)).eq(0..samples.histograms.len())
    );
    for side in samples.histograms.iter().flat_map(|each| [&each.positive, &each.negative]) {
        assert!(side.is_sorted_by(|lower, upper| lower.0 < upper.0));
    }
    let mut seen = HashMap::new();
    for (run, fingerprint) in decoded.fingerprints.iter().enumerate() {
        let mut labels = LabelsBuilder::default();
        let is_named = decoded.naming.labels(run, &mut labels).is_ok();
        // The details of a metric in JSON may differ, as they count only when it is created.
        labels.remove("unit");
        labels.remove("archive_policy_name");
        let text = labels.finish().ok().filter(|_| is_named).map(|labels| labels.as_str().to_owned());
        assert_eq!(*seen.entry(fingerprint).or_insert(text.clone()), text, "one fingerprint for two series");
        decoded.text(run);
    }
    (0..decoded.descriptions.len()).for_each(|place| drop(decoded.naming.description(place)));
}
