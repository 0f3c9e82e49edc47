"""Take decoded measures to their metrics, through the cache or else the finder, and on to the sink."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from gnocchilite import memory, telemetry
from gnocchilite._core import Decoded
from gnocchilite.archive import JUDGEMENT_HOLDS_NS
from gnocchilite.backends import Backends
from gnocchilite.config.ingest import WriteOptions
from gnocchilite.incoming.batch import Measures
from gnocchilite.indexer.rejections import Kind
from gnocchilite.ingest.cache import UNKNOWN, Destinations, S, WriteCache
from gnocchilite.ingest.decode.columns import Columns, Refusal, as_refusals, require_few_runs
from gnocchilite.ingest.decode.json_measures import ByResource, Described
from gnocchilite.ingest.decode.timestamps import END_NS
from gnocchilite.ingest.describer import Describer
from gnocchilite.ingest.finder import Finder, NamedMetric, create_type, find_by_ids
from gnocchilite.ingest.labelled import LabelledWriter
from gnocchilite.ingest.lateness import Lateness
from gnocchilite.ingest.quotas import Quotas
from gnocchilite.ingest.receipts import Receipt, count_measures
from gnocchilite.ingest.sink import Sink
from gnocchilite.ingest.sources import Source, Sources
from gnocchilite.model.access import AccessRules, Caller
from gnocchilite.model.errors import Error, Invalid, Unavailable
from gnocchilite.model.metrics import Metric
from gnocchilite.model.resource_types import ResourceType
from gnocchilite.series.points import Ints, is_absent
from gnocchilite.series.prometheus import is_stale

_SERIES_PER_FIND = 5000  # bounds the memory that new series take, however many a request has
_MEMORY_PER_UNKNOWN, _MEMORY_PER_REFUSAL = 2500, 1000
_BY_ID, _BY_NAME = "id", "name in generic"  # kinds of spelling, which batches share with paths
_OUTSIDE = Invalid("Timestamp must be after Epoch (1970) and before the year 2200: check its unit")


class Writer:
    """One for a process. JSON is stored whole, less what is too old; an agent's series, each on its own."""

    def __init__(self, backends: Backends, access: AccessRules) -> None:
        options = backends.config.get(WriteOptions)
        self._indexer, self._access = backends.indexer, access
        self._sink, self.quotas = Sink(backends), Quotas(backends)
        self._archive, self._lateness = backends.archive, Lateness(backends)
        self._labelled = LabelledWriter(backends, access, self._sink)
        self._finder = partial(Finder, backends.indexer, access, self.quotas)
        self._cache = WriteCache(backends.indexer.changes, options.write_cache_size * memory.MIB)
        self.describer = Describer(backends.indexer.catalog, access)
        self.max_metrics = options.max_metrics_per_write

    def to_metric(
        self, caller: Caller, path: Mapping[str, str], find: Callable[[], Metric], read: Callable[[], Columns]
    ) -> None:
        """`find` gives the metric that the path's fields name, or refuses. Only then is the body read."""
        if "metric_id" in path:
            kind, spelling = _BY_ID, path["metric_id"]
        else:
            kind = f"name in {path['resource_type']}"
            spelling = f"{path['resource_id']}\0{path['metric_name']}"
        runs = self._look_up(caller, kind, [spelling])
        if runs.unknown:
            runs.learn({spelling: find()})
        self._queue_json(runs, [spelling], read())

    def by_id(self, caller: Caller, sent_ids: Sequence[str], columns: Columns) -> None:
        require_few_runs(len(sent_ids), self.max_metrics)
        runs = self._look_up(caller, _BY_ID, sent_ids)
        if runs.unknown:
            memory.reserve(len(runs.unknown) * _MEMORY_PER_UNKNOWN, "The request")
            found = find_by_ids(self._indexer, runs.unknown)
            self._access.enforce_on_metrics(caller, "post measures", found.values())
            runs.learn(found)
        self._queue_json(runs, sent_ids, columns)

    def by_name(self, caller: Caller, batch: ByResource, columns: Columns, *, create_metrics: bool) -> None:
        require_few_runs(max(len(batch), len(columns.counts)), self.max_metrics)
        # Neither part of a cached spelling has a NUL, so no other pair is spelt alike.
        spellings = [f"{sent}\0{name}" for sent, named in batch.items() for name in named]
        runs = self._look_up(caller, _BY_NAME, spellings)
        if runs.unknown:
            memory.reserve(len(runs.unknown) * _MEMORY_PER_UNKNOWN, "The request")
            unknown = [
                (spelling, wanted)
                for spelling, wanted in zip(spellings, wanted_by_name(batch), strict=True)
                if spelling in runs.unknown
            ]
            finder = self._finder(caller, [wanted for _, wanted in unknown])
            if create_metrics:
                finder.create(all_or_nothing=True)
            else:
                finder.require_found()
            runs.learn({unknown[at][0]: metric for at, metric in finder.found.items()})
        self._queue_json(runs, spellings, columns)

    def labelled(self, caller: Caller, decoded: Decoded) -> list[Refusal]:
        """Store what can be stored, and return the rest."""
        if len(decoded) > self.max_metrics:
            require_few_runs(len(set(decoded.spellings())), self.max_metrics)
        refusals = self._labelled.write(caller, decoded)
        self.report(caller, "refused", refusals)
        return refusals

    def by_source(
        self,
        caller: Caller,
        syntax: str,
        spellings: Sequence[S],
        source_of: Callable[[S], tuple[Source, str]],
        columns: Columns,
        resource_type: ResourceType | str,
        policy_name: str | None = None,
    ) -> list[Refusal]:
        """As `labelled`, for series that are each a named metric of a resource of this type.

        `spellings` has each run's series in the words of the request, and `syntax` names their kind.
        `source_of` is called only for those that are not cached, and may raise `Invalid`.
        """
        type_name = resource_type if isinstance(resource_type, str) else resource_type.name
        finder = partial(self._finder, caller, resource_type=resource_type)
        sources = Sources(finder, source_of, policy_name)
        return self._write_each(caller, ("source", syntax, type_name), spellings, sources, columns)

    def receipt(self, caller: Caller, decoded: Decoded, refusals: list[Refusal]) -> Receipt:
        """Ends the write that gave `refusals`: keeps its descriptions, and reports its losses."""
        self.describer.describe_metrics(caller, decoded)
        wrong, skipped = as_refusals(decoded.refused()), as_refusals(decoded.skipped())
        self.report(caller, "refused", wrong)
        self.report(caller, "skipped", skipped)
        return Receipt(decoded.sample_count - count_measures(refusals), wrong + refusals, skipped)

    def report(self, caller: Caller, kind: Kind, refusals: Sequence[Refusal]) -> None:
        """For /v1/rejected. What `labelled` and `by_source` return is there already."""
        if refusals:
            if kind == "refused":
                telemetry.count_measures("refused", count_measures(refusals))
            self._indexer.rejections.add(caller, kind, [(*each[:4], each.cause) for each in refusals])

    def create_type(self, caller: Caller, resource_type: ResourceType) -> None:
        create_type(self._indexer, self._access, caller, resource_type)

    def _look_up(
        self, caller: Caller, kind: Hashable, spellings: Sequence[S], counts: Ints | None = None
    ) -> Destinations[S]:
        self._access.enforce_on_any(caller, "post measures")
        return Destinations(self._cache, (caller, kind), spellings, counts)

    def _write_each(
        self,
        caller: Caller,
        kind: Hashable,
        spellings: Sequence[S],
        mapping: Sources[S],
        columns: Columns,
    ) -> list[Refusal]:
        if len(spellings) > self.max_metrics:
            require_few_runs(len(set(spellings)), self.max_metrics)
        refusals = []
        if (outside := columns.times_ns.view(np.uint64) >= END_NS).any():
            counts = columns.where(outside).counts
            for run in counts.nonzero()[0].tolist():
                spelling, count = spellings[run], int(counts[run])
                refusals.append(Refusal(mapping.text(spelling), None, None, count, _OUTSIDE, run))
            columns = columns.where(~outside)
        runs = self._look_up(caller, kind, spellings, columns.counts)
        if runs.unknown and (errors := self._find_each(runs, mapping)):
            first_ns, last_ns = (each.tolist() for each in columns.spans())
            sizes = columns.counts.tolist()
            for spelling, error in errors.items():
                its = runs.unknown[spelling]
                span = min(first_ns[run] for run in its), max(last_ns[run] for run in its)
                count = sum(sizes[run] for run in its)
                refusals.append(Refusal(mapping.text(spelling), *span, count, error, its[0]))
            columns = columns.where((runs.keys != UNKNOWN).repeat(columns.counts))
        if np.isnan(columns.values).any():
            columns = self._with_plain_nans(runs, columns)
        late = self._queue(runs, columns, lambda run: mapping.text(spellings[run]))
        self.report(caller, "refused", refusals)
        return refusals + late

    def _find_each(self, runs: Destinations[S], mapping: Sources[S]) -> dict[S, Error]:
        """Find or create the unknown series. Returns those that are refused."""
        unknown, errors = list(runs.unknown), dict[S, Error]()
        memory.reserve(
            len(unknown) * _MEMORY_PER_REFUSAL + min(len(unknown), _SERIES_PER_FIND) * _MEMORY_PER_UNKNOWN,
            "The request",
        )
        for first in range(0, len(unknown), _SERIES_PER_FIND):
            wanted = {}
            for spelling in unknown[first : first + _SERIES_PER_FIND]:
                try:
                    wanted[spelling] = mapping.wanted(spelling)
                except Invalid as error:
                    errors[spelling] = error.with_traceback(None)
            asked = list(wanted)
            finder = mapping.find_or_create(list(wanted.values()))
            runs.learn({asked[at]: metric for at, metric in finder.found.items()})
            errors |= {asked[at]: error for at, error in finder.refused.items()}
        return errors

    def _with_plain_nans(self, runs: Destinations[S], columns: Columns) -> Columns:
        """A sender's NaN may be the one that means "no value" to us, or a staleness marker."""
        columns = columns._replace(values=np.where(is_absent(columns.values), np.nan, columns.values))
        if not (stale := is_stale(columns.values)).any():
            return columns
        keeping = [policy.id for policy in self._indexer.policies.all() if policy.keeps_markers]
        return columns.where(~stale | np.isin(runs.policy_ids, keeping).repeat(columns.counts))

    def _queue_json(self, runs: Destinations[str], names: Sequence[str], columns: Columns) -> None:
        if late := self._queue(runs, columns, lambda run: names[run].replace("\0", "/")):
            total = sum(refusal.measures for refusal in late)
            raise Invalid(
                f"Stored all but {total} measures of {len(late)} metrics, which /v1/rejected lists. "
                f"Metric {late[0].series}: {late[0].cause}"
            )

    def _queue(self, runs: Destinations[S], columns: Columns, name_of: Callable[[int], str]) -> list[Refusal]:
        """Returns the measures that are too old, which it has recorded."""
        sent, judged_ns = Measures(runs.keys, runs.policy_ids, *columns), self._archive.uptime()
        late = self._lateness.find(sent, self._cache.policies_version)
        taken = Measures(runs.keys, runs.policy_ids, *columns.where(~late.rows)) if late else sent
        self._sink.add(taken, runs.ended)
        if self._archive.uptime() - judged_ns > JUDGEMENT_HOLDS_NS:
            self._cache.follower.catch_up()
            if self._lateness.find(taken, self._cache.policies_version):
                raise Unavailable(
                    "Some measures became too old while they were being queued; send them again"
                )
        if not late:
            return []
        self._lateness.record(sent, late)
        refused = columns.where(late.rows)
        telemetry.count_measures("refused", len(refused.times_ns))
        (first_ns, last_ns), counts = refused.spans(), refused.counts
        return [
            Refusal(
                name_of(run), int(first_ns[run]), int(last_ns[run]), int(counts[run]), late.error(run), run
            )
            for run in counts.nonzero()[0].tolist()
        ]


def wanted_by_name(batch: ByResource) -> Iterator[NamedMetric]:
    for sent, named in batch.items():
        for name, entry in named.items():
            details = (
                (entry.archive_policy_name, entry.unit) if isinstance(entry, Described) else (None, None)
            )
            yield NamedMetric(sent, name, *details)
