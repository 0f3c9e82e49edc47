"""Read selections from the sacks that hold them.

Each sack only finds and fetches its pages. They are then decoded together, so that more sacks cost little.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gnocchilite import memory
from gnocchilite.archive.read.fetcher import Fetcher, Touched
from gnocchilite.archive.read.row_filter import key_ranges
from gnocchilite.archive.read.rows import Rows
from gnocchilite.archive.read.scan import Fetched, Scan, Selection
from gnocchilite.archive.sack import Sack, Snapshot, Stores
from gnocchilite.model.errors import Invalid
from gnocchilite.model.policies import Definition
from gnocchilite.series.points import MAX_TIME_NS, Ints
from gnocchilite.series.sets import POINT_BYTES, SeriesSet

_ROW_WORK_BYTES = 100  # of temporaries, for each row of the pages that are decoded together


def by_sack(keys: Ints, sacks: int) -> Iterator[tuple[int, Ints]]:
    """Each sack's share of the keys, in their order."""
    numbers = keys % sacks
    ordered, start = keys[numbers.argsort(kind="stable")], 0
    for number, count in enumerate(np.bincount(numbers).tolist()):
        if count:
            yield number, ordered[start : start + count]
            start += count


def require_within(points: int, max_points: int | None) -> None:
    if max_points is not None and points > max_points:
        raise Invalid(f"The query reads more than {max_points} points: ask for fewer metrics or less time")


class _SackPages(NamedTuple):
    """From one sack."""

    touched: Touched
    rows: int  # in those pages
    fetched: dict[Scan, Fetched]  # empty if the rows were too many


class Reading:
    """One query's reading of the sacks that hold some keys.

    `snapshots` has what it reads of each. One is replaced if a commit deletes an object under it.
    """

    def __init__(self, stores: Stores, sacks: dict[int, Sack]) -> None:
        self.stores, self._sacks, self.now_ns = stores, sacks, stores.clock()
        pointers = stores.placement.pointers(sacks) if sacks else {}
        self.snapshots = {
            number: sack.with_snapshot(lambda snapshot: snapshot, pointers[number])
            for number, sack in sacks.items()
        }

    def as_fitted(self, selection: Selection) -> Selection:
        """Less what its policy has gained since these sacks were last refitted to it."""
        policy, step_ns = selection[:2]
        if policy.first_shape is None:
            return selection
        shapes = {policy.shape, *(snapshot.manifest.shape_of(policy) for snapshot in self.snapshots.values())}
        if len(shapes) == 1:
            return selection
        versions = [policy.with_shape(shape) for shape in shapes]
        least = replace(
            policy.shape,
            expire_by_clock=any(each.expire_by_clock for each in versions),
            raw_timespan_ns=min(each.raw_timespan_ns for each in versions),
        )
        if not selection.is_raw:
            if any(step_ns not in each.granularities_ns for each in versions):
                return selection._replace(stop_ns=selection.start_ns)
            spans_ns = [span_ns for each in versions if (span_ns := each.retention_ns(step_ns))]
            shortest = Definition(step_ns, min(spans_ns) // step_ns if spans_ns else None)
            others = (each for each in least.definitions if each.granularity_ns != step_ns)
            least = replace(least, definitions=(shortest, *others))
        return selection._replace(policy=policy.with_shape(least))

    def read(self, selections: Sequence[Selection], max_points: int | None) -> list[SeriesSet]:
        """The retained buckets of each normalised selection."""
        alike = defaultdict(list)
        for position, selection in enumerate(selections):
            if selection.start_ns < selection.stop_ns and len(selection.keys):
                alike[selection.keys.tobytes()].append(position)
        scans = {Scan([selections[each] for each in same], self.now_ns): same for same in alike.values()}
        pieces: list[list[SeriesSet]] = [[] for _ in selections]
        points = 0
        for keys, of_sacks in self._steps(list(scans), max_points):
            before = points
            with memory.scope():
                memory.reserve(_ROW_WORK_BYTES * sum(found.rows for found in of_sacks), "The query")
                for scan, own in keys.items():
                    decoded = scan.decode(
                        own, [found.fetched[scan] for found in of_sacks if scan in found.fetched]
                    )
                    for position, buckets in zip(scans[scan], decoded, strict=True):
                        require_within(points := points + len(buckets), max_points)
                        pieces[position].append(SeriesSet.from_points(own, buckets))
            memory.reserve(POINT_BYTES * (points - before), "The query")
        with memory.scope():
            memory.reserve(POINT_BYTES * points, "The query")  # while the pieces are copied
            return [
                SeriesSet.concatenate(own, each.keys) for each, own in zip(selections, pieces, strict=True)
            ]

    def _steps(
        self, scans: list[Scan], max_points: int | None
    ) -> Iterator[tuple[dict[Scan, Ints], list[_SackPages]]]:
        """Each scan's keys, and their pages: all at once if they hold few rows, or else a range at a time."""
        rows_at_once = min(max_points or MAX_TIME_NS, self.stores.tuning.chunk_cells // 2)
        keys = {scan: scan.keys for scan in scans}
        of_sacks = self._fetch(keys, rows_at_once)
        if all(found.fetched for found in of_sacks):
            yield keys, of_sacks
            return
        for step in key_ranges([pages for found in of_sacks for pages in found.touched], rows_at_once):
            keys = {scan: scan.keys[(scan.keys >= step.start) & (scan.keys < step.stop)] for scan in scans}
            keys = {scan: own for scan, own in keys.items() if len(own)}
            yield keys, self._fetch(keys, MAX_TIME_NS)

    def _fetch(self, keys: dict[Scan, Ints], most_rows: int) -> list[_SackPages]:
        shares: dict[int, dict[Scan, Ints]] = defaultdict(dict)
        for scan, own in keys.items():
            for number, share in by_sack(own, self.stores.placement.layout.sacks):
                shares[number][scan] = share

        def fetch(number: int) -> _SackPages:
            work = partial(self._fetch_sack, number, shares[number], most_rows // len(shares))
            return self._sacks[number].with_snapshot(work, self.snapshots[number].pointer)

        return self.stores.map_sacks(fetch, shares)

    def _fetch_sack(
        self, number: int, shares: dict[Scan, Ints], most_rows: int, snapshot: Snapshot
    ) -> _SackPages:
        self.snapshots[number], manifest = snapshot, snapshot.manifest
        fetcher, blocks = Fetcher(self.stores.store, self.stores.cache), self._sacks[number].blocks(manifest)
        requests = {scan: scan.requests(manifest, blocks, keys) for scan, keys in shares.items()}
        touched = fetcher.touched([request for each in requests.values() for request in each])
        every = [pages for each in touched for pages in each]
        found = _SackPages(every, sum(index.rows_in(numbers) for index, numbers in every), {})
        if found.rows <= most_rows:
            pages, rows = (
                iter(fetcher.fetch(touched)),
                Rows(fetcher, manifest, blocks, self.stores.tuning, self.now_ns),
            )
            for scan, keys in shares.items():
                redone = scan.redone(rows, keys) if rows.late_runs else []
                found.fetched[scan] = Fetched([next(pages) for _ in requests[scan]], redone)
        return found
