"""A page: a few thousand rows of several series, the unit of reading and of damage. See docs/formats.md."""

import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gnocchilite.archive.format.codec import (
    compress,
    compress_apart,
    decompress,
    pack_floats,
    pack_series,
    unpack_floats,
    unpack_series,
)
from gnocchilite.archive.format.frames import ENVELOPE_BYTES, seal, unseal, version_of
from gnocchilite.archive.format.integers import pack_ints, unpack_ints
from gnocchilite.archive.states import FIELDS, LEAST_FIELDS, States
from gnocchilite.model.errors import Damaged
from gnocchilite.model.policies import RATE
from gnocchilite.series.points import ABSENT, Floats, Ints, Table, is_absent
from gnocchilite.series.runs import floor_to, run_lengths, run_starts

RAW = "value"  # a segment's only column

_HEADER = struct.Struct("<IIqH")  # series, rows, unit of time in ns, sections
_KEYS, _COUNTS, _STATES, _TIMES, _COLUMNS = range(5)  # sections, the last being one per column
_COLUMN_HEADER = struct.Struct("<BBB")  # dividend, divisor, the source of every row or _MIXED
_NO_COLUMN = 255
_OWN, _PREDICTED, _ABSENT, _MIXED = range(4)


def column_order(methods: Iterable[str]) -> tuple[str, ...]:
    """Those that others are predicted from come first."""
    rank = {"sum": 0, "count": 1, "mean": 2, "std": 4}
    return tuple(sorted(methods, key=lambda name: (rank.get(name.removeprefix(RATE), 3), name)))


