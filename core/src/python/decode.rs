use numpy::{PyArray1, ToPyArray};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyString};

use crate::decode::{Decoded, Losses, Room, remote_write};
use crate::error::{Error, Result};
use crate::labels::LabelsBuilder;
use crate::samples::histogram_place;

type Column<'py, T> = Bound<'py, PyArray1<T>>;
type Columns<'py> = (Column<'py, i64>, Column<'py, i64>, Column<'py, f64>);
type LossRow<'a> = (&'a str, Option<i64>, Option<i64>, usize, &'a str);

#[pyclass(frozen, name = "Decoded", module = "gnocchilite._core")]
pub struct PyDecoded(pub Decoded);

impl PyDecoded {
    fn checked(&self, run: usize) -> PyResult<usize> {
        if run < self.0.fingerprints.len() { Ok(run) } else { Err(PyIndexError::new_err("no such run")) }
    }
}

#[pymethods]
impl PyDecoded {
    fn __len__(&self) -> usize {
        self.0.fingerprints.len()
    }

    #[getter]
    fn sample_count(&self) -> usize {
        self.0.samples.values.len()
    }

    #[getter]
    fn histogram_count(&self) -> usize {
        self.0.samples.histograms.len()
    }

    fn begins_with_histogram(&self) -> Vec<bool> {
        let samples = &self.0.samples;
        samples.rows().map(|rows| histogram_place(samples.values[rows.start]).is_some()).collect()
    }

    fn spellings<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyBytes>> {
        self.0
            .fingerprints
            .iter()
            .map(|each| PyBytes::new(py, each.0.map(u64::to_le_bytes).as_flattened()))
            .collect()
    }

    fn columns<'py>(&self, py: Python<'py>) -> Columns<'py> {
        let samples = &self.0.samples;
        (samples.counts.to_pyarray(py), samples.times_ns.to_pyarray(py), samples.values.to_pyarray(py))
    }

    fn labels<'py>(
        &self,
        py: Python<'py>,
        run: usize,
    ) -> PyResult<Vec<(Bound<'py, PyString>, Bound<'py, PyString>)>> {
        let mut labels = LabelsBuilder::default();
        self.0.naming.labels(self.checked(run)?, &mut labels)?;
        let text = |word: &[u8]| match str::from_utf8(word) {
            Ok(text) if !text.contains('\0') => Ok(PyString::new(py, text)),
            Ok(_) => Err(Error::invalid("It has a NUL in a label")),
            Err(_) => Err(Error::invalid("It has a label that is not UTF-8")),
        };
        labels.pairs().map(|(name, value)| Ok((text(name)?, text(value)?))).collect()
    }

    fn text(&self, run: usize) -> PyResult<String> {
        Ok(self.0.text(self.checked(run)?))
    }

    fn stream(&self, run: usize) -> PyResult<Option<u64>> {
        Ok(self.0.naming.stream(self.checked(run)?).map(|stream| stream.0[0]))
    }

    fn refused(&self) -> Vec<LossRow<'_>> {
        rows(&self.0.refused)
    }

    fn skipped(&self) -> Vec<LossRow<'_>> {
        rows(&self.0.skipped)
    }

    fn description_keys(&self) -> Vec<u64> {
        self.0.descriptions.iter().map(|each| each.0[0]).collect()
    }

    fn description(&self, place: usize) -> Option<(String, &'static str, String, String)> {
        self.0.naming.description(place).map(|each| (each.name, each.kind, each.help, each.unit))
    }
}

fn rows(losses: &Losses) -> Vec<LossRow<'_>> {
    let listed = losses.listed.iter().map(|loss| (loss, loss.span_ns.unzip()));
    listed.map(|(loss, (first, last))| (&*loss.series, first, last, loss.count, &*loss.cause)).collect()
}

/// Works without the GIL, on the request's account of memory.
fn charged<T: Send>(py: Python, work: impl FnOnce(&mut Room) -> Result<T> + Send) -> PyResult<T> {
    static RESERVE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let charge = |size_bytes: usize| {
        Python::attach(|py| {
            RESERVE.import(py, "gnocchilite.memory", "reserve")?.call1((size_bytes, "The request"))?;
            Ok(())
        })
    };
    let mut room = Room::new(&charge);
    let result = py.detach(|| work(&mut room))?;
    room.settle()?;
    Ok(result)
}

#[pyfunction]
fn decode_remote_write(py: Python, body: &[u8], max_bytes: usize) -> PyResult<PyDecoded> {
    charged(py, |room| remote_write::decode(body, max_bytes, room)).map(PyDecoded)
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyDecoded>()?;
    module.add_function(wrap_pyfunction!(decode_remote_write, module)?)
}
