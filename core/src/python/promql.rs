use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::labels::{PyLabelSets, PyMatcher};
use super::samples::PyHistograms;
use crate::error::Result;
use crate::histogram::Histogram;
use crate::labels::LabelSets;
use crate::promql::deltas::{self, Totals};
use crate::promql::grid::Grid;
use crate::promql::grouping::Grouping;
use crate::promql::matching::{Binary, Side};
use crate::promql::meter::{Limits, Meter};
use crate::promql::scan::{Part, Scan};
use crate::promql::vector::Vector;
use crate::promql::windows::Columns;
use crate::promql::{aggregations, functions, info, reply};

type Ints<'py> = PyReadonlyArray1<'py, i64>;
type Floats<'py> = PyReadonlyArray1<'py, f64>;
type Array<'py, T> = Bound<'py, PyArray1<T>>;
type SampleColumns<'py> = (Array<'py, i64>, Array<'py, i64>, Array<'py, f64>, PyHistograms);
type TotalsColumns<'py> = (Array<'py, f64>, Option<PyHistograms>);

/// Work on fewer samples than this is over sooner than another thread would give the GIL back.
const LEAST_DETACHED: usize = 20_000;

// These are read from the attributes of Python's objects of the same names.

#[derive(FromPyObject)]
struct PyGrid {
    start_ms: i64,
    step_ms: i64,
    steps: u32,
}

impl From<PyGrid> for Grid {
    fn from(PyGrid { start_ms, step_ms, steps }: PyGrid) -> Self {
        Self { start_ms, step_ms, steps }
    }
}

#[derive(FromPyObject)]
struct PyGrouping {
    labels: Vec<String>,
    excludes: bool,
}

impl From<PyGrouping> for Grouping {
    fn from(grouping: PyGrouping) -> Self {
        Self::new(grouping.labels, grouping.excludes)
    }
}

#[derive(FromPyObject)]
struct PyAggregation {
    operator: String,
    grouping: PyGrouping,
}

#[derive(FromPyObject)]
struct PyVectorMatching {
    grouping: PyGrouping,
    many_side: Option<String>,
    copied_labels: Vec<String>,
}

#[derive(FromPyObject)]
struct PyBinary {
    operator: String,
    matching: PyVectorMatching,
    returns_bool: bool,
}

impl From<PyBinary> for Binary {
    fn from(PyBinary { operator, matching, returns_bool }: PyBinary) -> Self {
        Self {
            operator,
            returns_bool,
            labels: matching.grouping.labels,
            ignores: matching.grouping.excludes,
            many_side: matching.many_side.map(|side| if side == "left" { Side::Left } else { Side::Right }),
            copied_labels: matching.copied_labels,
        }
    }
}

#[derive(FromPyObject)]
struct PySamples<'py> {
    counts: Ints<'py>,
    times_ns: Ints<'py>,
    values: Floats<'py>,
    histograms: Option<Py<PyHistograms>>,
    weights: Option<Floats<'py>>,
    lost: Option<Floats<'py>>,
    earlier_ns: Option<Ints<'py>>,
    later_ns: Option<Ints<'py>>,
}

#[derive(FromPyObject)]
struct PySamplePart<'py> {
    rows: Ints<'py>,
    samples: PySamples<'py>,
    window_ms: i64,
}

#[derive(FromPyObject)]
enum Argument {
    Vector(Py<PyVector>),
    Text(String),
}

fn optional<'a, T: numpy::Element>(array: &'a Option<PyReadonlyArray1<T>>) -> PyResult<Option<&'a [T]>> {
    Ok(array.as_ref().map(|array| array.as_slice()).transpose()?)
}

fn table(histograms: &Option<Py<PyHistograms>>) -> &[Histogram] {
    histograms.as_ref().map_or(&[], |histograms| &histograms.get().0)
}

/// Releases the GIL around work on many samples.
fn sized<T: Send>(py: Python, samples: usize, work: impl FnOnce() -> T + Send) -> T {
    if samples < LEAST_DETACHED { work() } else { py.detach(work) }
}

impl Limits for Py<PyAny> {
    fn check(&self, points: usize, more_bytes: usize) -> Result<()> {
        Ok(Python::attach(|py| self.call1(py, (points, more_bytes)).map(drop))?)
    }
}

#[pyclass(frozen, name = "Vector", module = "gnocchilite._core")]
pub struct PyVector(Vector);

