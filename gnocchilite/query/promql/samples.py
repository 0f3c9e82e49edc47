"""What a selector asks of the stores, and the samples that it gets."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from gnocchilite._core import Histograms, LabelSets
from gnocchilite.model.matchers import Matcher
from gnocchilite.query.promql.grid import Grid
from gnocchilite.series.points import Floats, Ints

# In place of a function: for an instant selector, and for a query whose result is the samples themselves.
INSTANT, RAW = "", "samples"


class SampleRequest(NamedTuple):
    """A selector looks at the samples in (t - window_ms, t] for each time t of the grid."""

    matchers: tuple[Matcher, ...]
    grid: Grid
    window_ms: int  # for an instant selector, only the least look-back
    function: str

    @property
    def is_range(self) -> bool:
        return self.function != INSTANT

    @property
    def opening_ms(self) -> int:
        """Of the first window."""
        return self.grid.start_ms - self.window_ms

    @property
    def span_ms(self) -> int:
        return self.grid.end_ms - self.opening_ms


class Samples(NamedTuple):
    """Series one after the other, each in time order; `counts` has the length of each."""

    counts: Ints
    times_ns: Ints
    values: Floats  # with staleness markers, and a tagged NaN for each of the `histograms`
    histograms: Histograms | None = None
    # Rows may summarise buckets. These say how many samples each stands for, and what a counter lost to
    # resets since the row before, or NaN if no sample lies between the two.
    weights: Floats | None = None
    lost: Floats | None = None
    # Where a metric is cut into several series: the times of its samples before and after each row, if
    # another series has them, and else the least and the greatest integer. No rate is extrapolated there.
    earlier_ns: Ints | None = None
    later_ns: Ints | None = None


class SamplePart(NamedTuple):
    """The samples of some series. Parts are added up, so a series has samples in one at most."""

    rows: Ints  # among the selector's series
    samples: Samples  # may reach beyond the windows
    window_ms: int


class Source(Protocol):
    def select(self, request: SampleRequest) -> tuple[LabelSets, Iterator[SamplePart]]:
        """The series, no two with the same labels, and their parts, each read when it is asked for."""