def encode_page(table: Table, states: States | None, granularity_ns: int) -> bytes:
    """A segment's page has `states` for at least its keys, and no granularity."""
    starts = run_starts(table.keys)
    keys, counts = table.keys[starts], run_lengths(starts, len(table))
    unit_ns = granularity_ns or _unit_of(table.times_ns)
    fields = b"" if states is None else _pack_states(states[states.keys.searchsorted(keys)])
    names, columns = list(table.columns), list(table.columns.values())
    sections = [compress(section) for section in (pack_ints(keys), pack_ints(counts), fields)]
    sections.append(compress_apart(pack_series(table.times_ns // unit_ns, counts)))
    for number in range(len(names)):
        sections.append(compress_apart(_pack_column(columns, number, _predictors(names, number), starts)))
    lengths = struct.pack(f"<{len(sections)}I", *map(len, sections))
    header = _HEADER.pack(len(keys), len(table), unit_ns, len(sections))
    return seal(b"".join([header, lengths, *sections]), "Page")


def _unit_of(times_ns: Ints) -> int:
    likely = (unit for unit in (10**9, 10**6, 10**3) if times_ns[-1] % unit == 0)
    return next((unit for unit in likely if (floor_to(times_ns, unit) == times_ns).all()), 1)


def _pack_states(states: States) -> bytes:
    count = FIELDS if states.fields[LEAST_FIELDS:].any() else LEAST_FIELDS
    return pack_ints(states.fields[:count].ravel())


def _predictors(names: Sequence[str], number: int) -> tuple[int, int]:
    """The earlier column that this one often equals, and another to divide that by."""
    family = RATE if names[number].startswith(RATE) else ""
    earlier = {
        name.removeprefix(RATE): position
        for position, name in enumerate(names[:number])
        if name.startswith(RATE) == bool(family)
    }
    counts = earlier.pop("count", _NO_COLUMN)
    if names[number] == family + "count" or not earlier:
        return _NO_COLUMN, _NO_COLUMN
    if names[number] == family + "mean" and "sum" in earlier:
        return earlier["sum"], counts
    return min(earlier.values()), _NO_COLUMN


def _predict(dividends: Floats, divisors: Floats | None) -> Floats:
    with np.errstate(all="ignore"):
        return dividends if divisors is None else dividends / divisors


def _pack_column(
    columns: Sequence[Floats], number: int, predictors: tuple[int, int], starts: Ints
) -> list[bytes]:
    values, (dividend, divisor) = columns[number], predictors
    sources = is_absent(values) * np.uint8(_ABSENT)
    if dividend != _NO_COLUMN:
        predicted = _predict(columns[dividend], None if divisor == _NO_COLUMN else columns[divisor])
        # Never NaN, whose bits after a division depend on the processor.
        sources[(predicted == values) & (predicted.view(np.int64) == values.view(np.int64))] = _PREDICTED
    if (sources == sources[0]).all():
        header = _COLUMN_HEADER.pack(dividend, divisor, sources[0])
        if sources[0] != _OWN:
            return [header]
        return [header, *pack_floats(values, run_lengths(starts, len(values)))]
    own = sources == _OWN
    header = _COLUMN_HEADER.pack(dividend, divisor, _MIXED)
    own_counts = np.add.reduceat(own, starts, dtype=np.int64)
    return [header, sources.tobytes(), *pack_floats(values[own], own_counts)]


def page_length(data: memoryview) -> int:
    """Of the page that `data` starts with, going by its header alone."""
    try:
        sections: int = _HEADER.unpack_from(data, ENVELOPE_BYTES)[-1]
        lengths: tuple[int, ...] = struct.unpack_from(f"<{sections}I", data, ENVELOPE_BYTES + _HEADER.size)
    except struct.error:
        raise Damaged("a page is cut short") from None
    return ENVELOPE_BYTES + _HEADER.size + 4 * sections + sum(lengths)


class Page:
    """Checked at once, and decoded a section at a time. Its arrays are shared: do not write to them.

    It keeps no decoded rows itself. `remember(key, make)` may, and `what` must then be unique.
    """

    def __init__(
        self,
        frame: bytes,
        columns: Sequence[str],
        what: str,
        remember: Callable[[Hashable, Callable[[], Any]], Any] = lambda _, make: make(),
    ) -> None:
        body, self._version = unseal(frame, what), version_of(frame)
        self._series, self._rows, self._unit_ns, sections = _HEADER.unpack_from(body)
        lengths = struct.unpack_from(f"<{sections}I", body, _HEADER.size)
        edges = accumulate(lengths, initial=_HEADER.size + 4 * sections)
        self._sections = [body[start:end] for start, end in pairwise(edges)]
        self.frame, self.column_count = frame, sections - _COLUMNS
        self.columns, self._what, self._remember = columns, what, remember
        self.memory_bytes = 3072 + len(frame) + 8 * (3 + FIELDS) * self._series

    def _ints(self, section: int, count: int) -> Ints:
        return unpack_ints(decompress(self._sections[section]), count)

    @cached_property
    def keys(self) -> Ints:
        """One per series, as are `counts`, `starts` and `states`."""
        return self._ints(_KEYS, self._series)

    @cached_property
    def counts(self) -> Ints:
        return self._ints(_COUNTS, self._series)

    @cached_property
    def starts(self) -> Ints:
        starts: Ints = self.counts.cumsum() - self.counts
        return starts

    @cached_property
    def states(self) -> States:
        packed = decompress(self._sections[_STATES])
        fields = np.zeros((FIELDS, self._series), np.int64)
        stored = unpack_ints(packed, (len(packed) - 1) // packed[0]).reshape(-1, self._series)
        fields[: len(stored)] = stored
        return States(self.keys, fields)

    @property
    def times_ns(self) -> Ints:
        times_ns: Ints = self._remember(self._what, self._unpack_times)
        return times_ns

    def _unpack_times(self) -> Ints:
        times_ns = unpack_series(decompress(self._sections[_TIMES]), self.counts, self._version)
        times_ns *= self._unit_ns
        return times_ns

    def table(self) -> Table:
        return Table(self.keys.repeat(self.counts), self.times_ns, self.values(self.columns))

    def values(self, names: Sequence[str]) -> dict[str, Floats]:
        decoded: dict[int, Floats] = {}
        return {
            name: self._remember((self._what, name), partial(self._column, self.columns.index(name), decoded))
            for name in names
        }

    def _column(self, number: int, decoded: dict[int, Floats]) -> Floats:
        if number not in decoded:
            decoded[number] = self._unpack_column(decompress(self._sections[_COLUMNS + number]), decoded)
        return decoded[number]

    def _unpack_column(self, section: memoryview, decoded: dict[int, Floats]) -> Floats:
        dividend, divisor, source = _COLUMN_HEADER.unpack_from(section)
        packed = section[_COLUMN_HEADER.size :]
        if source == _OWN:
            return unpack_floats(packed, self.counts, self._version)
        if source == _ABSENT or dividend == _NO_COLUMN:
            values = np.full(self._rows, ABSENT)
        else:
            divisors = None if divisor == _NO_COLUMN else self._column(divisor, decoded)
            values = _predict(self._column(dividend, decoded), divisors)
        if source == _MIXED:
            sources = np.frombuffer(packed[: self._rows], np.uint8)
            own = sources == _OWN
            values = np.where(sources == _PREDICTED, values, ABSENT)
            own_counts = np.add.reduceat(own, self.starts, dtype=np.int64)
            values[own] = unpack_floats(packed[self._rows :], own_counts, self._version)
        return values
