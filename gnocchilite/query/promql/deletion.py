"""Prometheus's `delete_series`: empty a range of the series that some selectors match."""

from collections.abc import Iterator, Sequence

import numpy as np

from gnocchilite.backends import Backends
from gnocchilite.model.access import AccessRules, Caller
from gnocchilite.model.matchers import Matcher
from gnocchilite.model.metrics import Metric
from gnocchilite.query.promql.selection.source import StoredSeries
from gnocchilite.query.promql.selection.stores import Period
from gnocchilite.series.points import MAX_TIME_NS, NO_INTS, Ints

_METRICS_AT_ONCE = 2000


class Deletion:
    """Deletes nothing unless the caller may delete all that matches."""

    def __init__(self, backends: Backends, access: AccessRules, caller: Caller) -> None:
        self._indexer, self._archive = backends.indexer, backends.archive
        self._access, self._caller = access, caller
        access.enforce_on_any(caller, "replace measures")

    def run(
        self, source: StoredSeries, selectors: Sequence[Sequence[Matcher]], period: Period | None
    ) -> None:
        """Without a period, labelled series go altogether, and no longer count towards a quota."""
        if not (finder := source.metrics(())):
            return
        rows = np.unique(np.concatenate([NO_INTS, *(finder.whole_metrics(each) for each in selectors)]))
        table = finder.table
        rows = table.keys.last_rows(rows)
        goes = table.label_sets.is_labelled[table.sets[rows]] & (period is None)
        emptied, removed = table.keys[rows[~goes]], table.keys[rows[goes]]
        for rule, keys in (("replace measures", table.keys[rows]), ("delete metric", removed)):
            for metrics in self._metrics(keys):
                self._access.enforce_on_metrics(self._caller, rule, metrics)
        start_ns, stop_ns = period or (0, MAX_TIME_NS)
        if len(emptied) and start_ns < stop_ns:
            self._archive.delete_range(emptied, start_ns, stop_ns)
        for metrics in self._metrics(removed):
            self._indexer.metrics.delete_ids([metric.id for metric in metrics])
            self._indexer.resources.delete_bare(
                {metric.resource_id for metric in metrics if metric.resource_id}
            )

    def _metrics(self, keys: Ints) -> Iterator[list[Metric]]:
        for start in range(0, len(keys), _METRICS_AT_ONCE):
            some = keys[start : start + _METRICS_AT_ONCE].tolist()
            yield list(self._indexer.metrics.by_keys(some).values())
