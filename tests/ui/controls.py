"""Find things on the page, as its user would."""

import csv
from urllib.parse import parse_qsl, urlsplit

PHONE = {"viewport": {"width": 320, "height": 640}, "has_touch": True, "is_mobile": True}


def address(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def cell(page, series, heading):
    return page.locator("#legend tr", has_text=series).locator(f"[data-heading={heading}]")


def search(page, text):
    page.get_by_label("Search", exact=True).fill(text)
    return page.locator("#results").get_by_role("link")


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    return list(csv.DictReader(download.value.path().read_text().splitlines()))
