"""Headless Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# For each canvas, whether it has the colour of one of the legend's swatches.
_PIXELS = """(kind) => {
  const color = getComputedStyle(document.querySelector(`#legend .${kind}`)).backgroundColor;
  const rgb = color.match(/\\d+/g).map(Number);
  return [...document.querySelectorAll("#map canvas")].map((canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.some((_, at) => at % 4 === 0 && rgb.every((value, i) => data[at + i] === value));
  });
}"""


@contextmanager
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (executable := next(filter(None, map(shutil.which, names)), None)):
        message = "Chromium is not on PATH; install it, as with `apt-get install chromium`"
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(message)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=FLAGS)


def lit(page, kind):
    """For each tile of the map, whether any of its nodes is lit up in that way."""
    page.locator(f"#legend .{kind}").wait_for()
    return page.evaluate(_PIXELS, kind)


def tile(page, name):
    return page.locator(".tile").filter(has=page.get_by_title(name, exact=True))


def open_view(page, name):
    page.get_by_label("Views").get_by_role("button", name=name).click()
    return page.get_by_role("region", name=name, exact=True)
