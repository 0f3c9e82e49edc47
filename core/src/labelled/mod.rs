//! Labelled series, from a request to runs of objects and back. See docs/architecture.md.
//!
//! An *index* run says which labels each key has, and in which hours. A run of *rows* has the keys'
//! samples or buckets. Both are sorted by key, and are cut into parts, which are objects of pages.

pub mod batch;
pub mod drops;
pub mod fetch;
pub mod index_page;
pub mod intake;
pub mod key;
pub mod merge;
pub mod parts;
pub mod read;
pub mod salvage;
pub mod search;
pub mod select;
pub mod tally;
pub mod writers;
