"""Zstandard, and lossless packing of floats and series by way of `integers`. See docs/formats.md."""

import threading
from collections.abc import Sequence

import numpy as np
import zstandard

from gnocchilite.archive.format.integers import pack_ints, pack_steps, unpack_ints, unpack_steps
from gnocchilite.series.points import Floats, Ints, Mask

_EXPONENTS = np.array([0, 1, 2, 3, 4, 6, 9], np.uint8)
_SCALES = np.array([float(10**exponent) for exponent in range(10)])
_BITS = 255  # in place of an exponent: the integers are the floats' bits
_MIN_BLOCK_BYTES = 256


class _Zstandard(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_zstandard = _Zstandard()


def compress(data: bytes) -> bytes:
    return _zstandard.compressor.compress(data)


def compress_apart(pieces: Sequence[bytes]) -> bytes:
    """One frame, in which each sizeable piece ends a block, and so gets a Huffman code of its own."""
    stream, parts = _zstandard.compressor.compressobj(sum(map(len, pieces))), []
    for piece in pieces[:-1]:
        parts.append(stream.compress(piece))
        if len(piece) >= _MIN_BLOCK_BYTES:
            parts.append(stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
    return b"".join([*parts, stream.compress(pieces[-1]), stream.flush()])


def decompress(data: bytes | memoryview) -> memoryview:
    return memoryview(_zstandard.decompressor.decompress(data))


def pack_series(numbers: Ints, counts: Ints) -> list[bytes]:
    """`counts` cuts the numbers into series."""
    return pack_steps(numbers, counts[counts > 0]) if len(numbers) else [pack_ints(numbers)]


def unpack_series(packed: memoryview, counts: Ints, version: int) -> Ints:
    rows = int(counts.sum())
    return unpack_ints(packed, rows) if version == 1 or not rows else unpack_steps(packed, counts[counts > 0])


def pack_floats(values: Floats, counts: Ints) -> list[bytes]:
    """A series whose values all have few decimals is stored as integers."""
    exponents, filled = np.zeros(len(counts), np.uint8), counts > 0
    exponents[filled], numbers = _as_integers(values, counts[filled])
    return [exponents.tobytes(), *pack_series(numbers, counts)]


def unpack_floats(packed: memoryview, counts: Ints, version: int) -> Floats:
    exponents = np.frombuffer(packed[: len(counts)], np.uint8)
    numbers = unpack_series(packed[len(counts) :], counts, version)
    values: Floats = numbers / _SCALES.take(exponents, mode="clip").repeat(counts)
    as_bits = exponents == _BITS
    if as_bits.any():
        np.copyto(values.view(np.int64), numbers, where=as_bits.repeat(counts))
    return values


def _as_integers(values: Floats, counts: Ints, least: np.ndarray | int = 0) -> tuple[np.ndarray, Ints]:
    """Each series' lowest exponent from `least` on that fits all its values, and those as integers."""
    starts = counts.cumsum() - counts
    # Three values of a series mostly tell, so that few series need a second try.
    sampled = values[np.array([starts, starts + counts // 2, starts + counts - 1])]
    may_fit = _scale(sampled, _SCALES[_EXPONENTS, None, None])[1].all(axis=1) & (_EXPONENTS[:, None] >= least)
    as_bits = ~may_fit.any(axis=0)
    exponents = _EXPONENTS[may_fit.argmax(axis=0)]
    numbers, exact = _scale(values, _SCALES[exponents].repeat(counts))
    if as_bits.any():
        exponents[as_bits] = _BITS
        np.copyto(numbers, values.view(np.int64), where=as_bits.repeat(counts))
    if (failed := ~(np.logical_and.reduceat(exact, starts) | as_bits)).any():
        rows = failed.repeat(counts)
        exponents[failed], numbers[rows] = _as_integers(values[rows], counts[failed], exponents[failed] + 1)
    return exponents, numbers


def _scale(values: Floats, scale: Floats) -> tuple[Ints, Mask]:
    """The values as multiples of 1 / scale, and whether unpacking gives back their very bits."""
    with np.errstate(all="ignore"):
        scaled = np.rint(values * scale).astype(np.int64)
    return scaled, (scaled / scale).view(np.int64) == values.view(np.int64)
