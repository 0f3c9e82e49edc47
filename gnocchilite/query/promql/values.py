"""What expressions evaluate to, for all steps at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from gnocchilite._core import LabelSets
from gnocchilite.model.time import MILLISECOND_NS
from gnocchilite.series.points import Floats, Ints, Mask, Selector
from gnocchilite.series.sets import SeriesSet, counts_left

Labels: TypeAlias = dict[str, str]  # never holds an empty value; shared, so never changed in place

_NEVER_MS = 2**61


@dataclass(frozen=True)
class Grid:
    """The times at which an expression is evaluated. An instant query has one, and a `step_ms` of 0."""

    start_ms: int
    step_ms: int = 0
    steps: int = 1

    @property
    def end_ms(self) -> int:
        return self.start_ms + self.step_ms * (self.steps - 1)

    @cached_property
    def times_ms(self) -> Ints:
        return self.start_ms + self.step_ms * np.arange(self.steps)


@dataclass(frozen=True)
class Samples:
    """Series one after the other, each in time order; `counts` has the length of each."""

    counts: Ints
    times_ms: Ints
    values: Floats
    # From a coarse archive: how many samples each stands for, and what a counter lost to resets since the
    # row before, or NaN if nothing lies between the two.
    weights: Floats | None = None
    lost: Floats | None = None

    @staticmethod
    def of(series: SeriesSet) -> Samples:
        return Samples(series.counts, series.times_ns // MILLISECOND_NS, series.values)

    def first_times_ms(self) -> Ints:
        """For a series without samples, a time later than any."""
        firsts_ms, filled = np.full(len(self.counts), _NEVER_MS), self.counts > 0
        firsts_ms[filled] = self.times_ms[(self.counts.cumsum() - self.counts)[filled]]
        return firsts_ms

    def rows(self, counts: Ints, rows: Selector) -> Samples:
        weights, lost = (None if each is None else each[rows] for each in (self.weights, self.lost))
        return Samples(counts, self.times_ms[rows], self.values[rows], weights, lost)

    def keep(self, wanted: Mask) -> Samples:
        return self if wanted.all() else self.rows(counts_left(self.counts, wanted), wanted)


def number_distinct(series: Sequence[Labels]) -> tuple[list[Labels], Ints]:
    """The distinct label sets in order of appearance, and each series' index among them."""
    distinct, numbers = LabelSets(series).distinct()
    return distinct.dicts(), numbers


def label_order(labels: Labels) -> list[tuple[str, str]]:
    """The key by which Prometheus sorts series."""
    return sorted(labels.items())
