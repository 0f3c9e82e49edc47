"""One file, so that one service is filled for all of it."""

import csv
import os
import re
import signal
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.harness import Service
from tests.ui.cloud import (
    DAY,
    HOSTS,
    LONG_NAME,
    MARKUP,
    NOW,
    PEAK_AT,
    SPIKE,
    SPIKE_AT,
    add_server,
    post,
    spelled,
    write,
)
from tests.ui.controls import PHONE, cell, search

pytestmark = pytest.mark.slow

AGENT = Path(__file__).parents[2] / "examples" / "agent.py"


def test_a_long_range_is_read_where_it_is_kept_and_shows_its_peak(visit, service):
    page = visit(resource=service.ids["web"], metric="cpu")
    page.select_option("#range", label="Last 30 days")
    expect(page.locator("#remarks")).to_contain_text(spelled(NOW - 30 * DAY, "%Y-%m"))
    expect(cell(page, "(max)", "Maximum")).to_have_text(f"99 % {spelled(PEAK_AT)}")
    means = service.ok(
        "GET", f"/v1/resource/server/{service.ids['web']}/metric/cpu/measures?granularity=3600"
    )
    expect(cell(page, "(mean)", "Minimum")).to_contain_text(f"{min(row[2] for row in means)} %")
    assert page.locator("#chart .time").first.text_content() < spelled(NOW - 22 * DAY)
    page.select_option("#granularity", label="1 second")
    expect(page.locator("#remarks")).to_contain_text("kept for 1 hour")


def test_dates_need_no_times_and_must_be_in_order(visit, service):
    page = visit(resource=service.ids["web"], metric="cpu")
    expect(cell(page, "(max)", "Maximum")).to_contain_text("99 %")
    page.select_option("#range", label="Between…")
    for first, last in ((2, 5), (3, 3)):
        page.get_by_label("From date").fill(spelled(PEAK_AT + first * DAY, "%Y-%m-%d"))
        page.get_by_label("To date").fill(spelled(PEAK_AT + last * DAY, "%Y-%m-%d"))
        expect(page.locator("#remarks")).to_contain_text(
            spelled(PEAK_AT + first * DAY, "%Y-%m-%d 00:00:00 to")
        )
        expect(cell(page, "(max)", "Maximum")).to_have_text(f"77 % {spelled(PEAK_AT + 3 * DAY)}")
    page.get_by_label("To date").fill(spelled(PEAK_AT, "%Y-%m-%d"))
    expect(page.get_by_role("alert")).to_have_text("From must be before To.")
    expect(page.locator("#figure")).to_be_hidden()


def test_the_address_holds_the_view(visit, service):
    page = visit(resource=service.ids["web"])
    page.select_option("#metric", "disk")
    expect(page.locator("#legend")).to_contain_text("disk (mean)")
    page.select_option("#method", "count")
    page.select_option("#range", label="Last day")
    for step in (page.reload, lambda: (page.select_option("#metric", "cpu"), page.go_back())):
        step()
        expect(cell(page, "disk (count)", "Maximum")).to_contain_text("1 B")
        expect(page.locator("#range")).to_have_value("-1d")
        expect(page.locator("#method")).to_have_value("count")
    page.goto(f"{service.url}/metric/ui/#{service.ids['web']}")
    expect(page.locator("#subject h2")).to_have_text("Web_1")


def test_a_spike_is_read_exactly_by_mouse_and_keys_and_a_drag_zooms(visit, service):
    page = visit(resource=service.ids["web"], metric="disk")
    expect(page.locator("#legend")).to_contain_text("2,016 points")
    expect(cell(page, "disk", "Maximum")).to_have_text(f"{SPIKE} B {spelled(SPIKE_AT)}")
    reading, peak = page.locator("#reading"), f"{spelled(SPIKE_AT)} UTC: {SPIKE} B"
    page.locator("#chart").press("m")
    expect(reading).to_have_text(peak)
    spot = page.locator("#chart .cursor").bounding_box()
    page.keyboard.press("ArrowRight")
    expect(reading).to_have_text(f"{spelled(SPIKE_AT + 300)} UTC: 1001 B")
    page.mouse.move(spot["x"] - 3, spot["y"] + 30)
    expect(reading).to_have_text(peak)
    page.mouse.down()
    page.mouse.move(spot["x"] + 20, spot["y"] + 30)
    page.mouse.up()
    expect(page.locator("#legend")).to_contain_text(re.compile(r"\) \d\d points"))
    expect(cell(page, "disk", "Maximum")).to_contain_text(str(SPIKE))
    assert "end=" in page.url


