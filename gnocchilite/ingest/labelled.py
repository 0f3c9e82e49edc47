"""Take labelled series to the sacks. A new one costs no SQL, as its labels travel with its samples."""

import contextlib
import time
from functools import lru_cache

import numpy as np

from gnocchilite import _core, memory
from gnocchilite.archive import Retention
from gnocchilite.backends import Backends
from gnocchilite.config.ingest import RemoteWriteOptions, WriteOptions
from gnocchilite.incoming.base import Batch
from gnocchilite.incoming.batch import with_tokens
from gnocchilite.ingest.decode.columns import END_NS, Refusal
from gnocchilite.ingest.sink import Sink
from gnocchilite.model.access import AccessRules, Caller, creator_fields
from gnocchilite.model.errors import Conflict, Error, Invalid, Misconfigured, NotFound
from gnocchilite.model.labelled import SAMPLES_POLICY
from gnocchilite.model.metrics import tenant_of
from gnocchilite.model.time import format_timestamp
from gnocchilite.series.points import Ints

_KNOWN_CALLERS = 4096
_LISTED_SERIES = 500  # a reply counts all that was refused, and names this many
_OUTSIDE = Invalid("Timestamp must be after Epoch (1970) and before the year 2200: check its unit")


class LabelledWriter:
    """One for a process. Safe to share between threads."""

    def __init__(self, backends: Backends, access: AccessRules, sink: Sink) -> None:
        self._backends, self._access, self._sink = backends, access, sink
        self._options = backends.config.get(RemoteWriteOptions)
        self._announced = _core.Announced(backends.config.get(WriteOptions).write_cache_size * memory.MIB)
        self._announced_under: Retention | None = None
        self._has_recorded_policy, self._restarts = False, 0
        self._sender = lru_cache(_KNOWN_CALLERS)(self._authorised)

    def write(self, caller: Caller, decoded: _core.Decoded) -> list[Refusal]:
        """Store what can be stored, and return the rest."""
        sender = self._sender(caller)
        if not len(decoded):
            return []
        # A queue that restarts may lose the batch that had the labels on which later ones count.
        if (restarts := self._backends.incoming.restarts()) != self._restarts:
            self._announced.clear()
            self._restarts = restarts
        refusals = self._write(self._announced, sender, decoded)
        if self._backends.incoming.restarts() != restarts:
            self._write(_core.Announced(0), sender, decoded)
        return refusals

    def _write(
        self, announced: _core.Announced, sender: _core.Sender, decoded: _core.Decoded
    ) -> list[Refusal]:
        retention = self._current_retention()
        write = announced.resolve(decoded, sender)
        from_ns = self._takes_from(write, len(decoded), retention)
        left_out: list[tuple[int, int, int, int]] = []

        def split(sacks: int) -> dict[int, Batch]:
            batches, left_out[:] = write.batches(sacks, from_ns)
            return with_tokens(batches)

        self._sink.append(split, decoded.sample_count)
        announced.confirm(write, int(time.monotonic()) // 3600)
        return _refusals(decoded, left_out, dict(write.refused()), from_ns) if left_out else []

    def _authorised(self, caller: Caller) -> _core.Sender:
        """Access rules do not change while a process runs."""
        options, own = (
            self._options,
            {**creator_fields(caller.creator), "resource.project_id": caller.project_id},
        )
        for rule in ("post measures", "create metric"):
            self._access.enforce(caller, rule, own)
        may_assign = self._access.allows(caller, "admin_or_service")
        # An admin's sum by one of these labels must not count a series that merely claims it.
        reserved = {"creator": caller.creator}
        if caller.project_id:
            reserved |= dict.fromkeys(filter(None, ("project_id", options.project_label)), caller.project_id)
        return _core.Sender(
            tenant_of(caller.creator),
            may_assign,
            options.project_label,
            [] if may_assign else sorted(reserved.items()),
            options.max_labels,
            options.max_labels_length,
        )

    def _current_retention(self) -> Retention:
        """Whatever changes it may also have taken series out of the index."""
        current = self._backends.archive.labelled.retention
        if not self._has_recorded_policy or (retention := current()).default_name is None:
            self._record_policy(current())
            retention = current()
        if retention is not self._announced_under:
            self._announced.clear()
            self._announced_under = retention
        return retention

    def _record_policy(self, retention: Retention) -> None:
        """Workers and other APIs go by the indexer, whatever their own configuration says."""
        policies, name = self._backends.indexer.policies, self._options.write_archive_policy
        if retention.default_name != name:
            if name == SAMPLES_POLICY.name:
                with contextlib.suppress(Conflict):
                    policies.create(SAMPLES_POLICY)
            try:
                policies.make_labelled_default(name)
            except NotFound as error:
                raise Misconfigured(f"[promql] write_archive_policy: {error}") from None
        self._has_recorded_policy = True

    def _takes_from(self, write: _core.Resolved, run_count: int, retention: Retention) -> Ints | None:
        """For each run, the time before which its series refuses samples. Only old ones need the archive."""
        archive = self._backends.archive
        sure_ns = max(archive.clock() - retention.shortest_raw_ns, retention.sealed_until_ns)
        if write.earliest_ns >= sure_ns:
            return None
        runs, keys = write.runs_before(sure_ns)
        keys = retention.with_policies(keys, write.labels(runs) if retention.has_rules else None)
        from_ns = np.zeros(run_count, np.int64)
        from_ns[runs] = archive.labelled.reading().takes_from(keys, write.earliest_ns)
        return from_ns


def _refusals(
    decoded: _core.Decoded,
    left_out: list[tuple[int, int, int, int]],
    causes: dict[int, str],
    from_ns: Ints | None,
) -> list[Refusal]:
    """One for each series, and past `_LISTED_SERIES` one for all the others."""
    spellings, by_series = decoded.spellings(), dict[bytes, Refusal]()
    for run, count, first_ns, last_ns in left_out:
        is_listed = spellings[run] in by_series or len(by_series) < _LISTED_SERIES
        # OTLP's reply must tell its data points from `target_info`, which is of no stream.
        spelling = spellings[run] if is_listed else bytes([decoded.stream(run) is None])
        span: tuple[int | None, int | None] = (
            (first_ns, last_ns) if first_ns >= 0 and last_ns < END_NS else (None, None)
        )
        if known := by_series.get(spelling):
            times_ns = [each for each in (known.first_ns, known.last_ns, *span) if each is not None]
            span = min(times_ns, default=None), max(times_ns, default=None)
            by_series[spelling] = Refusal(known.series, *span, known.measures + count, known.error, known.run)
        else:
            error = Invalid(causes[run]) if run in causes else _of_time(span[0], from_ns, run)
            by_series[spelling] = Refusal(decoded.text(run) if is_listed else "", *span, count, error, run)
    return list(by_series.values())


def _of_time(first_ns: int | None, from_ns: Ints | None, run: int) -> Error:
    if first_ns is None or from_ns is None:
        return _OUTSIDE
    return Invalid(
        f"samples from before {format_timestamp(int(from_ns[run]))} are too old, as the series no longer "
        "keeps its samples of that time. Lengthen its archive policy's raw_timespan before you send them"
    )
