use pyo3::prelude::*;

use crate::histogram::Histogram;

#[pyclass(frozen, name = "Histograms", module = "gnocchilite._core")]
pub struct PyHistograms(pub Vec<Histogram>);

#[pymethods]
impl PyHistograms {
    fn __len__(&self) -> usize {
        self.0.len()
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyHistograms>()
}
