from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gnocchilite.cli import main
from gnocchilite.model.access import Caller
from tests.harness import Api, local_options, write_config
from tests.ingest.support import CREATING, T0, measures, write_request

WRITE = "/prometheus/api/v1/write"
LOW = {"archive_policy_name": "low"}
OPTIONS = {"api": {"max_metrics_per_tenant": 3}}


@pytest.fixture
def api(tmp_path):
    with closing(Api(tmp_path, OPTIONS)) as api:
        yield api


def series(names, value=1):
    return write_request(*(({"__name__": name, "job": name}, [(1000 * T0, value)]) for name in names))


def count(api, user="ada", what="metric"):
    return len(api.ok("GET", f"/v1/{what}", user=user))


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/v1/metric", LOW),
        ("POST", "/v1/resource/generic", {"id": "other", "metrics": {"d": LOW}}),
        ("PATCH", "/v1/resource/generic/web", {"metrics": {"d": LOW}}),
        ("POST", "/v1/resource/generic/web/metric", {"d": LOW}),
        ("POST", CREATING, {"web": {"a": measures(1), "d": measures(1)}}),
        ("POST", "/v1/influxdb/write?db=generic", b"d,host=other v=1"),
        ("POST", WRITE, series("d")),
    ],
)
def test_no_route_makes_a_metric_over_the_quota(api, method, path, body):
    web = api.ok("POST", "/v1/resource/generic", {"id": "web", "metrics": dict.fromkeys("abc", LOW)}, "ada")
    reply = api.call(method, path, body, "ada")
    assert reply.status_code == (400 if "write" in path else 429)
    assert "ada would pass its quota of 3 metrics ([api] max_metrics_per_tenant)" in reply.text
    assert (count(api), count(api, what="resource/generic")) == (3, 1)
    assert not api.backends.incoming.backlog(range(api.backends.archive.layout.sacks))
    api.ok("DELETE", f"/v1/metric/{web['metrics']['c']}", user="ada")
    api.ok(method, path, body, "ada")


def test_an_agents_existing_series_go_on(api):
    api.ok("POST", WRITE, series("ab"), "ada")
    assert api.call("POST", WRITE, series("cdab", 2), "ada").status_code == 400
    api.drain()
    found = api.ok("GET", f'/prometheus/api/v1/query?query={{job=~".%2B"}}&time={T0}', user="ada")
    values = {each["metric"]["job"]: each["value"][1] for each in found["data"]["result"]}
    assert values == {"a": "2", "b": "2", "c": "2"}
    [row] = api.ok("GET", "/v1/rejected", user="ada")
    assert (row["series"], "quota" in row["cause"]) == ('d{job="d"}', True)
    api.ok("POST", WRITE, series("abc"), "bob")


def test_the_users_of_a_project_share_its_quota(api):
    ada, bob = (Caller(f"{user}:web", user, "web", frozenset({"member"})) for user in ("ada", "bob"))
    api.ok("POST", WRITE, series("ab"), ada)
    assert "web would pass" in api.call("POST", WRITE, series("ab"), bob).text


def test_rivals_neither_pass_the_quota_nor_are_refused_within_it(api):
    def statuses(user, bodies):
        with ThreadPoolExecutor(len(bodies)) as pool:
            return sorted(pool.map(lambda body: api.call("POST", WRITE, body, user).status_code, bodies))

    assert statuses("ada", [series(name) for name in "abcdef"]) == [204] * 3 + [400] * 3
    assert statuses("bob", [series("abc")] * 6) == [204] * 6


def test_the_command_changes_one_tenants_quota_at_once(api, tmp_path, capsys):
    config = write_config(tmp_path / "conf", local_options(tmp_path, OPTIONS))

    def quota(*arguments):
        assert main(["quota", "--config-file", str(config), *arguments]) == 0
        return capsys.readouterr().out

    api.ok("POST", WRITE, series("abc"), "ada")
    assert quota("ada", "5") == "ada: 3 metrics, a quota of 5\n"
    api.ok("POST", WRITE, series("d"), "ada")
    assert 'gnocchilite_quota_used_ratio{tenant="ada"} 0.8' in api.call("GET", "/metrics").text
    assert "quota of 5 metrics (set by" in api.call("POST", WRITE, series("ef"), "ada").text
    quota("ada", "0")
    api.ok("POST", WRITE, series("fgh"), "ada")
    quota("ada", "default")
    assert quota() == "ada: 8 metrics, a quota of 3 (the default)\n"
    assert main(["quota", "--config-file", str(config), "ada", "many"]) == 1
    assert "whole number" in capsys.readouterr().err
