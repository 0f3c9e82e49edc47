"""The page on a phone, in the dark, and as files."""

import re

import pytest
from playwright.sync_api import expect

from tests.ui.cloud import (
    LONG_NAME,
)
from tests.ui.controls import PHONE

pytestmark = pytest.mark.slow


def test_a_phone_shows_the_plot_whole_and_a_tap_reads_it(visit):
    page = visit(device=PHONE, search="billing")
    page.get_by_role("link", name=LONG_NAME).first.tap()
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


def test_it_asks_for_a_login_and_serves_only_its_own_files(service):
    assert service.call("GET", "/ui", user=None).headers["WWW-Authenticate"].startswith("Basic")
    assert "default-src 'none'" in service.call("GET", "/ui").headers["Content-Security-Policy"]
    assert [service.call("GET", f"/ui/{name}").status_code for name in ("main.js", "app.py")] == [200, 404]


def test_the_health_tab_fits_a_phone(visit):
    page = visit(device=PHONE, tab="health", tenant="admin")
    expect(page.locator("#health [aria-busy=false]")).to_have_count(4)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
