"""Whole migrations from a real Gnocchi, judged by the replies of both APIs."""

import uuid

import pytest

from tests.importer.sides import HOUR, START, assert_same, create_server, measures, post, prepare

pytestmark = [pytest.mark.gnocchi, pytest.mark.slow]

JSON_PATCH = {"Content-Type": "application/json-patch+json"}


@pytest.mark.parametrize("storage", ["file", "ceph"])
def test_a_live_migration_ends_with_equal_replies(start_gnocchi, run_import, api, storage):
    gnocchi = start_gnocchi(storage=storage)
    gnocchi.start_metricd()
    prepare(gnocchi)
    extras = {"image": str(uuid.uuid4()), "order": 1.5, "paid": True, "launched": "2023-01-02T03:04:05.678Z"}
    busy, idle = create_server(gnocchi, "busy", "alice", **extras), create_server(gnocchi, "idle", "bob")
    doomed, remade = create_server(gnocchi, "doomed"), create_server(gnocchi, "remade", policy="medium")
    sparse = create_server(gnocchi, "sparse")["metrics"]["cpu"]
    gnocchi.ok("POST", "/v1/metric", {"archive_policy_name": "low"})
    gnocchi.ok("PATCH", f"/v1/resource/server/{busy['id']}", {"host": "two"})
    cpu, first_stop = busy["metrics"]["cpu"], START + 70 * HOUR + 1200  # over more than one split
    post(gnocchi, cpu, measures(START, first_stop, 25))
    for server in (idle, doomed, remade):
        post(gnocchi, server["metrics"]["cpu"], measures(START, START + 3 * HOUR + 600))
    post(gnocchi, sparse, measures(START, START + 30 * HOUR, 5 * HOUR + 7))
    gnocchi.drain()

    assert "Archives: 5 copied, 1 empty" in run_import(gnocchi)
    assert assert_same(gnocchi, api) > 20_000

    stop = first_stop + 2 * HOUR
    post(gnocchi, cpu, [{"timestamp": first_stop - 1501, "value": 1.0}, *measures(first_stop, stop)])
    gnocchi.ok("PATCH", f"/v1/resource/server/{busy['id']}", {"paid": False, "ended_at": "2200-01-01"})
    gnocchi.ok("DELETE", f"/v1/resource/server/{doomed['id']}")
    gnocchi.ok("DELETE", f"/v1/metric/{remade['metrics']['cpu']}")
    gnocchi.ok(
        "POST", f"/v1/resource/server/{remade['id']}/metric", {"cpu": {"archive_policy_name": "billing"}}
    )
    second = gnocchi.ok("GET", f"/v1/resource/server/{remade['id']}")["metrics"]["cpu"]
    post(gnocchi, second, measures(stop - 900, stop))
    rack = {"type": "string", "required": True, "options": {"fill": "r1"}}
    addition = [{"op": "add", "path": "/attributes/rack", "value": rack}]
    gnocchi.ok("PATCH", "/v1/resource_type/server", addition, headers=JSON_PATCH)
    create_server(gnocchi, "late", rack="r2")
    gnocchi.ok("DELETE", "/v1/archive_policy_rule/counters")
    gnocchi.ok("DELETE", "/v1/archive_policy/high")
    gnocchi.drain()
    assert "it is missing here" in run_import(gnocchi, "--verify", status=1)

    summary = run_import(gnocchi)
    assert "Metrics: 2 copied, 4 unchanged, 2 deleted" in summary
    assert "Archives: 2 copied" in summary
    assert_same(gnocchi, api)
    assert "Both sides agree" in run_import(gnocchi, "--verify")

    for side in (gnocchi, api):
        post(side, cpu, [{"timestamp": stop - 301, "value": 7.0}, *measures(stop, stop + 600)])
        post(side, second, measures(stop, stop + HOUR))
        post(side, idle["metrics"]["cpu"], measures(START + 3 * HOUR + 600, START + 3 * HOUR + 1200))
        side.drain()
    assert_same(gnocchi, api)


@pytest.mark.parametrize(
    ("database", "storage"),
    [
        ("mariadb", "file"),
        ("postgresql", "redis"),
        ("postgresql", "s3"),
        ("postgresql", "swift"),
        ("mariadb", "ceph"),
    ],
)
def test_every_kind_of_source_is_read_with_its_backlog(start_gnocchi, run_import, api, database, storage):
    gnocchi = start_gnocchi(database, storage)
    prepare(gnocchi)
    extras = {"image": str(uuid.uuid4()), "order": 0.1, "paid": True, "launched": "2023-01-02T03:04:05.678Z"}
    servers = [create_server(gnocchi, f"server{number}", **extras) for number in range(4)]
    gnocchi.ok("PATCH", f"/v1/resource/server/{servers[0]['id']}", {"paid": False})
    cpu, stop = servers[0]["metrics"]["cpu"], START + 3 * HOUR + 600
    post(gnocchi, cpu, measures(START, stop))
    gnocchi.drain()
    post(gnocchi, cpu, measures(stop, stop + HOUR))

    assert "still has a backlog, for 1 of its metrics" in run_import(gnocchi)
    assert assert_same(gnocchi, api) > 900
    assert "still has a backlog" in run_import(gnocchi, "--verify", status=1)

    gnocchi.drain()
    gnocchi.ok("DELETE", f"/v1/resource/server/{servers[1]['id']}")
    assert "Warning" not in run_import(gnocchi)
    assert assert_same(gnocchi, api) > 1200
    assert "Archives: 0 copied" in run_import(gnocchi)
    assert "Both sides agree" in run_import(gnocchi, "--verify")
