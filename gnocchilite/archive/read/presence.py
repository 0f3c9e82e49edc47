"""Which metrics have stored rows in a range of time: looked up in the pages once, and then remembered.

For each metric it keeps either the time of one row, or a gap in which there is none. A pass can only fill
gaps, so it is enough to look for those metrics in its pages. After any other commit, the sack starts afresh.
"""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from gnocchilite.archive.archive import Archive
from gnocchilite.archive.format.manifest import Loss, Run, differ_only_in_fresh
from gnocchilite.archive.read.fetcher import Fetcher, Request
from gnocchilite.archive.read.row_filter import RowFilter
from gnocchilite.archive.sack import Sack, Snapshot, Stores
from gnocchilite.model.time import HOUR_NS
from gnocchilite.series.points import MAX_TIME_NS, NO_INTS, Ints, Mask
from gnocchilite.series.runs import locate, run_rows

_UNKNOWN = -1
_MARGIN_NS = HOUR_NS  # a gap is measured this far beyond the range, for the next query's sake
_KEPT_REVIVALS = 256


class Span(NamedTuple):
    start_ns: int
    stop_ns: int
    check_time: Callable[[], None]  # raises to stop a long search


class _Metrics(NamedTuple):
    keys: Ints = NO_INTS  # sorted
    numbers: Ints = NO_INTS

    def only(self, chosen: Mask) -> "_Metrics":
        return _Metrics(self.keys[chosen], self.numbers[chosen])