#[pymethods]
impl PyVector {
    #[staticmethod]
    fn scalar(value: f64, steps: u32) -> Self {
        Self(Vector::scalar(steps, |_| value))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    #[getter]
    fn labels(&self) -> PyLabelSets {
        PyLabelSets(self.0.labels.clone())
    }

    #[getter]
    fn is_scalar(&self) -> bool {
        self.0.is_scalar
    }

    #[getter]
    fn has_samples(&self) -> bool {
        self.0.sample_times_ns.is_some()
    }

    #[getter]
    fn points(&self) -> usize {
        self.0.count_points()
    }

    #[getter]
    fn size_bytes(&self) -> usize {
        self.0.size_bytes()
    }

    fn sorted(&self, py: Python) -> Self {
        Self(sized(py, self.0.len(), || self.0.sorted()))
    }

    fn first(&self, count: usize) -> Self {
        Self(self.0.take(&Vec::from_iter(0..count.min(self.0.len()))))
    }

    fn samples<'py>(&self, py: Python<'py>, grid: PyGrid) -> PyResult<SampleColumns<'py>> {
        let samples = sized(py, self.0.count_points(), || self.0.samples(grid.into()))?;
        let [counts, times_ns] = [samples.counts, samples.times_ns].map(|column| column.into_pyarray(py));
        Ok((counts, times_ns, samples.values.into_pyarray(py), PyHistograms(samples.histograms)))
    }
}

#[pyclass(frozen, name = "Evaluation", module = "gnocchilite._core")]
pub struct PyEvaluation {
    check: Py<PyAny>,
    warnings: Mutex<BTreeSet<&'static str>>,
}

impl PyEvaluation {
    fn run<T: Send>(
        &self,
        py: Python,
        samples: usize,
        work: impl FnOnce(&mut Meter) -> Result<T> + Send,
    ) -> PyResult<T> {
        Ok(sized(py, samples, || {
            let mut meter = Meter::new(&self.check);
            let result = work(&mut meter);
            if let Ok(mut warnings) = self.warnings.lock() {
                warnings.append(&mut meter.warnings);
            }
            result
        })?)
    }

    fn on(
        &self,
        py: Python,
        operands: &[&Vector],
        work: impl FnOnce(&mut Meter) -> Result<Vector> + Send,
    ) -> PyResult<PyVector> {
        self.run(py, operands.iter().map(|vector| vector.size_bytes() / 8).sum(), work).map(PyVector)
    }
}

#[pymethods]
impl PyEvaluation {
    #[new]
    fn new(check: Py<PyAny>) -> Self {
        Self { check, warnings: Mutex::default() }
    }

    #[getter]
    fn warnings(&self) -> Vec<&'static str> {
        self.warnings.lock().map(|warnings| warnings.iter().copied().collect()).unwrap_or_default()
    }

    fn scan(
        evaluation: Py<Self>,
        labels: Py<PyLabelSets>,
        function: &str,
        grid: PyGrid,
        scalars: Vec<PyRef<PyVector>>,
        aggregation: Option<PyAggregation>,
    ) -> PyResult<PyScan> {
        let (grid, scalars) = (Grid::from(grid), scalars.iter().map(|scalar| scalar.0.clone()).collect());
        let (operator, grouping) = aggregation.map(|node| (node.operator, node.grouping.into())).unzip();
        let scan = Scan::new(&labels.get().0, function, grid, scalars, operator.as_deref().zip(grouping))?;
        Ok(PyScan { evaluation, labels, steps: grid.steps as usize, scan: Some(scan) })
    }

    fn aggregate(
        &self,
        py: Python,
        node: PyAggregation,
        vector: &PyVector,
        parameter: Option<Argument>,
    ) -> PyResult<PyVector> {
        let (operator, grouping, vector) = (&node.operator, node.grouping.into(), &vector.0);
        self.on(py, &[vector], |meter| match &parameter {
            Some(Argument::Text(label)) => aggregations::count_values(label, grouping, vector, meter),
            Some(Argument::Vector(scalar)) => {
                aggregations::aggregate(operator, grouping, vector, Some(&scalar.get().0), meter)
            }
            None => aggregations::aggregate(operator, grouping, vector, None, meter),
        })
    }

    fn binary(
        &self,
        py: Python,
        node: PyBinary,
        left: &PyVector,
        right: &PyVector,
        steps: u32,
    ) -> PyResult<PyVector> {
        self.on(py, &[&left.0, &right.0], |meter| Binary::from(node).apply(&left.0, &right.0, steps, meter))
    }

    fn call(&self, py: Python, function: &str, arguments: Vec<Argument>, grid: PyGrid) -> PyResult<PyVector> {
        let (mut operands, mut texts) = (Vec::new(), Vec::new());
        for argument in &arguments {
            match argument {
                Argument::Vector(vector) => operands.push(&vector.get().0),
                Argument::Text(text) => texts.push(text.as_str()),
            }
        }
        let work = |meter: &mut Meter| functions::call(function, &operands, &texts, grid.into(), meter);
        // A pattern may take long to compile, however few the series are.
        if texts.is_empty() {
            self.on(py, &operands, work)
        } else {
            self.run(py, usize::MAX, work).map(PyVector)
        }
    }

    fn absent(
        &self,
        py: Python,
        vector: &PyVector,
        labels: BTreeMap<String, String>,
        steps: u32,
    ) -> PyResult<PyVector> {
        let mut sets = LabelSets::default();
        let pairs = labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        sets.push_pairs(pairs.filter(|pair| !pair.0.contains('\0') && !pair.1.contains('\0')));
        self.on(py, &[&vector.0], |meter| functions::absent(&vector.0, sets.get(0), steps, meter))
    }

    fn info(
        &self,
        py: Python,
        vector: &PyVector,
        infos: &PyVector,
        matchers: Vec<PyMatcher>,
    ) -> PyResult<PyVector> {
        let matchers = PyMatcher::unwrap_all(matchers);
        self.on(py, &[&vector.0, &infos.0], |meter| info::enriched(&vector.0, &infos.0, &matchers, meter))
    }
}

