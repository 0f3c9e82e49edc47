use pyo3::prelude::*;

use crate::histogram::{Bucket, Histogram, ResetHint};

#[pyclass(frozen, name = "Histograms", module = "gnocchilite._core")]
pub struct PyHistograms(pub Vec<Histogram>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Fields {
    schema: i32,
    reset_hint: u64,
    count: f64,
    sum: f64,
    zero_threshold: f64,
    zero_count: f64,
    positive: Vec<Bucket>,
    negative: Vec<Bucket>,
    bounds: Vec<f64>,
}

#[pymethods]
impl PyHistograms {
    #[new]
    fn new(histograms: Vec<Fields>) -> Self {
        let histogram = |fields: Fields| Histogram {
            schema: fields.schema,
            reset_hint: ResetHint::from_number(fields.reset_hint).unwrap_or_default(),
            count: fields.count,
            sum: fields.sum,
            zero_threshold: fields.zero_threshold,
            zero_count: fields.zero_count,
            positive: fields.positive,
            negative: fields.negative,
            bounds: fields.bounds.into(),
        };
        Self(histograms.into_iter().map(histogram).collect())
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    #[getter]
    fn size_bytes(&self) -> usize {
        self.0.iter().map(|each| each.memory_bytes() + size_of_val(&each.bounds[..])).sum()
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyHistograms>()
}
