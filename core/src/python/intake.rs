use std::num::NonZeroUsize;

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use super::decode::PyDecoded;
use super::labelled::{Keys, PyIndexWriter, PyRowWriter, from_keys};
use super::labels::{PyLabelSets, places};
use super::pages::{Ints, to_vec};
use crate::error::Result;
use crate::labelled::batch::{Arrivals, BatchBuilder};
use crate::labelled::intake::{Announced, LeftOut, Resolved, Sender};
use crate::labels::{LabelSets, LabelsBuilder};

/// A sack, its batch's runs and samples, and the batch.
type BatchRow = (usize, u32, u32, Vec<u8>);

fn finished<'a>(batches: impl IntoIterator<Item = (usize, BatchBuilder<'a>)>) -> Vec<BatchRow> {
    let filled = batches.into_iter().filter(|each| each.1.samples > 0);
    filled.map(|(sack, batch)| (sack, batch.runs, batch.samples, batch.finish())).collect()
}

#[pyclass(frozen, name = "Sender", module = "gnocchilite._core")]
struct PySender(Sender);

#[pymethods]
impl PySender {
    #[new]
    fn new(
        tenant: String,
        may_assign: bool,
        project_label: Option<String>,
        reserved: Vec<(String, String)>,
        max_labels: usize,
        max_characters: usize,
    ) -> Self {
        Self(Sender { tenant, may_assign, project_label, reserved, max_labels, max_characters })
    }
}

#[pyclass(frozen, name = "Announced", module = "gnocchilite._core")]
struct PyAnnounced(Announced);

#[pymethods]
impl PyAnnounced {
    #[new]
    fn new(max_bytes: usize) -> Self {
        Self(Announced::new(max_bytes))
    }

    fn clear(&self, py: Python) {
        py.detach(|| self.0.clear());
    }

    fn resolve(&self, py: Python, decoded: Py<PyDecoded>, sender: Py<PySender>) -> PyResolved {
        PyResolved {
            resolved: py.detach(|| self.0.resolve(&decoded.get().0, &sender.get().0)),
            decoded,
            sender,
        }
    }

    fn confirm(&self, py: Python, write: &PyResolved, now_hour: u64) {
        if !write.resolved.announcements.is_empty() {
            py.detach(|| self.0.confirm(&write.resolved, now_hour as u16));
        }
    }
}

#[pyclass(name = "Resolved", module = "gnocchilite._core")]
struct PyResolved {
    resolved: Resolved,
    decoded: Py<PyDecoded>,
    sender: Py<PySender>,
}

#[pymethods]
impl PyResolved {
    #[getter]
    fn earliest_ns(&self) -> i64 {
        self.resolved.earliest_ns
    }

    fn refused(&self) -> Vec<(usize, String)> {
        self.resolved.refused.clone()
    }

    fn runs_before<'py>(&self, py: Python<'py>, time_ns: i64) -> (Ints<'py>, Keys<'py>) {
        let samples = &self.decoded.get().0.samples;
        let runs = (0..).zip(samples.rows().zip(&self.resolved.keys));
        let older =
            runs.filter(|(_, (rows, _))| samples.times_ns[rows.clone()].iter().any(|&each| each < time_ns));
        let (runs, keys): (Vec<i64>, Vec<_>) =
            older.filter_map(|(run, (_, key))| Some((run, (*key)?))).unzip();
        (PyArray1::from_vec(py, runs), from_keys(py, keys))
    }

    fn labels(&self, runs: PyReadonlyArray1<i64>) -> PyResult<PyLabelSets> {
        let (decoded, sender) = (&self.decoded.get().0, &self.sender.get().0);
        let (mut all, mut builder) = (LabelSets::default(), LabelsBuilder::default());
        for run in places(&runs, self.resolved.keys.len())? {
            all.push(sender.labels(decoded, run, &mut builder)?);
        }
        Ok(PyLabelSets(all))
    }

    #[getter]
    fn announcement_count(&self) -> usize {
        self.resolved.announcements.len()
    }

    fn announcements<'py>(
        &self,
        py: Python<'py>,
    ) -> (Ints<'py>, Keys<'py>, PyLabelSets, Ints<'py>, Ints<'py>) {
        let Resolved { announcements, keys, labels, .. } = &self.resolved;
        (
            PyArray1::from_iter(py, announcements.iter().map(|each| each.run as i64)),
            from_keys(py, announcements.iter().filter_map(|each| keys[each.run])),
            PyLabelSets(labels.clone()),
            PyArray1::from_iter(py, announcements.iter().map(|each| each.hours.span_ns().start)),
            PyArray1::from_iter(py, announcements.iter().map(|each| each.hours.span_ns().end)),
        )
    }

    fn batches(
        &mut self,
        py: Python,
        sacks: NonZeroUsize,
        from_ns: Option<PyReadonlyArray1<i64>>,
    ) -> PyResult<(Vec<BatchRow>, Vec<LeftOut>)> {
        let (from_ns, decoded) = (from_ns.as_ref().map(to_vec).unwrap_or_default(), &self.decoded.get().0);
        Ok(py.detach(|| -> Result<_> {
            let (batches, left_out) = self.resolved.batches(decoded, sacks.get(), &from_ns)?;
            Ok((finished(batches.into_iter().enumerate()), left_out))
        })?)
    }
}

#[pyclass(name = "Arrivals", module = "gnocchilite._core")]
struct PyArrivals(Arrivals);

#[pymethods]
impl PyArrivals {
    #[new]
    fn new(py: Python, batches: Vec<PyBackedBytes>) -> PyResult<Self> {
        Ok(Self(py.detach(|| Arrivals::new(&batches))?))
    }

    fn take_misrouted(&mut self, sack: usize, sacks: NonZeroUsize) -> Vec<BatchRow> {
        finished(self.0.take_misrouted(sack, sacks.get()))
    }

    fn write_index(&mut self, py: Python, writer: &mut PyIndexWriter) -> PyResult<()> {
        Ok(py.detach(|| self.0.write_index(&mut writer.0))?)
    }

    fn write_samples(&mut self, py: Python, writer: &mut PyRowWriter) -> PyResult<()> {
        Ok(py.detach(|| self.0.write_samples(&mut writer.0))?)
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PySender>()?;
    module.add_class::<PyAnnounced>()?;
    module.add_class::<PyResolved>()?;
    module.add_class::<PyArrivals>()
}
