"""Native histograms as remote write and OTLP send them, against a plain reading of the protocols."""

import math
import struct

import cramjam
import pytest

from gnocchilite._core import decode_remote_write
from tests.ingest.support import T0, field, varint

STALE = struct.pack("<Q", 0x7FF0_0000_0000_0002)


def zigzag(number):
    return varint(2 * number if number >= 0 else -2 * number - 1)


def double(number, value):
    return varint(number << 3 | 1) + (value if isinstance(value, bytes) else struct.pack("<d", value))


def histogram(count=3, total=1.0, schema=0, spans=((0, 2),), counts=(1, 2), bounds=(), more=b"", at=T0):
    """Of integers, or of floats if `count` is one."""
    message = double(3, total) + b"\x20" + zigzag(schema) + b"\x78" + varint(at * 1000) + more
    message += b"".join(field(11, b"\x08" + zigzag(gap) + b"\x10" + varint(size)) for gap, size in spans)
    message += b"".join(double(16, bound) for bound in bounds)
    if isinstance(count, float):
        return message + double(2, count) + field(13, struct.pack(f"<{len(counts)}d", *counts))
    deltas = (after - before for before, after in zip((0, *counts), counts, strict=False))
    return message + b"\x08" + varint(count) + field(12, b"".join(map(zigzag, deltas)))


def request(*histograms, version=1):
    if version == 1:
        name = field(1, field(1, b"__name__") + field(2, b"wait"))
        message = field(1, name + b"".join(field(4, each) for each in histograms))
    else:
        message = b"".join(field(4, text) for text in (b"", b"__name__", b"wait"))
        message += field(5, field(1, b"\1\2") + b"".join(field(3, each) for each in histograms))
    return bytes(cramjam.snappy.compress_raw(message))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"count": 4}, "do not add up"),
        ({"count": 2, "total": math.nan}, "do not add up"),
        ({"count": 3.0, "counts": (4, -1)}, "negative count"),
        ({"spans": ((0, 3),)}, "spans do not match"),
        ({"spans": ((0, 1), (-1, 1))}, "overlap"),
        ({"spans": ((2**31 - 1, 2),)}, "beyond all numbers"),
        ({"schema": -5}, "schema"),
        ({"schema": 53}, "schema"),
        ({"bounds": (1,)}, "no custom bounds"),
        ({"schema": -53}, "more buckets than"),
        ({"schema": -53, "bounds": (2, 1)}, "must rise"),
        ({"schema": -53, "bounds": (math.inf,)}, "must rise"),
        ({"schema": -53, "bounds": (1,), "more": double(5, 0.5)}, "no zero bucket"),
        ({"more": double(5, -1)}, "zero threshold"),
        ({"more": field(99, bytes(2**20))}, "over 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_histogram_costs_only_itself(wrong, cause, version):
    sound = histogram(), histogram(count=4, total=math.nan), histogram(schema=-53, bounds=(1,))
    decoded = decode_remote_write(request(histogram(**wrong), *sound, version=version), 2**22)
    [(series, _, _, count, found)] = decoded.refused()
    assert (series, count, cause in found, decoded.histogram_count) == ("wait{}", 1, True, 3)


def test_a_stale_histogram_is_a_staleness_marker():
    decoded = decode_remote_write(request(histogram(count=9, total=STALE)), 999)
    assert (decoded.histogram_count, decoded.columns()[2].tobytes()) == (0, STALE)
