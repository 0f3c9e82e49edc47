"""Keep-alive, and clients that stall, against the real server."""

import contextlib
import http.client
import json
import signal
import socket
import time
from pathlib import Path

import pytest

from tests.harness import Service, basic
from tests.servers import wait_until

pytestmark = pytest.mark.slow

LOGIN = f"Host: localhost\r\nAuthorization: {basic('admin')}\r\n"
POST = f"POST /v1/metric HTTP/1.1\r\n{LOGIN}Content-Type: application/json\r\n"
STATUS = f"GET /v1/status HTTP/1.1\r\n{LOGIN}\r\n"
PATIENCE_S = 10  # under the time after which the server gives a silent client up


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    options = {"api": {"threads": 2, "access_log": True}}
    with Service(tmp_path_factory.mktemp("connections"), options, metricd=False) as service:
        yield service


def connect(service, source="127.0.0.1"):
    return socket.create_connection(("127.0.0.1", service.port), PATIENCE_S, (source, 0))


def ask(client, request):
    client.sendall(request.encode())
    reply = http.client.HTTPResponse(client, method=request.split()[0])
    reply.begin()
    reply.content = reply.read()
    return reply


@pytest.mark.parametrize(
    "sent",
    [
        "",
        POST,
        f"{POST}Content-Length: 9999999\r\n\r\n{' ' * 300_000}",
        f"{POST}Transfer-Encoding: chunked\r\n\r\n5\r\n{{",
    ],
    ids=["silent", "in the head", "in the body", "in a chunk"],
)
def test_200_stalled_clients_hold_up_no_one(service, sent):
    with contextlib.ExitStack() as clients:
        for _ in range(200):
            clients.enter_context(connect(service)).sendall(sent.encode())
        large = json.dumps({"name": "a"}) + " " * 10**6
        with connect(service) as other:
            assert ask(other, f"{POST}Content-Length: {len(large)}\r\n\r\n{large}").status == 201


def test_clients_that_do_not_read_hold_up_no_one_and_lose_nothing(service):
    metric = service.ok("POST", "/v1/metric", {"archive_policy_name": "bool"})["id"]
    path = f"/v1/metric/{metric}/measures"
    service.ok("POST", path, [{"timestamp": n, "value": n / 7} for n in range(120_000)])
    path += "?aggregation=last&refresh=true"
    whole = service.call("GET", path).content
    assert len(whole) > 5 * 2**20  # more than the sockets hold
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect(service)) for _ in range(4)]
        for client in clients:
            client.sendall(f"GET {path} HTTP/1.1\r\n{LOGIN}\r\n".encode())
            client.recv(1, socket.MSG_PEEK)
        with connect(service) as other:
            assert ask(other, STATUS).status == 200
        for client in clients:
            reply = http.client.HTTPResponse(client)
            reply.begin()
            assert reply.read() == whole


def test_idle_connections_take_only_half_the_threads(service):
    with contextlib.ExitStack() as clients:
        replies = [ask(clients.enter_context(connect(service)), STATUS) for _ in range(600)]
    assert {reply.status for reply in replies} == {200}
    assert 50 < sum(not reply.will_close for reply in replies[:300]) <= 256


def kept(service, source="127.0.0.1"):
    """A connection that has been used, and stays open."""

    def attempt():
        client = connect(service, source)
        return client.close() if ask(client, STATUS).will_close else client

    return wait_until(attempt, "a kept connection")


def test_a_connection_outlasts_every_kind_of_reply(service):
    with kept(service) as client:
        created = ask(client, f"{POST}Content-Length: 2\r\n\r\n{{}}")
        path = f"/v1/metric/{json.loads(created.content)['id']}"
        for request, status in (
            (f"DELETE {path} HTTP/1.1\r\n{LOGIN}\r\n", 204),
            (f"POST /nowhere HTTP/1.1\r\nContent-Length: {len(STATUS)}\r\n\r\n{STATUS}", 404),
            ("HEAD /healthcheck HTTP/1.1\r\n\r\n", 200),
            (f"{POST}Content-Length: 1\r\n\r\n[", 400),
            (STATUS, 200),
        ):
            reply = ask(client, request)
            assert (reply.status, reply.will_close) == (status, False)


@pytest.mark.parametrize(
    "request_",
    [
        STATUS.replace("Host:", "Connection: Close\r\nHost:"),
        STATUS.replace("1.1", "1.0"),
        f"{POST}Transfer-Encoding: chunked\r\n\r\n2\r\n{{}}\r\n0\r\n\r\n",
    ],
)
def test_a_connection_that_cannot_be_kept_is_closed_and_says_so(service, request_):
    with kept(service) as client:
        reply = ask(client, request_)
        assert (reply.status < 300, reply.getheader("Connection")) == (True, "close")
        assert client.recv(1) == b""


def test_each_request_of_a_connection_has_its_peer_s_address(service):
    with kept(service, "127.0.0.7") as client:
        assert ask(client, STATUS.replace("status", "status?second")).status == 200

    def logged():
        return [line for line in (service.folder / "api.log").read_text().splitlines() if "?second" in line]

    assert " 127.0.0.7 " in wait_until(logged, "the access log")[0]


def test_the_body_of_a_malformed_request_is_not_taken_for_a_request(service):
    with connect(service) as client:
        client.sendall(b"POST / HTTP/1.1\r\nno colon\r\n\r\n")
        wait_until(lambda: "invalid HTTP request" in (service.folder / "api.log").read_text(), "the refusal")
        assert ask(client, STATUS).status == 400


def test_a_new_connection_wakes_few_threads(service):
    """Fails if uWSGI no longer gives each thread an epoll that watches the listener."""
    supervisor = service.processes[0].pid
    pid = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().strip()

    def wake_ups():
        statuses = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
        return sum(int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0]) for status in statuses)

    def are_few():
        before = wake_ups()
        for _ in range(20):
            service.call("GET", "/healthcheck")
        return wake_ups() - before < 20 * 20

    wait_until(are_few, "few wake-ups")


def test_processes_share_the_port_and_stop_without_waiting_for_idle_clients(tmp_path):
    with Service(tmp_path, {"api": {"processes": 2, "max_connections": 8}}, metricd=False) as service:
        seen = set()

        def both_have_answered():
            text = service.call("GET", "/metrics").text
            seen.update(
                line.split("process=")[1].split('"')[1]
                for line in text.splitlines()
                if "replies_total{" in line
            )
            return len(seen) == 2

        wait_until(both_have_answered, "both processes")
        with kept(service):
            began = time.monotonic()
            service.processes[0].send_signal(signal.SIGTERM)
            assert service.processes[0].wait(30) == 0
            assert time.monotonic() - began < PATIENCE_S
