"""The answers of Prometheus's HTTP API, for one request of one caller."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import msgspec

from gnocchilite._core import LabelSets
from gnocchilite.backends import Backends
from gnocchilite.config.ingest import RemoteWriteOptions
from gnocchilite.config.query import QueryOptions
from gnocchilite.indexer.metrics.breakdown import Breakdown, of_tenant
from gnocchilite.model.access import AccessRules, Caller
from gnocchilite.model.errors import Invalid, TooLarge
from gnocchilite.model.filters import And
from gnocchilite.model.labelled import TENANT
from gnocchilite.model.matchers import Matcher
from gnocchilite.model.text import check_text
from gnocchilite.query.limits import ExecutionFailed, QueryBudget
from gnocchilite.query.promql.cardinality import DEFAULT_LIMIT, MAX_LIMIT, cardinality
from gnocchilite.query.promql.deletion import Deletion
from gnocchilite.query.promql.evaluation.evaluator import Evaluator
from gnocchilite.query.promql.grid import Grid
from gnocchilite.query.promql.index.index import MetricIndex
from gnocchilite.query.promql.index.viewer import Viewer
from gnocchilite.query.promql.parameters import Parameters
from gnocchilite.query.promql.rendering import render
from gnocchilite.query.promql.selection.source import Matchers, StoredSeries
from gnocchilite.query.promql.selection.stores import Period
from gnocchilite.query.promql.targets import active_targets
from gnocchilite.series.points import Ints

Listed = TypeVar("Listed", list[str], Ints)

# How Grafana writes a label name that is not an identifier into a path: U__a_2e_b is "a.b".
_ESCAPED_NAME = "U__"
_ESCAPED_CHARACTER = re.compile(r"__|_(0?[0-9a-fA-F]{1,5}|10[0-9a-fA-F]{4})_")


@contextmanager
def _executing() -> Iterator[None]:
    """From here on the request is known to be well formed."""
    try:
        yield
    except (Invalid, TooLarge) as error:
        raise ExecutionFailed(error.description) from None


class Service:
    """Each public method returns a reply's `data`. Afterwards `truncated` and `warnings` qualify it."""

    def __init__(
        self,
        backends: Backends,
        index: MetricIndex,
        access: AccessRules,
        caller: Caller,
        parameters: Parameters,
        limits: QueryOptions,
    ) -> None:
        self._backends, self._index, self._parameters = backends, index, parameters
        self._access, self._caller = access, caller
        self._budget = QueryBudget(limits, parameters.timeout_s())
        self._viewer = Viewer(access, caller)
        self.truncated = False
        self.warnings: list[str] = []

    def query(self) -> dict[str, Any]:
        return self._evaluate(self._parameters.instant())

    def query_range(self) -> dict[str, Any]:
        return self._evaluate(self._parameters.range())

    def format_query(self) -> str:
        return self._parameters.formatted_query()

    def series(self) -> msgspec.Raw:
        selectors, period, limit = (
            self._required_selectors(),
            self._parameters.period(),
            self._parameters.limit(),
        )
        source, found = self.source(), LabelSets([])
        with _executing():
            for matchers in selectors:
                more = source.series(matchers, period, limit and limit + 1)
                found, _ = LabelSets.concatenate([found, more]).distinct()
                if limit and len(found) > limit:
                    break
                self._budget.allow_series(len(found))
        return msgspec.Raw(found.take(self._limited(found.sorted_rows())).json())

    def labels(self) -> list[str]:
        return self._listed(StoredSeries.label_names)

    def label_values(self, label_name: str) -> list[str]:
        if label_name.startswith(_ESCAPED_NAME):
            escaped = label_name.removeprefix(_ESCAPED_NAME)
            label_name = _ESCAPED_CHARACTER.sub(lambda found: chr(int(found[1] or "5f", 16)), escaped)
        return self._listed(partial(StoredSeries.label_values, label=label_name))

    def metadata(self) -> dict[str, list[dict[str, str]]]:
        """What agents have said of each name. Any other name has only its units."""
        wanted, units = self._parameters.text("metric"), self.source().units()
        found = {
            name: [{"type": "unknown", "help": "", "unit": unit} for unit in sorted(units[name])]
            for name in units
            if wanted in ("", name)
        } | self._backends.indexer.catalog.visible(self._access, self._caller, "metric", wanted)
        # Here alone, Prometheus reads a negative limit as none and 0 as 0.
        text = self._parameters.text("limit")
        limit = None if text in ("", "-1") else self._parameters.limit() or 0
        return {name: found[name] for name in sorted(found)[:limit]}

    def delete_series(self) -> None:
        """By the labels that the series have now, whatever `use_history` says."""
        project_label = self._backends.config.get(RemoteWriteOptions).project_label
        deletion = Deletion(self._backends, self._access, self._caller, project_label)
        selectors, period = self._required_selectors(), self._parameters.period()
        self._backends.archive.labelled.refresh()  # so that series that are still queued are found
        # The wait for a flood's backlog must not use up the time, and an operator's search has no limit.
        timeout_s = math.inf if self._viewer.sees_all else self._parameters.timeout_s()
        self._budget = QueryBudget(self._budget.options, timeout_s)
        deletion.run(self.source(with_history=False), selectors, period)

    def cardinality(self) -> dict[str, Any]:
        labelled, limit = self.source().labelled, self._parameters.list_length(DEFAULT_LIMIT, MAX_LIMIT)
        matchers, readable = labelled.stored_matchers(()), self._viewer.metrics
        if tenant := self._parameters.text("tenant"):
            check_text("tenant", tenant)
            matchers.append(Matcher(TENANT, "=", tenant))
            readable = And((readable, of_tenant(tenant)))
        metrics = Breakdown(self._backends.indexer.database, readable)
        data, self.warnings = cardinality(labelled.reading, matchers, metrics, limit)
        return data

    def targets(self) -> dict[str, Any]:
        parameters, active = self._parameters, []
        if parameters.text("state").lower() in ("", "any", "active"):
            source, lookback_ms = self.source(), parameters.lookback_ms()
            with _executing():
                active = active_targets(source, lookback_ms, parameters.text("scrapePool"))
        return {"activeTargets": active, "droppedTargets": []}

    def source(self, *, with_history: bool = True) -> StoredSeries:
        """The series that the caller may see. They have history if the request asks for it too."""
        parameters = self._parameters
        with_history = with_history and parameters.use_history()
        return StoredSeries(
            self._backends, self._index, self._viewer, parameters, self._budget, with_history=with_history
        )

    def _required_selectors(self) -> Sequence[Matchers]:
        if not (selectors := self._parameters.selectors()):
            raise Invalid("no match[] parameter provided")
        return selectors

    def _listed(self, texts_of: Callable[[StoredSeries, Matchers, Period | None], set[str]]) -> list[str]:
        selectors = self._parameters.selectors() or [()]
        source, period = self.source(), self._parameters.period()
        with _executing():
            texts: set[str] = set().union(*(texts_of(source, matchers, period) for matchers in selectors))
        return self._limited(sorted(texts))

    def _evaluate(self, grid: Grid) -> dict[str, Any]:
        parameters = self._parameters
        node, limit, lookback_ms = parameters.query(grid), parameters.limit(), parameters.lookback_ms()
        source = self.source()
        with _executing():
            evaluator = Evaluator(source, grid, lookback_ms, self._budget)
            kind, rendered, self.truncated = render(evaluator.run(node), grid, limit, self._budget)
        self.warnings = source.estimates.warnings + evaluator.warnings
        stats = {"stats": self._budget.stats()} if parameters.text("stats") else {}
        return {"resultType": kind, "result": rendered, **stats}

    def _limited(self, entries: Listed) -> Listed:
        kept = entries[: self._parameters.limit()]
        self.truncated = len(kept) < len(entries)
        return kept