#[pyclass(name = "Scan", module = "gnocchilite._core")]
pub struct PyScan {
    evaluation: Py<PyEvaluation>,
    labels: Py<PyLabelSets>,
    steps: usize,
    scan: Option<Scan>,
}

fn finished() -> PyErr {
    PyValueError::new_err("the scan is finished")
}

#[pymethods]
impl PyScan {
    fn add(&mut self, py: Python, part: PySamplePart) -> PyResult<usize> {
        let (scan, labels, samples) =
            (self.scan.as_mut().ok_or_else(finished)?, &self.labels.get().0, &part.samples);
        let part = Part {
            rows: part.rows.as_slice()?,
            counts: samples.counts.as_slice()?,
            columns: Columns {
                times_ns: samples.times_ns.as_slice()?,
                values: samples.values.as_slice()?,
                histograms: table(&samples.histograms),
                weights: optional(&samples.weights)?,
                lost: optional(&samples.lost)?,
                earlier_ns: optional(&samples.earlier_ns)?,
                later_ns: optional(&samples.later_ns)?,
            },
            window_ms: part.window_ms,
        };
        let (before_bytes, size) =
            (scan.size_bytes(), part.columns.values.len() + part.rows.len() * self.steps);
        self.evaluation.get().run(py, size, |meter| scan.add(labels, &part, meter))?;
        Ok(scan.size_bytes() - before_bytes)
    }

    fn finish(&mut self, py: Python) -> PyResult<PyVector> {
        let scan = self.scan.take().ok_or_else(finished)?;
        self.evaluation.get().run(py, scan.size_bytes() / 8, |meter| scan.finish(meter)).map(PyVector)
    }
}

fn totals<'py>(
    add_up: fn(&[i64], &[f64], &[Histogram]) -> Totals,
    counts: Ints<'py>,
    values: Floats<'py>,
    histograms: Option<Py<PyHistograms>>,
) -> PyResult<TotalsColumns<'py>> {
    let (py, counts, values) = (counts.py(), counts.as_slice()?, values.as_slice()?);
    let Totals { values, histograms } =
        sized(py, values.len(), || add_up(counts, values, table(&histograms)));
    Ok((values.into_pyarray(py), (!histograms.is_empty()).then_some(PyHistograms(histograms))))
}

#[pyfunction]
fn running_totals<'py>(
    counts: Ints<'py>,
    values: Floats<'py>,
    histograms: Option<Py<PyHistograms>>,
) -> PyResult<TotalsColumns<'py>> {
    totals(deltas::running_totals, counts, values, histograms)
}

#[pyfunction]
fn series_totals<'py>(
    counts: Ints<'py>,
    values: Floats<'py>,
    histograms: Option<Py<PyHistograms>>,
) -> PyResult<TotalsColumns<'py>> {
    totals(deltas::series_totals, counts, values, histograms)
}

#[pyfunction]
fn result_json<'py>(
    py: Python<'py>,
    vector: &PyVector,
    grid: PyGrid,
    is_matrix: bool,
    check: Py<PyAny>,
) -> PyResult<Bound<'py, PyBytes>> {
    let write = || reply::json(&vector.0, grid.into(), is_matrix, &mut Meter::new(&check));
    Ok(PyBytes::new(py, &sized(py, vector.0.size_bytes() / 4, write)?))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyEvaluation>()?;
    module.add_class::<PyScan>()?;
    module.add_class::<PyVector>()?;
    module.add_function(wrap_pyfunction!(result_json, module)?)?;
    module.add_function(wrap_pyfunction!(running_totals, module)?)?;
    module.add_function(wrap_pyfunction!(series_totals, module)?)
}
