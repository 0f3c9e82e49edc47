"""Points as JSON rows of `[timestamp, granularity, value]`."""

from collections.abc import Iterable

import msgspec

from gnocchilite._core import points_json
from gnocchilite.model.time import SECOND_NS
from gnocchilite.query.buckets import Grid
from gnocchilite.series.points import Floats, Ints


def encode_series(times_ns: Ints, grid: Grid, values: Floats, lengths: Ints) -> list[bytes]:
    """The rows of each consecutive run of points, to be joined by `json_list`."""
    granularity = msgspec.json.encode(grid.width / SECOND_NS if isinstance(grid.width, int) else grid.width)
    return points_json(lengths.tolist(), times_ns, grid.offsets_s(times_ns), granularity, values)


def json_list(pieces: Iterable[bytes]) -> msgspec.Raw:
    return msgspec.Raw(b"[%b]" % b",".join(filter(None, pieces)))
