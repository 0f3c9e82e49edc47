//! Requests of agents, to samples and the series that they are for.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::error::Result;
use crate::labels::LabelsBuilder;
use crate::samples::Samples;

/// Stands for the words with which a request names a series, so that a known one needs no parsing.
///
/// Equal fingerprints mean equal labels. They hold only within a process, whose seed no sender knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub [u64; 2]);

static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));

impl Fingerprint {
    /// The start of every fingerprint of one syntax, so that the same bytes in two of them differ.
    pub fn of_syntax(syntax: &str) -> Self {
        Self([*SEED, 0]).with(syntax.as_bytes())
    }

    /// Goes on with more words. What many series share is thus hashed once.
    #[must_use]
    pub fn with(self, words: &[u8]) -> Self {
        let hash = xxh3_128_with_seed(words, self.0[0]);
        Self([hash as u64, (hash >> 64) as u64 ^ self.0[1].rotate_left(1)])
    }
}

/// Spells out a series' labels. It is asked only about series that are not known yet, or are refused.
pub trait Naming: Send + Sync {
    /// Pushes the labels of `Decoded::samples`' series number `series`, with `__name__`.
    fn labels(&self, series: usize, labels: &mut LabelsBuilder) -> Result<()>;
}

/// A request's samples in the order sent. A series may come several times, and its times in any order.
pub struct Decoded {
    pub fingerprints: Vec<Fingerprint>,
    pub samples: Samples,
    pub naming: Box<dyn Naming>,
}
