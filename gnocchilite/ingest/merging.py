"""Keep series that a dropped label makes alike from being merged, and let one follow another that has ended.

A process asks for a series' claim only when it announces it, once in a tick. A claim that a staleness marker
has released may pass to another series sooner. So each process hears of that through the change feed, and
until its announcements from before have run out, it asks for that claim with every request.
"""

import threading
import time
from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gnocchilite import _core
from gnocchilite.indexer import Indexer
from gnocchilite.indexer.changes import Changes, Follower
from gnocchilite.indexer.claims import RENEWED_EVERY_S, Ending
from gnocchilite.model.access import Caller
from gnocchilite.series.points import MAX_TIME_NS
from gnocchilite.series.prometheus import is_stale

_MAX_ENDINGS = 200_000  # that a process remembers; past that it forgets its announcements instead
_CONTINUES = "Without the label that a drop rule takes, it continues a series that another has written"


def current_tick() -> int:
    return int(time.monotonic()) // RENEWED_EVERY_S


class _Run(NamedTuple):
    """Samples of a series whose labels a rule shortens."""

    number: int
    key: int
    origin: int
    first_ns: int
    last_ns: int
    ends_in_marker: bool


class Merging:
    """One for a process. Safe to share between threads."""

    def __init__(self, indexer: Indexer, forget_announcements: Callable[[], None]) -> None:
        self._indexer, self._forget_announcements = indexer, forget_announcements
        self._follower = Follower(indexer.changes, self._hear)
        # By key, those heard of in this tick and in the one before.
        self._tick, self._endings = 0, ChainMap[int, Ending]({}, {})
        self._lock = threading.Lock()

    def refused(
        self, caller: Caller, decoded: _core.Decoded, sender: _core.Sender, write: _core.Resolved
    ) -> list[int]:
        """The runs that would be merged with another series."""
        self._follower.catch_up()
        endings = self._recent_endings()
        runs = _shortened_runs(decoded, sender, write, endings)
        refused, ended = self._contend(caller, decoded, runs, endings)
        # A scrape sends one series' marker together with the first sample of the next.
        again, _ = self._contend(caller, decoded, [run for run in refused if run.key in ended], ended)
        return [run.number for run in (*again, *(run for run in refused if run.key not in ended))]

    def _contend(
        self, caller: Caller, decoded: _core.Decoded, runs: Sequence[_Run], endings: Mapping[int, Ending]
    ) -> tuple[list[_Run], dict[int, Ending]]:
        """Returns those that are refused, and by key the holders that have ended."""
        refused, asking, origins = [], [], defaultdict[int, set[int]](set)
        for run in runs:
            ending = endings.get(run.key)
            if ending and ending.origin == run.origin and run.last_ns <= ending.time_ns:
                continue  # it is late or sent again, and of the time in which its series had the claim
            if ending and ending.origin != run.origin and run.first_ns < ending.time_ns:
                refused.append(run)
            else:
                asking.append(run)
                origins[run.key].add(run.origin)
        if not asking:
            return refused, {}
        holders, latest = self._indexer.claims.claim(origins), dict[int, _Run]()
        for run in sorted(asking, key=lambda run: run.last_ns):
            if holders[run.key].origin == run.origin:
                latest[run.key] = run
            else:
                refused.append(run)
        successors = [run.number for key, run in latest.items() if holders[key].has_taken_over]
        self._indexer.rejections.add(
            caller, "skipped", [(decoded.text(number), None, None, 0, _CONTINUES) for number in successors]
        )
        ended = {key: Ending(run.origin, run.last_ns) for key, run in latest.items() if run.ends_in_marker}
        if ended:
            self._indexer.claims.release(ended)
        return refused, ended

    def _recent_endings(self) -> ChainMap[int, Ending]:
        with self._lock:
            if (tick := current_tick()) != self._tick:
                self._endings = ChainMap({}, self._endings.maps[0] if tick == self._tick + 1 else {})
                self._tick = tick
            return self._endings

    def _hear(self, changes: Changes) -> None:
        endings = self._recent_endings().maps[0]
        if len(endings) + len(changes.ended) > _MAX_ENDINGS:
            self._forget_announcements()
        else:
            endings.update((key, Ending(origin, time_ns)) for key, origin, time_ns in changes.ended)


def _shortened_runs(
    decoded: _core.Decoded, sender: _core.Sender, write: _core.Resolved, endings: ChainMap[int, Ending]
) -> list[_Run]:
    """Those that are announced, and all of each key that has a marker here, or had one lately."""
    counts, times_ns, values = decoded.columns()
    starts = counts.cumsum() - counts
    ends_in_marker, shortened = is_stale(values[starts + counts - 1]), set(write.shortened())
    if any(endings.maps) or ends_in_marker.any():
        runs, keys = write.runs_before(MAX_TIME_NS)
        ids = keys[:, 1]
        ended = [key for each in endings.maps for key in filter(each.__contains__, ids.tolist())]
        runs = runs[np.isin(ids, ids[ends_in_marker[runs]]) | np.isin(ids, np.array(ended, np.int64))]
        afresh = _core.Announced(0).resolve(decoded.take(runs), sender, 0)
        shortened.update((int(runs[place]), key, origin) for place, key, origin in afresh.shortened())
    first_ns, last_ns = np.minimum.reduceat(times_ns, starts), np.maximum.reduceat(times_ns, starts)
    return [
        _Run(run, key, origin, int(first_ns[run]), int(last_ns[run]), bool(ends_in_marker[run]))
        for run, key, origin in sorted(shortened)
    ]
