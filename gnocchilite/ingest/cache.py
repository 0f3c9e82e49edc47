"""The metrics to which each caller may write, by the words with which its requests name them.

The cache is exact: every request first catches up with the change feed, which names each metric that was
deleted or changed. Access rules do not change while a process runs.
"""

import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import compress, repeat
from typing import Any, Generic, TypeVar

import numpy as np

from gnocchilite.indexer.changes import POLICIES, ChangeFeed, Changes, Follower
from gnocchilite.model.metrics import Metric
from gnocchilite.series.points import Ints, Mask
from gnocchilite.series.runs import locate

S = TypeVar("S", bytes, str)  # a spelling: one series or metric in the words of a request

UNKNOWN = -1  # no metric has this key
IDLE_S = 3600  # an entry unused for so long goes at the next trim
_ENTRY_BYTES, _SCOPE_BYTES = 150, 1000  # beside an entry's spelling
_FIRST_TRIM_BYTES = 2**24
_KEPT_WHEN_FULL = 0.8


class WriteCache:
    """One for a process. A scope is a caller and a kind of spelling."""

    size_bytes: int
    _trim_at_bytes: int
    _count: int  # of the rows in use

    def __init__(self, feed: ChangeFeed, max_bytes: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.follower = Follower(feed, self._forget)
        self._max_bytes, self._clock = max_bytes, clock
        self.policies_version = 0  # rises whenever a policy may have changed
        self._lock = threading.Lock()
        self._clear()

    def look_up(self, scope: Hashable, spellings: Sequence[S]) -> tuple[Ints, Ints]:
        """Keys, which may be `UNKNOWN`, and policies' ids."""
        with self._lock:
            row_of = self._rows.get(scope, {}).get
            rows = np.fromiter(map(row_of, spellings, repeat(0)), np.intp, len(spellings))
            self._used_s[rows] = self._clock()
            return self._keys[rows], self._policy_ids[rows]

    def add(self, scope: Hashable, metrics: Mapping[S, Metric]) -> None:
        with self._lock:
            first, end = self._count, self._count + len(metrics)
            if end > len(self._keys):
                self._resize(end + end // 4)
            self._keys[first:end] = [metric.key for metric in metrics.values()]
            self._policy_ids[first:end] = [metric.policy.id for metric in metrics.values()]
            self._used_s[first:end] = self._clock()
            self.size_bytes += _size_bytes(metrics) - _SCOPE_BYTES * (scope in self._rows)
            self._rows.setdefault(scope, {}).update(zip(metrics, range(first, end), strict=True))
            self._count = end
            if self.size_bytes > self._trim_at_bytes:
                self._trim()

    def _forget(self, changes: Changes) -> None:
        with self._lock:
            self.policies_version += changes.everything or POLICIES in changes.topics
            if changes.everything:
                self._clear()
            elif changes.keys:
                _, is_changed = locate(np.array(sorted(changes.keys)), self._keys)
                self._keys[is_changed] = UNKNOWN

    def _clear(self) -> None:
        self._rows: dict[Hashable, dict[Any, int]] = {}  # by scope and spelling
        self._keys, self._policy_ids, self._used_s = np.full(1, UNKNOWN), np.full(1, UNKNOWN), np.zeros(1)
        self._count = 1  # row 0 stands for all that is unknown
        self.size_bytes, self._trim_at_bytes = 0, min(self._max_bytes, _FIRST_TRIM_BYTES)

    def _resize(self, rows: int) -> None:
        for column in (self._keys, self._policy_ids, self._used_s):
            column.resize(rows, refcheck=False)

    def _trim(self) -> None:
        """Runs when the cache is full or has doubled, so dead series take no more room than live ones."""
        count = self._count
        idle_s = self._clock() - self._used_s[:count]
        kept = (self._keys[:count] != UNKNOWN) & (idle_s < IDLE_S)
        kept[0] = True
        room = _KEPT_WHEN_FULL * self._max_bytes / (self.size_bytes * kept.mean())
        if room < 1:
            # Partly at random: agents send series in turn, so the least recently used may be needed next.
            staleness = (1 + idle_s) * np.random.default_rng().random(count)
            kept[1:] &= staleness[1:] < np.quantile(staleness[kept], room)
        if not kept.all():
            self._keep(kept)
        self._trim_at_bytes = min(self._max_bytes, max(2 * self.size_bytes, _FIRST_TRIM_BYTES))

    def _keep(self, kept: Mask) -> None:
        new_rows = kept.cumsum() - 1
        for scope, by_spelling in list(self._rows.items()):
            rows = np.fromiter(by_spelling.values(), np.intp, len(by_spelling))
            spellings = compress(by_spelling, kept[rows].tolist())
            self._rows[scope] = dict(zip(spellings, new_rows[rows[kept[rows]]].tolist(), strict=True))
            if not self._rows[scope]:
                del self._rows[scope]
        self._keys, self._policy_ids, self._used_s = (
            column[: self._count][kept] for column in (self._keys, self._policy_ids, self._used_s)
        )
        self._count, self.size_bytes = len(self._keys), sum(map(_size_bytes, self._rows.values()))


def _size_bytes(by_spelling: Mapping[Any, object]) -> int:
    return _SCOPE_BYTES + len(by_spelling) * _ENTRY_BYTES + sum(map(len, by_spelling))


class Destinations(Generic[S]):
    """The metric of each run of a request, as far as it is known."""

    def __init__(
        self, cache: WriteCache, scope: Hashable, spellings: Sequence[S], counts: Ints | None = None
    ) -> None:
        """Where `counts` is given, an empty run needs no metric."""
        self._cache, self._scope, self._mark = cache, scope, cache.follower.catch_up()
        self.keys, self.policy_ids = cache.look_up(scope, spellings)
        self.unknown: dict[S, list[int]] = {}  # their runs
        self.ended: dict[int, Metric] = {}  # by run: those whose resource has ended
        if len(missed := (self.keys == UNKNOWN).nonzero()[0]):
            for run in (missed if counts is None else missed[counts[missed] > 0]).tolist():
                self.unknown.setdefault(spellings[run], []).append(run)

    def learn(self, metrics: Mapping[S, Metric]) -> None:
        """The caller may write to these."""
        by_run = {run: metric for spelling, metric in metrics.items() for run in self.unknown[spelling]}
        runs = np.fromiter(by_run, np.intp, len(by_run))
        self.keys[runs] = [metric.key for metric in by_run.values()]
        self.policy_ids[runs] = [metric.policy.id for metric in by_run.values()]
        self.ended |= {run: metric for run, metric in by_run.items() if metric.resource_ended_ns is not None}
        with self._cache.follower.since(self._mark) as changed:
            # A metric of an ended resource is left out, since each write has to be compared with that end.
            lasting = {
                spelling: metric
                for spelling, metric in metrics.items()
                if metric.resource_ended_ns is None and metric.key not in changed.keys
            }
            if lasting and not changed.everything:
                self._cache.add(self._scope, lasting)
