import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnocchilite.archive.format import codec, frames, integers
from gnocchilite.archive.format.pages import RAW, Page, column_order, encode_page
from gnocchilite.archive.states import States
from gnocchilite.incoming.batch import Measures, check_batch, decode_batches, split_into_batches
from gnocchilite.model.errors import Damaged, TooNew
from gnocchilite.series.aggregate import aggregate
from gnocchilite.series.points import Points, Table

int64s = st.integers(-(2**63), 2**63 - 1)
any_bits = int64s.map(lambda bits: struct.unpack("<d", struct.pack("<q", bits))[0])
series_values = st.one_of(
    st.lists(kind, max_size=20)
    for kind in (
        any_bits,
        st.floats(),
        st.integers(-(2**60), 2**60).map(float),
        st.integers(-(10**6), 10**6).map(lambda cents: cents / 100),
        st.sampled_from([0.0, -0.0, 0.001, 1e300]),
    )
)


@given(st.lists(int64s, max_size=40))
def test_integers_come_back(numbers):
    packed = integers.pack_ints(np.array(numbers, np.int64))
    assert integers.unpack_ints(memoryview(packed), len(numbers)).tolist() == numbers


stepped = st.builds(
    lambda first, factor, steps: (
        (np.uint64(first) + np.cumsum([0, *steps]).astype(np.uint64) * np.uint64(factor))
        .view(np.int64)
        .tolist()
    ),
    st.integers(0, 2**64 - 1),
    st.sampled_from([1, 3, 10, 4096, 2**62]),
    st.lists(st.integers(-3, 3), max_size=9) | st.lists(st.integers(900, 70000), max_size=9),
)


@given(st.lists(stepped | st.lists(int64s, min_size=1, max_size=5), min_size=1, max_size=6))
def test_series_of_integers_come_back(series):
    numbers, counts = np.concatenate(series, dtype=np.int64), np.array([len(each) for each in series])
    packed = b"".join(integers.pack_steps(numbers, counts))
    assert integers.unpack_steps(memoryview(packed), counts).tolist() == numbers.tolist()


def test_a_common_factor_and_a_steady_growth_cost_next_to_nothing():
    noise = np.random.default_rng(1).integers(0, 16, 4000)
    packed = integers.pack_steps(4096 * (noise + 90_000).cumsum(), np.array([4000]))
    assert 8 * len(codec.compress_apart(packed)) / 4000 < 4.2  # bits, of which the noise has 4


@given(st.lists(series_values, min_size=1, max_size=6))
def test_floats_come_back_bit_for_bit(series):
    values, counts = (
        np.array([value for each in series for value in each]),
        np.array([len(each) for each in series]),
    )
    packed = codec.decompress(codec.compress_apart(codec.pack_floats(values, counts)))
    assert codec.unpack_floats(packed, counts, 2).tobytes() == values.tobytes()


@given(st.lists(series_values.filter(len), min_size=1, max_size=5), st.sampled_from([1, 3, 50]))
def test_a_block_page_gives_back_every_column(series, step):
    keys = np.arange(len(series)).repeat([len(each) for each in series])
    points = Points(keys, np.arange(len(keys)), np.concatenate(series))
    methods = column_order(
        ["mean", "sum", "count", "std", "max", "rate:mean", "rate:sum", "rate:count", "9pct"]
    )
    table = aggregate(points, step, methods)
    page = Page(encode_page(table, None, step), methods, "a page")
    assert page.keys.repeat(page.counts).tolist() == table.keys.tolist()
    assert page.times_ns.tolist() == table.times_ns.tolist()
    for method in reversed(methods):
        assert page.values([method])[method].tobytes() == table.columns[method].tobytes()


def test_columns_that_can_be_derived_take_almost_no_space():
    random = np.random.default_rng(1)
    times = np.sort(np.append(np.arange(4000) * 60, 61))  # one bucket has two points
    points = Points(np.zeros(len(times), np.int64), times, random.random(len(times)))
    one, six = (
        len(encode_page(aggregate(points, 60, column_order(methods)), None, 60))
        for methods in (["mean"], ["mean", "sum", "min", "max", "count", "std"])
    )
    assert six < 1.02 * one


def segment_page():
    keys = np.array([5, 5, 2**63 - 1])
    states = States(np.unique(keys), np.arange(12).reshape(6, 2))
    return encode_page(Table(keys, np.array([1, 2000, 0]), {RAW: np.array([1.5, 2.5, np.pi])}), states, 0)


def test_a_segment_page_holds_states():
    page = Page(segment_page(), [RAW], "a page")
    assert (page.states.keys.tolist(), page.states.closed_ns.tolist()) == ([5, 2**63 - 1], [6, 7])


def spoiled(sound):
    """Cut at each length, and with each byte changed."""
    for at in range(len(sound)):
        yield sound[:at]
        yield sound[:at] + bytes([sound[at] ^ 0x10]) + sound[at + 1 :]


def test_any_damage_to_a_page_is_noticed():
    for frame in spoiled(segment_page()):
        with pytest.raises(Damaged, match="page 3 fails its checksum"):
            Page(frame, [RAW], "page 3")


def test_a_newer_format_is_not_taken_for_damage(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(frames.VERSIONS, "Page", 3)
        frame = frames.seal(b"", "Page")
    with pytest.raises(TooNew, match="version 3, from a later release"):
        frames.unseal(frame, "a page")


def measures_of(runs):
    times = [time for _, run in runs for time in run]
    columns = [key for key, _ in runs], [key % 7 for key, _ in runs], [len(run) for _, run in runs], times
    return Measures(*(np.array(column, np.int64) for column in columns), np.array(times, float) / 2)


@given(
    st.lists(st.tuples(st.integers(0, 2**63 - 1), st.lists(st.integers(0, 2**62), max_size=4))),
    st.integers(1, 5),
)
def test_batches_keep_each_sack_s_measures_in_the_order_sent(runs, sacks):
    batches = split_into_batches(measures_of(runs), sacks)
    assert batches.keys() == {key % sacks for key, run in runs if run}
    for sack, batch in batches.items():
        wanted = measures_of([(key, run) for key, run in runs if run and key % sacks == sack])
        check_batch(batch.payload)
        assert [column.tolist() for column in decode_batches([batch.payload])] == [
            each.tolist() for each in wanted
        ]
        assert (batch.metrics, batch.measures) == (len(wanted.keys), len(wanted.values))


def test_any_damage_to_a_batch_is_noticed():
    for payload in spoiled(split_into_batches(measures_of([(1, [2, 3]), (4, [5])]), 1)[0].payload):
        with pytest.raises(TooNew if payload[:4] == b"GLB\x11" else Damaged):
            check_batch(payload)
