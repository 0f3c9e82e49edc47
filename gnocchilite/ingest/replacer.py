"""Make a request's measures the whole content of a range of time."""

from collections.abc import Sequence

import numpy as np

from gnocchilite import memory, telemetry
from gnocchilite._core import Decoded
from gnocchilite.backends import Backends
from gnocchilite.incoming.batch import Measures
from gnocchilite.ingest.decode.columns import Columns, require_few_runs
from gnocchilite.ingest.decode.json_measures import named_metrics, sent_ids
from gnocchilite.ingest.finder import Finder, find_by_ids
from gnocchilite.ingest.writer import Writer
from gnocchilite.model.access import AccessRules, Caller
from gnocchilite.model.metrics import Metric

REPLACE = "replace measures"
_MEMORY_PER_METRIC, _MEMORY_PER_MEASURE = 2500, 150


class Replacer:
    """A metric that is named with no measures has the range emptied."""

    def __init__(self, backends: Backends, access: AccessRules, writer: Writer) -> None:
        self._archive, self._indexer, self._access = backends.archive, backends.indexer, access
        self._quotas, self._max_metrics = writer.quotas, writer.max_metrics

    def by_id(self, caller: Caller, range_ns: tuple[int, int], batch: Decoded) -> None:
        self._admit(caller, len(batch))
        found = find_by_ids(self._indexer, ids := sent_ids(batch, range(len(batch))))
        self._access.enforce_on_metrics(caller, REPLACE, found.values())
        self.of_metrics([found[sent] for sent in ids], range_ns, Columns(*batch.columns()))

    def by_name(
        self, caller: Caller, range_ns: tuple[int, int], batch: Decoded, *, create_metrics: bool
    ) -> None:
        self._admit(caller, len(batch))
        finder = Finder(
            self._indexer, self._access, self._quotas, caller, named_metrics(batch, range(len(batch)))
        )
        self._access.enforce_on_metrics(caller, REPLACE, finder.found.values())  # before anything is created
        if create_metrics:
            finder.create(all_or_nothing=True)
            self._access.enforce_on_metrics(caller, REPLACE, finder.found.values())
        else:
            finder.require_found()
        metrics = [metric for _, metric in sorted(finder.found.items())]
        self.of_metrics(metrics, range_ns, Columns(*batch.columns()))

    def of_metrics(self, metrics: Sequence[Metric], range_ns: tuple[int, int], columns: Columns) -> None:
        """There is a metric for each run, and the caller may replace its measures."""
        memory.reserve(len(columns.times_ns) * _MEMORY_PER_MEASURE, "The request")
        keys = np.array([metric.key for metric in metrics], np.int64)
        policy_ids = np.array([metric.policy.id for metric in metrics], np.int64)
        self._archive.replace_range(Measures(keys, policy_ids, *columns), *range_ns)
        telemetry.count_measures("accepted", len(columns.times_ns))

    def _admit(self, caller: Caller, metrics: int) -> None:
        self._access.enforce_on_any(caller, REPLACE)
        require_few_runs(metrics, self._max_metrics)
        memory.reserve(metrics * _MEMORY_PER_METRIC, "The request")
