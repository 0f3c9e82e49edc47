"""Parts that overlap and count in milliseconds, as parts that can be added up."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gnocchilite._core import LabelSets
from gnocchilite.query.promql.samples import SamplePart, SampleRequest, Samples
from gnocchilite.query.promql.selection import groups


class Adapted:
    def __init__(self, source: Any) -> None:
        self._source = source

    def select(self, request: SampleRequest) -> tuple[LabelSets, Iterator[SamplePart]]:
        labels, parts = self._source.select(groups.SampleRequest(*request))
        covered_ms, fitted = np.full(len(labels), -(2**62)), []
        for rows, old, window_ms, until_ms in reversed(list(parts)):
            values = np.ascontiguousarray(old.values)
            samples = Samples(old.counts, old.times_ms * 10**6, values, None, old.weights, old.lost)
            fitted.append(SamplePart(rows, samples, window_ms, covered_ms[rows], until_ms))
            covered_ms[rows] = 2**62 if until_ms is None else np.maximum(covered_ms[rows], until_ms)
        return LabelSets(labels), iter(fitted)