class Presence:
    """The caller numbers its metrics from 0, and a number keeps its key. Safe to share between threads."""

    def __init__(self, archive: Archive) -> None:
        self._stores, self._sack = archive.stores, archive.sack
        self._keys = NO_INTS
        # No row lies between the two. If they are equal, one lies at that time.
        self._before_ns = self._after_ns = NO_INTS
        self._snapshots: dict[int, Snapshot] = {}  # for which all that holds
        self._in_gaps: dict[int, _Metrics] = {}  # all that were ever found in one, until they are revived
        self._revivals: deque[Ints] = deque(maxlen=_KEPT_REVIVALS)
        self._mark = 0  # counts the revivals
        self._lock = threading.Lock()

    def has_data(self, keys: Ints, numbers: Ints, span: Span) -> Mask:
        """For each of `numbers`, which index `keys`. Lost rows count, so that a read reports them."""
        start_ns, stop_ns, _ = span
        if not len(numbers) or start_ns >= stop_ns:
            return np.zeros(len(numbers), bool)
        with self._lock:
            self._extend(keys)
            count = self._stores.placement.layout.sacks
            self._catch_up(
                range(count) if len(numbers) > 8 * count else set((keys[numbers] % count).tolist())
            )
            found: Mask = (self._before_ns.take(numbers) >= start_ns) | (
                self._after_ns.take(numbers) < stop_ns
            )
            places = found.nonzero()[0]
            before_ns, after_ns = self._before_ns[numbers[places]], self._after_ns[numbers[places]]
            unsure = places[(before_ns != after_ns) | (before_ns < start_ns) | (after_ns >= stop_ns)]
            if len(unsure):
                self._look_for(numbers[unsure], span)
                found[unsure] = self._before_ns[numbers[unsure]] >= start_ns
        return found

    def revived(self, mark: int | None) -> tuple[int, Ints | None]:
        """A new mark, and the metrics that may have got data since that one. None if that is not known."""
        with self._lock:
            self._catch_up(list(self._snapshots))
            if mark is None or self._mark - mark > len(self._revivals):
                return self._mark, None
            return self._mark, np.concatenate([NO_INTS, *islice(reversed(self._revivals), self._mark - mark)])

    def _extend(self, keys: Ints) -> None:
        if (lacking := len(keys) - len(self._before_ns)) > 0:
            room = np.full(lacking + len(keys) // 16, _UNKNOWN)
            self._before_ns, self._after_ns = (
                np.append(self._before_ns, room),
                np.append(self._after_ns, room),
            )
        self._keys = max(keys, self._keys, key=len)

    def _catch_up(self, sacks: Collection[int]) -> None:
        for sack, pointer in self._stores.placement.pointers(sacks).items():
            if sack not in self._snapshots or self._snapshots[sack].pointer != pointer:
                self._sack(sack).with_snapshot(partial(self._follow, sack), pointer)

    def _follow(self, sack: int, snapshot: Snapshot) -> None:
        new, in_gaps = snapshot.manifest, self._in_gaps.setdefault(sack, _Metrics())
        old = self._snapshots.get(sack, snapshot).manifest
        if new.version < old.version or not differ_only_in_fresh(old, new):
            self._forget((self._keys % self._stores.placement.layout.sacks == sack).nonzero()[0])
            self._revive(sack, np.ones(len(in_gaps.keys), bool))
        elif len(in_gaps.keys):
            runs = [run for run in new.segments if run.header.order > old.version]
            self._revive(sack, _are_in(self._stores, runs, in_gaps.keys))
        self._snapshots[sack] = snapshot

    def _revive(self, sack: int, chosen: Mask) -> None:
        if len(numbers := self._in_gaps[sack].numbers[chosen]):
            self._forget(numbers)
            self._in_gaps[sack] = self._in_gaps[sack].only(~chosen)
            self._revivals.append(numbers)
            self._mark += 1

    def _forget(self, numbers: Ints) -> None:
        self._before_ns[numbers] = self._after_ns[numbers] = _UNKNOWN

    def _look_for(self, numbers: Ints, span: Span) -> None:
        def in_sack(sack: int) -> None:
            self._look_in(sack, numbers[sacks == sack], span)

        sacks = self._keys[numbers] % self._stores.placement.layout.sacks
        self._stores.map_sacks(in_sack, np.bincount(sacks).nonzero()[0].tolist())

    def _look_in(self, number: int, numbers: Ints, span: Span) -> None:
        sack = self._sack(number)
        keys, places = np.unique(self._keys[numbers], return_inverse=True)
        found = sack.with_snapshot(partial(_nearest, sack, keys, span), self._snapshots[number].pointer)
        before_ns, after_ns = found[:, places]
        if len(quiet := numbers[before_ns != after_ns]):
            quiet = np.union1d(quiet, self._in_gaps[number].numbers)
            quiet = quiet[self._keys[quiet].argsort(kind="stable")]
            self._in_gaps[number] = _Metrics(self._keys[quiet], quiet)
        self._before_ns[numbers], self._after_ns[numbers] = before_ns, after_ns


def _by_part(runs: Sequence[Run]) -> Iterator[list[Run]]:
    """So that the pages of one object are in memory at a time."""
    return ([Run(run.header, (part,))] for run in runs for part in run.parts)


def _are_lost(keys: Ints, losses: set[Loss]) -> Mask:
    lost = np.zeros(len(keys), bool)
    for loss in losses:
        first_key, last_key = loss.extent.first_key, loss.extent.last_key
        lost[keys.searchsorted(first_key) : keys.searchsorted(last_key, "right")] = True
    return lost


def _are_in(stores: Stores, runs: Sequence[Run], keys: Ints) -> Mask:
    """Whether each of the sorted keys, which may repeat, has a row in these runs."""
    losses: set[Loss] = set()
    fetcher, row_filter, found = Fetcher(stores.store, stores.cache, losses), RowFilter(keys), [NO_INTS]
    for part in _by_part(runs):
        [pages] = fetcher.pages(Request(part, row_filter))
        found += (page.keys[locate(keys, page.keys)[1]] for page in pages)
    hits = np.unique(np.concatenate(found))
    are_in = _are_lost(keys, losses)
    firsts = keys.searchsorted(hits)
    are_in[run_rows(firsts, keys.searchsorted(hits, "right") - firsts)] = True
    return are_in


def _nearest(sack: Sack, keys: Ints, span: Span, snapshot: Snapshot) -> Ints:
    """For each sorted key, twice the time of a row in the span, or else the ends of the gap around it."""
    start_ns, stop_ns, check_time = span
    margin_ns = _MARGIN_NS + (stop_ns - start_ns) // 8
    wide = RowFilter(keys, max(start_ns - margin_ns, 0), min(stop_ns + margin_ns, MAX_TIME_NS))
    before_ns, after_ns = np.full(len(keys), wide.start_ns - 1), np.full(len(keys), wide.stop_ns)
    manifest, losses = snapshot.manifest, set(snapshot.manifest.losses)
    fetcher = Fetcher(sack.stores.store, sack.stores.cache, losses)
    # The newest runs have the fewest rows for each series.
    for part in _by_part([*sack.blocks(manifest), *manifest.segments][::-1]):
        if not wide.touches(part[0].parts[0].extent):
            continue
        check_time()
        for page in fetcher.pages(Request(part, wide))[0]:
            if len(series := wide.series_in(page)):
                at, times_ns, starts = (
                    keys.searchsorted(page.keys[series]),
                    page.table(()).times_ns,
                    page.counts.cumsum() - page.counts,
                )
                is_before = times_ns < start_ns
                latest_ns = np.maximum.reduceat(np.where(is_before, times_ns, _UNKNOWN), starts)
                earliest_ns = np.minimum.reduceat(np.where(is_before, MAX_TIME_NS, times_ns), starts)
                before_ns[at] = np.maximum(before_ns[at], latest_ns[series])
                after_ns[at] = np.minimum(after_ns[at], earliest_ns[series])
        wide = RowFilter(keys[after_ns >= stop_ns], wide.start_ns, wide.stop_ns)
        if not len(wide.keys):
            break
    after_ns[_are_lost(keys, losses)] = start_ns
    return np.array([np.where(after_ns < stop_ns, after_ns, before_ns), after_ns])
