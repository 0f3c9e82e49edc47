"""The time that a selector or a listing covers, and the measures that can show in it."""

import time
from typing import NamedTuple

from gnocchilite.model.policies import ArchivePolicy
from gnocchilite.model.time import MILLISECOND_NS
from gnocchilite.series.points import MAX_TIME_NS

ROUND_MS = 15 * 60_000


class TimeRange(NamedTuple):
    """Both ends are included."""

    start_ms: int
    end_ms: int
    names_granularity: bool = False

    def rounded(self) -> "TimeRange":
        """A wider one, which a dashboard's next queries share."""
        start_ms, end_ms = self.start_ms // ROUND_MS * ROUND_MS, (self.end_ms // ROUND_MS + 1) * ROUND_MS
        return TimeRange(start_ms, end_ms, self.names_granularity)

    def reach_ns(self, policy: ArchivePolicy) -> tuple[int, int]:
        """The start and stop of those measures: a bucket stands at its start, and selectors look back two."""
        start_ns, end_ns = self.start_ms * MILLISECOND_NS, self.end_ms * MILLISECOND_NS
        step_ns = policy.coarsest_ns if self.names_granularity else _finest_retained_ns(policy, start_ns)
        if step_ns > MILLISECOND_NS:
            start_ns -= 2 * step_ns
        first_ns, stop_ns = start_ns // step_ns * step_ns, (end_ns // step_ns + 1) * step_ns
        return _storable(first_ns), _storable(stop_ns)

    def bounds_ns(self) -> tuple[int, int]:
        """Its start, and the first time after it."""
        return _storable(self.start_ms * MILLISECOND_NS), _storable((self.end_ms + 1) * MILLISECOND_NS)


def _storable(time_ns: int) -> int:
    return min(max(time_ns, 0), MAX_TIME_NS)


def _finest_retained_ns(policy: ArchivePolicy, start_ns: int) -> int:
    """The finest granularity that reaches back so far with room to spare, or else the furthest."""
    age_ns = time.time_ns() - start_ns + policy.coarsest_ns + ROUND_MS * MILLISECOND_NS
    reach_ns = min(age_ns, max(map(policy.kept_ns, policy.granularities_ns)))
    if policy.stated_raw_ns and "last" in policy.methods and policy.raw_timespan_ns >= reach_ns:
        return MILLISECOND_NS
    return max(policy.granularities_ns, key=lambda each: min(age_ns, policy.retention_ns(each) or age_ns))
