use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::samples::PyHistograms;
use crate::replicas::{Handover, REACH_NS, merge};

type Ints<'py> = Bound<'py, PyArray1<i64>>;
type Continued<'py> = Option<(Bound<'py, PyArray1<f64>>, PyHistograms)>;

#[pyfunction]
fn merge_replicas<'py>(
    counts: PyReadonlyArray1<'py, i64>,
    times_ns: PyReadonlyArray1<i64>,
    values: PyReadonlyArray1<f64>,
    histograms: Option<Py<PyHistograms>>,
    groups: PyReadonlyArray1<i64>,
    for_rates: bool,
    for_counters: bool,
) -> PyResult<(Ints<'py>, Ints<'py>, Vec<Handover>, Continued<'py>)> {
    let (py, histograms) = (counts.py(), histograms.as_ref().map_or(&[][..], |table| &table.get().0[..]));
    let (counts, times_ns, values) = (counts.as_slice()?, times_ns.as_slice()?, values.as_slice()?);
    let (groups, rows) = (groups.as_slice()?, counts.iter().sum::<i64>() as usize);
    if groups.len() != counts.len() || times_ns.len() != rows || values.len() != rows {
        return Err(PyValueError::new_err("the columns do not fit together"));
    }
    let merged = py.detach(|| merge(counts, times_ns, values, histograms, groups, for_rates, for_counters));
    let continued = py.detach(|| merged.continued(values, histograms));
    let continued = continued.map(|(values, table)| (values.into_pyarray(py), PyHistograms(table)));
    Ok((merged.counts.into_pyarray(py), merged.rows.into_pyarray(py), merged.handovers, continued))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("REPLICA_REACH_NS", REACH_NS)?;
    module.add_function(wrap_pyfunction!(merge_replicas, module)?)
}
