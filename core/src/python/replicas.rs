use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::replicas::{Handover, REACH_NS, merge};

type Ints<'py> = Bound<'py, PyArray1<i64>>;

#[pyfunction]
fn merge_replicas<'py>(
    py: Python<'py>,
    counts: PyReadonlyArray1<i64>,
    times_ns: PyReadonlyArray1<i64>,
    values: PyReadonlyArray1<f64>,
    groups: PyReadonlyArray1<i64>,
    for_rates: bool,
) -> PyResult<(Ints<'py>, Ints<'py>, Vec<Handover>)> {
    let (counts, times_ns, values) = (counts.as_slice()?, times_ns.as_slice()?, values.as_slice()?);
    let (groups, rows) = (groups.as_slice()?, counts.iter().sum::<i64>() as usize);
    if groups.len() != counts.len() || times_ns.len() != rows || values.len() != rows {
        return Err(PyValueError::new_err("the columns do not fit together"));
    }
    let merged = py.detach(|| merge(counts, times_ns, values, groups, for_rates));
    Ok((merged.counts.into_pyarray(py), merged.rows.into_pyarray(py), merged.handovers))
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("REPLICA_REACH_NS", REACH_NS)?;
    module.add_function(wrap_pyfunction!(merge_replicas, module)?)
}
