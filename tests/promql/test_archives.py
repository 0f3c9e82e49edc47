"""Which archive a selector reads."""

from contextlib import closing

import pytest

from gnocchilite.query.promql.selection import stored
from tests.harness import Api
from tests.promql.support import add_policy, add_resource, data, graph, instant, post, roll_everything

HOUR, DAY = 3600, 86_400
START = 19_000 * DAY
END = START + 4 * DAY


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """`level` is the minute of the hour, so an hour's mean is 29.5. Minutes are kept for a day."""
    api = Api(tmp_path_factory.mktemp("archives"))
    add_policy(api, "tiers", [(60, 1440), (HOUR, 24 * 30), (DAY, 365)], ["mean", "max", "min"])
    add_policy(api, "peaks", [(HOUR, 1000)], ["max", "count"])
    minutes = range(START, END, 60)
    measures = {"level": [(t, t // 60 % 60) for t in minutes], "uptime": [(t, t) for t in minutes]}
    add_resource(api, "running", measures, "tiers")
    add_resource(api, "stopped", {"old": [(t, t // 60 % 60) for t in minutes[:120]]}, "tiers")
    add_resource(api, "hourly", {"peak": [(START + hour * HOUR + 5, hour) for hour in range(6)]}, "peaks")
    add_policy(api, "sums", [(60, 60), (HOUR, 1000)], ["mean", "sum", "count", "last"])
    add_resource(api, "sums", {"counted": [(t, t // 60 % 60) for t in (*minutes[:90], END)]}, "sums")
    yield api
    api.close()


def values(api, query, start, step, steps=3):
    return list(graph(api, query, start, start + (steps - 1) * step, step).values())


def warnings(api, query, time):
    return post(api, "query", query=query, time=time).json.get("warnings", [])


def test_the_step_does_not_change_an_answer(api):
    assert values(api, "level", END - 5 * HOUR, 60) == [0, 1, 2]
    assert values(api, "level", END - 5 * HOUR + 120, HOUR) == [2] * 3
    assert values(api, "count_over_time(level[2h])", END - 5 * HOUR, HOUR) == [120] * 3
    assert instant(api, "max_over_time(level[3h:1h])", END - 60) == [0]
    assert warnings(api, "max_over_time(level[1d])", END - 60) == []


def test_each_step_is_read_from_the_finest_archive_that_still_has_it(api):
    assert values(api, "level", END - DAY - 60, 60) == [29.5, 0, 1]
    assert values(api, "level", START + 120, DAY, steps=4) == [29.5, 29.5, 29.5, 2]
    assert values(api, "level offset 2d", END - HOUR, 60) == [29.5] * 3
    assert instant(api, "count_over_time(level[1d])", END - 60) == [1440]
    # No day is older than the hours, so those have everything.
    assert instant(api, "count_over_time(level[1y])", END) == [96]
    assert instant(api, "count_over_time(level[10y])", END) == [96]
    [series] = data(api, "query", query="level[2h]", time=START + DAY)["result"]
    assert series["values"] == [[START + DAY - HOUR, "29.5"], [START + DAY, "29.5"]]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("max_over_time(level[2h])", 59),
        ("min_over_time(level[2h])", 0),
        ('max_over_time(level{aggregation="mean"}[2h])', 29.5),
        ("quantile_over_time(1, level[2h])", 29.5),
        ("sum_over_time(counted[2h])", sum(range(60)) + sum(range(30))),
        ("count_over_time(counted[2h])", 90),
        ("avg_over_time(counted[2h])", (sum(range(60)) + sum(range(30))) / 90),
        ("last_over_time(counted[2h])", 29),
    ],
)
def test_expired_time_is_answered_by_the_method_that_fits_with_a_warning(api, query, expected):
    assert instant(api, query, START + 2 * HOUR) == pytest.approx([expected])
    [warning] = warnings(api, query, START + 2 * HOUR)
    assert "approximate" in warning
    assert "3600 s" in warning


def test_a_graph_of_too_many_points_is_drawn_from_a_coarser_archive(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_CHUNK_POINTS", 500)
    with closing(Api(tmp_path, {"query": {"max_points": 2000}})) as api:
        add_policy(api, "long", [(60, 10_000), (HOUR, 10_000)], ["mean"])
        minutes = [(t, t // 60 % 60) for t in range(START, START + 10 * HOUR, 60)]
        add_resource(api, "many", {f"level{n}": minutes for n in range(8)}, "long")
        span = {"query": 'avg({__name__=~"level.*"})', "start": START, "end": START + 9 * HOUR}
        reply = post(api, "query_range", **span, step=HOUR).json
        assert {value for _, value in reply["data"]["result"][0]["values"]} == {"29.5"}
        assert "max_points" in reply["warnings"][0]
        assert post(api, "query_range", **span, step=600).status_code == 422


def test_a_granularity_that_was_added_later_hides_no_history(tmp_path):
    with closing(Api(tmp_path)) as api:
        add_policy(api, "grown", [(HOUR, None)])
        api.ok("PATCH", "/v1/archive_policy/grown", {"raw_timespan": 0})
        minutes = [(t, t // 60 % 60) for t in range(START, START + 5 * HOUR, 60)]
        metric = add_resource(api, "old", {"level": minutes}, "grown")["metrics"]["level"]
        roll_everything(api)
        definition = [{"granularity": 60}, {"granularity": HOUR}]
        api.ok("PATCH", "/v1/archive_policy/grown", {"definition": definition})
        api.backends.archive.refit_all()
        assert values(api, "level", START + 120, HOUR, steps=5) == [29.5] * 4 + [2]
        assert instant(api, "level", START + 1800) == [29.5]
        assert warnings(api, "level", START + 1800)
        # A pause within an hour is no such thing.
        api.ok("POST", f"/v1/metric/{metric}/measures", [{"timestamp": START + 6 * HOUR + 60, "value": 7}])
        api.drain()
        assert instant(api, "level", START + 5 * HOUR + 1800) == []
        assert values(api, "level", START + 5 * HOUR + 1800, 1860, steps=2) == [7]


def test_retention_counts_from_each_metrics_newest_point(api):
    assert sorted(instant(api, '{__name__=~"old|level"}', START + 600)) == [10, 29.5]


def test_a_rate_over_expired_minutes_still_draws(api):
    assert values(api, "rate(uptime[5m])", START + DAY, 600) == [1] * 3
    assert instant(api, 'rate(uptime{granularity="1h"}[5m])', START + DAY) == []
    assert instant(api, "increase(uptime[5m])", START + DAY) == []


def test_the_look_back_follows_the_granularity(api):
    points = graph(api, "peak", START, START + 8 * HOUR, 60)
    assert points == {t: min((t - START) // HOUR, 5) for t in range(START, START + 7 * HOUR, 60)}
    assert instant(api, "level", END + 239) == [59]
    assert instant(api, "level", END + 240) == []


@pytest.mark.parametrize(
    ("matchers", "expected"),
    [
        ("", {(None, None): 58}),
        ('aggregation=""', {(None, None): 58}),
        ('aggregation="max", granularity="1h"', {("max", "1h"): 59}),
        ('granularity="3600"', {(None, "3600"): 29.5}),
        ('granularity="60m"', {(None, "60m"): 29.5}),
        ('granularity=~"1m|1h"', {(None, "1m"): 58, (None, "1h"): 29.5}),
        ('granularity!="60"', {(None, "1h"): 29.5, (None, "1d"): 29.5}),
        ('aggregation=~"m(in|ax)", granularity="1d"', {("min", "1d"): 0, ("max", "1d"): 59}),
        ('aggregation="sum"', {}),
        ('granularity="7m"', {}),
        ('granularity="soon"', {}),
    ],
)
def test_matchers_choose_the_archive(api, matchers, expected):
    result = data(api, "query", query=f"level{{{matchers}}}", time=END - 120)["result"]
    found = {
        (each["metric"].get("aggregation"), each["metric"].get("granularity")): float(each["value"][1])
        for each in result
    }
    assert found == expected
