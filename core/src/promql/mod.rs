//! PromQL's operations, each for all series and steps at once. Python walks the query's tree and calls them.
//!
//! A vector keeps only the points that exist, so an operation costs by its points, and not by series
//! times steps.

pub mod aggregations;
mod changes;
pub mod deltas;
mod distributions;
mod folds;
pub mod functions;
pub mod grid;
pub mod grouping;
mod histogram_functions;
pub mod info;
pub mod matching;
pub mod meter;
mod numbers;
pub mod operators;
pub mod range_functions;
mod ranking;
mod relabelling;
pub mod reply;
pub mod scan;
mod sliding;
pub mod vector;
pub mod windows;

use crate::error::Error;

/// The parser lets no such name through.
fn unknown(name: &str) -> Error {
    Error::invalid(format!("\"{name}\" is not supported"))
}