def test_a_month_of_samples_keeps_its_peak(visit):
    page = visit(query="queue_depth", start="-30d")
    expect(cell(page, "queue_depth", "Maximum")).to_have_text(f"5000.25 {spelled(PEAK_AT)}")
    expect(cell(page, "queue_depth", "Last")).to_have_text(f"{(NOW - 15) % 977} {spelled(NOW - 15)}")
    curve = page.locator("#chart .curve").get_attribute("d")
    assert len(curve) < 100_000
    assert min(map(float, re.findall(r" ([\d.]+)", curve))) < 40  # the peak reaches the top


def test_a_query_is_completed_plotted_and_downloaded(visit, service):
    page = visit(start=NOW - 1200, end=NOW - 60)
    box = page.get_by_label("PromQL query")
    for typed, word in (("rate(reQ", "requests_total"), ("{z", "zone"), ("", "west")):
        box.press_sequentially(typed)
        page.get_by_role("option", name=word, exact=True).click()
    expect(box).to_have_value('rate(requests_total{zone="west"')
    box.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("parse error")
    box.fill(query := "rate(requests_total[5m])")
    box.press("Enter")
    expect(page.locator("#legend tbody tr")).to_have_count(2)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    asked = urlencode({"query": query, "start": NOW - 1200, "end": NOW - 60, "step": 1})
    for series in service.ok("GET", f"/prometheus/api/v1/query_range?{asked}")["data"]["result"]:
        name, values = f'{{zone="{series["metric"]["zone"]}"}}', [float(each) for _, each in series["values"]]
        assert [float(row["value"]) for row in rows if row["series"] == name] == values
        assert float(cell(page, name, "Maximum").inner_text().split()[0]) == max(values)
    box.fill("up")
    box.press("Enter")
    expect(page.locator("#remarks")).to_contain_text(f"Only 100 of {HOSTS:,} series")


def test_names_are_text_and_odd_values_are_told(visit, service):
    page = visit(search="script")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("#subject h2")).to_have_text(MARKUP)
    expect(page.locator("#remarks")).to_have_text("This resource has no metrics.")
    assert page.locator("main script").count() == 0
    page = visit(resource=service.ids["web"], metric="odd", method="mean")
    expect(page.locator("#legend")).to_contain_text("3 points, 1 not finite")
    expect(cell(page, "odd", "Minimum")).to_contain_text("-1e+308 <b>")
    page.select_option("#metric", "unused")
    expect(page.locator("#remarks")).to_have_text("There are no measures in this time range.")


def test_a_phone_shows_the_plot_whole_and_a_tap_reads_it(visit):
    page = visit(device=PHONE, search="billing")
    page.get_by_role("link", name=LONG_NAME).tap()
    chart = page.locator("#chart")
    expect(chart).to_be_in_viewport(ratio=0.5)
    before = page.locator("#reading").inner_text()
    chart.tap(position={"x": 100, "y": 100})
    expect(page.locator("#reading")).not_to_have_text(before)
    for width, height in ((320, 640), (640, 320)):
        page.set_viewport_size({"width": width, "height": height})
        expect(chart.locator(".grid").first).to_have_attribute("x2", str(width - 54))
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_link_opens_on_a_phone_with_its_plot_in_view(visit, service):
    page = visit(device=PHONE, resource=service.ids["web"], metric="disk")
    expect(page.locator("#chart")).to_be_in_viewport(ratio=0.5)


