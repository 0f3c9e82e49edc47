"""What was read lately is reused, and never shows through a change."""

import random

import pytest

from gnocchilite.archive.read.reading import Reading
from tests.archive.bench import SECOND, START, Bench, minutes

MINUTE = 60 * SECOND


@pytest.fixture
def ranges_read(monkeypatch):
    found, read = [], Reading.read

    def noting(reading, selections, max_points):
        found.extend((each.start_ns, each.stop_ns) for each in selections if len(each.keys))
        return read(reading, selections, max_points)

    monkeypatch.setattr(Reading, "read", noting)
    return found


def test_a_refreshed_panel_reads_only_what_has_arrived(bench, ranges_read):
    policy, process = bench.policy(), bench.process()
    bench.post((1, policy, minutes(0, 100)), (2, policy, minutes(0, 100)))
    process.run_pass()
    process.compact()

    def panel(last):
        ranges_read.clear()
        window = START + (last - 80) * MINUTE, START + last * MINUTE
        assert process.read(policy, [1, 2], "sum", None, *window) == {
            key: dict(minutes(last - 80, last)) for key in [1, 2]
        }
        return [(start_ns - START) // MINUTE for start_ns, _ in ranges_read]

    assert panel(99) == [9]
    assert panel(100) == []
    bench.post((1, policy, minutes(100, 102)), (2, policy, minutes(100, 102)))
    process.run_pass()
    assert panel(102) == [100]


@pytest.mark.parametrize("seed", range(3))
def test_sliding_panels_follow_another_process(tmp_path, seed):
    rng = random.Random(seed)
    with Bench(tmp_path, sacks=3) as bench:
        policy, worker, api = bench.policy(), bench.process(), bench.process()
        model = {key: {} for key in range(1, 7)}
        for minute in range(40, 90):
            for key in rng.sample(sorted(model), 3):
                time_ns = START + rng.choice([minute] * 5 + [rng.randrange(minute)]) * MINUTE
                model[key][time_ns] = rng.random()
                bench.post((key, policy, [(time_ns, model[key][time_ns])]))
            for sack in range(3):
                worker.run_pass(sack)
                rng.choice([worker.compact, worker.merge, worker.merge])(sack)
            keys = [1, *rng.sample(range(2, 7), rng.choice([4, 5]))]
            start_ns, stop_ns = (START + (minute + shift + rng.randrange(3)) * MINUTE for shift in (-30, 0))
            inside = {key: {t: v for t, v in model[key].items() if start_ns <= t < stop_ns} for key in keys}
            found = api.read(policy, keys, "sum", None, start_ns, stop_ns)
            assert found == {key: points for key, points in inside.items() if points}