def luminance(colour):
    parts = [int(each) / 255 for each in re.findall(r"\d+", colour)[:3]]
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stands_out_on_every_background(visit, scheme):
    page = visit(device={"color_scheme": scheme})
    script = "name => (document.body.style.color = `var(--${name})`, getComputedStyle(document.body).color)"
    texts = [luminance(page.evaluate(script, name)) + 0.05 for name in ("text", "quiet", "accent", "bad")]
    grounds = [luminance(page.evaluate(script, name)) + 0.05 for name in ("page", "card", "tint")]
    assert (grounds[0] < texts[0]) == (scheme == "dark")
    assert min(max(text / ground, ground / text) for text in texts for ground in grounds) >= 4.5


def test_each_user_sees_what_they_may_in_plain_words(visit, service):
    write(
        service,
        ({"__name__": "mine", "": "nameless"}, {NOW: 1}),
        ({"__name__": "mine"}, {NOW: 1}),
        user="sam",
    )
    page = visit("sam", resource=service.ids["web"], type="node")
    expect(page.locator("#caller")).to_have_text("Signed in as sam")
    expect(page.get_by_role("alert")).to_contain_text("You do not have access to this.")
    expect(page.locator("#results")).to_have_text("There is nothing of this kind that you may see.")
    page.get_by_role("link", name="Health").click()
    expect(page.locator("#status")).to_contain_text("Only administrators")
    expect(page.locator("#cardinality tbody tr")).to_have_text(["sam1", "mine1"])
    expect(page.locator("#rejected")).to_contain_text("without a name")
    page = visit(tab="health")
    expect(page.locator("#status")).to_contain_text("4 sacks")
    expect(page.locator("#cardinality tr", has_text="up")).to_have_text(f"up{HOSTS:,}")
    expect(visit("ada", tab="health").locator("#rejected")).to_contain_text("None of the measures")


def test_it_follows_types_and_metrics_that_come_and_go(visit, service):
    service.ok("POST", "/v1/resource_type", {"name": "gone", "attributes": {"name": {"type": "string"}}})
    resource = add_server(service, "changing", first=("low", None, {NOW: 1}))
    page = visit(resource=resource)
    expect(page.locator("#type")).to_contain_text("gone")
    expect(page.locator("#metric option")).to_have_text(["first"])
    service.ok("DELETE", "/v1/resource_type/gone")
    service.ok("POST", "/v1/resource_type", {"name": "rack", "attributes": {"name": {"type": "string"}}})
    service.ok("POST", "/v1/resource/rack", {"id": "r", "name": "Aisle 7"})
    service.ok("DELETE", f"/v1/resource/server/{resource}/metric/first")
    [made] = service.ok(
        "POST", f"/v1/resource/server/{resource}/metric", {"second": {"archive_policy_name": "low"}}
    )
    post(service, made["id"], {NOW: 2})
    expect(search(page, "aisle")).to_have_count(1)
    expect(page.locator("#legend")).to_contain_text("second (mean)")


def test_it_keeps_up_with_an_agent_and_heals_after_an_outage(visit, tmp_path):
    with Service(tmp_path, {"api": {"processes": 1}}) as service:
        api = service.processes[-1]
        agent = service.start(
            [sys.executable, AGENT, "--url", service.url], "agent.log", env={"no_proxy": "*"}
        )
        page = visit("admin", at=service, start="-1h")
        page.locator("#results").get_by_role("link").click()
        legend = page.locator("#legend")
        expect(legend).to_contain_text("cpu.util")
        expect(legend).not_to_have_text(legend.text_content())
        agent.kill()

        os.killpg(api.pid, signal.SIGSTOP)
        expect(page.locator("#outage")).to_contain_text("The API does not answer")
        os.killpg(api.pid, signal.SIGKILL)
        page.select_option("#metric", "memory.used")
        expect(page.get_by_role("button", name="Try again").first).to_be_visible()
        service.start_api()
        expect(legend).to_contain_text("memory.used")
        expect(page.get_by_role("alert")).to_have_count(0)


def test_it_asks_for_a_login_and_serves_only_its_own_files(service):
    assert service.call("GET", "/ui", user=None).headers["WWW-Authenticate"].startswith("Basic")
    assert "default-src 'none'" in service.call("GET", "/ui").headers["Content-Security-Policy"]
    assert [service.call("GET", f"/ui/{name}").status_code for name in ("main.js", "app.py")] == [200, 404]
