"""The web page, in headless Chromium. Any console error, or request elsewhere, fails a test."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from rackwise import HyperNode, LocalQueue, Node, Taint
from tests.admin.clusters import TOPOLOGY, busy_cluster, gang, hardware, node, queue, running
from tests.admin.support import READ_TOKEN, manifests

PATIENCE_MS = 60_000
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# For each canvas, whether it has the colour of one of the legend's swatches.
PIXELS = """(kind) => {
  const color = getComputedStyle(document.querySelector(`#legend .${kind}`)).backgroundColor;
  const rgb = color.match(/\\d+/g).map(Number);
  return [...document.querySelectorAll("#map canvas")].map((canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.some((_, at) => at % 4 === 0 && rgb.every((value, i) => data[at + i] === value));
  });
}"""

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (executable := next(filter(None, map(shutil.which, names)), None)):
        message = "Chromium is not on PATH; install it, as with `apt-get install chromium`"
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(message)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=FLAGS)


@pytest.fixture
def visit(browser):
    page, faults = browser.new_page(viewport={"width": 1440, "height": 900}), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))

    def visit(site, path="/"):
        own = (site.url, "data:")
        page.on("request", lambda call: call.url.startswith(own) or faults.append(call.url))
        page.goto(site.url + path)
        return page

    visit.faults = faults
    yield visit
    page.close()
    assert faults == []


def tile(page, name):
    return page.locator(".tile").filter(has=page.get_by_title(name, exact=True))


def test_drilling_from_block_to_rack_to_node(site, visit):
    site.apply(*hardware(), running("job", "b2-1", gpus=6))
    page = visit(site)
    expect(page.locator(".tile b")).to_have_text(["a", "b"])
    expect(tile(page, "b")).to_contain_text("26 free")
    tile(page, "b").click()
    tile(page, "b2").click()
    expect(tile(page, "b2-1")).to_contain_text("6 / 8")
    tile(page, "b2-1").click()
    expect(page.locator("#detail")).to_contain_text("rack=b2")
    page.locator("#detail").get_by_role("button", name="default/job").click()
    expect(page.locator(".node.pods b")).to_have_text(["b2-1"])

    page.reload()
    expect(page.locator(".node.pods b")).to_have_text(["b2-1"])
    page.locator("#crumbs").get_by_role("button", name="datacenter").click()
    expect(page.locator(".tile b")).to_have_text(["a", "b"])
    page.go_back()
    page.get_by_label("Resource").select_option("cpu")
    expect(tile(page, "b2-1")).to_contain_text("0 / 96")


def test_the_keyboard_alone(site, visit):
    site.apply(*hardware())
    page = visit(site)
    tile(page, "a").focus()
    for key, focused in (("ArrowRight", "b"), ("Enter", "b1"), ("Enter", "b1-1")):
        page.keyboard.press(key)
        expect(tile(page, focused)).to_be_focused()
    site.apply(running("job", "b1-1"))
    expect(tile(page, "b1-1")).to_contain_text("8 / 8")
    expect(tile(page, "b1-1")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#detail")).to_be_focused()
    page.keyboard.press("Escape")
    expect(tile(page, "b1-1")).to_be_focused()
    page.keyboard.press("Backspace")
    expect(tile(page, "b1")).to_be_focused()
    page.get_by_role("tab", name="Waiting").focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#list")).to_contain_text("default/job")


def test_it_fills_by_itself_explains_and_lights_up_victims(site, visit):
    page = visit(site)
    expect(page.locator("#map")).to_contain_text("No nodes here yet")
    site.apply(
        *hardware(),
        queue("mine", 48, reclaims=True),
        queue("theirs", 16),
        running("kept", "a1-1", "a2-1", "b2-1", queue="theirs", protected=True),
        running("low", "b1-1", queue="theirs"),
        gang("urgent", 2, within="rack", queue="mine"),
        gang("wide", 3, within="rack", queue="mine"),
    )
    expect(page.locator(".queue", has_text="theirs")).to_contain_text("32 of 16 GPUs16 borrowed")
    expect(page.locator("#list li", has_text="wide")).to_contain_text("never fits")
    expect(page.locator("#list li", has_text="urgent")).to_contain_text("waits for default/low")
    page.locator("#list li", has_text="urgent").click()
    expect(page.locator("#detail")).to_contain_text("2 nodes in b › b1")
    assert page.evaluate(PIXELS, "victims") == page.evaluate(PIXELS, "planned") == [False, True]
    page.get_by_role("button", name="b › b1").click()
    expect(page.locator(".node.planned b")).to_have_text(["b1-1", "b1-2"])
    expect(page.locator(".node.victims b")).to_have_text(["b1-1"])

    site.grpc.release("low")
    expect(page.locator(".node.pods b")).to_have_text(["b1-1", "b1-2"])
    expect(page.locator(".story b")).to_have_text(["Admitted", "Held"])
    page.get_by_role("tab", name="Decisions").click()
    expect(page.locator("#list li").first).to_contain_text("default/urgent")


def test_what_if(site, visit):
    site.apply(*hardware(), running("job", "a1-1", "a1-2"), running("rest", "a2-1", "a2-2", "b1-1"))
    page = visit(site)
    ask = page.get_by_role("button", name="See what would happen")
    page.get_by_role("tab", name="What if").click()
    page.get_by_label("Drain nodes or domains").fill("z9")
    ask.click()
    expect(page.locator("#forecast")).to_contain_text("no node or domain named z9")

    page.get_by_label("Drain nodes or domains").fill("a1")
    page.locator("#manifests").fill(manifests(gang("small", 1), gang("vast", 9)))
    ask.click()
    for group, name in (("Displaced", "job"), ("Would start", "small"), ("Left waiting", "vast")):
        expect(page.get_by_role("region", name=group).locator("b")).to_have_text(
            [f"default/{name}"]
        )
    assert page.evaluate(PIXELS, "drained") == [True, False]
    assert page.evaluate(PIXELS, "planned") == [False, True]

    page.get_by_role("button", name="Clear").click()
    page.get_by_role("button", name="Example").click()
    ask.click()
    expect(page.get_by_role("region", name="Would start")).to_contain_text("default/trial")
    page.locator("#manifests").fill("a: [b")
    ask.click()
    expect(page.locator("#forecast")).to_contain_text("not valid YAML")
    assert "400" in visit.faults.pop()


def test_names_stay_text(site, visit):
    name = "<img src=x onerror=alert(1)>\"'&amp;#%"
    site.apply(
        TOPOLOGY,
        node(name, name, name, labels={name: name}, taints=[Taint(key=name, effect="NoSchedule")]),
        queue(name, 8, parent="__proto__"),
        LocalQueue(name="q", queue=name * 2),
        running(name, name, queue=name),
        gang(name, 1, namespace="constructor", queue=name),
    )
    page = visit(site)
    for level in ("1 rack", "1 node"):
        tile(page, name).click()
        expect(page.locator("#crumbs > span").last).to_have_text(re.compile(f"^{level}"))
    tile(page, name).click()
    for part in ("#crumbs", "#queues", "#problems", "#list", "#detail"):
        expect(page.locator(part)).to_contain_text(name)
    page.get_by_role("button", name="What if it is drained?").click()
    expect(page.get_by_role("region", name="Displaced")).to_contain_text(name)
    expect(page.locator("main img")).to_have_count(0)


def test_other_trees_and_nodes_outside_them(site, visit):
    site.apply(*hardware(1, 1, 2), Node(name="bare"), HyperNode(name="s", tier=1, nodes=["a1-2"]))
    page = visit(site)
    expect(page.locator(".tile b")).to_have_text(["s", "a1-1", "bare"])
    page.get_by_label("Tree").select_option("datacenter")
    expect(page.locator(".tile b")).to_have_text(["a", "bare"])


def test_light_and_dark(site, visit):
    page = visit(site)
    body, light, dark = page.locator("body"), "rgb(244, 245, 248)", "rgb(13, 16, 23)"
    expect(body).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(body).to_have_css("background-color", light)


def test_ten_thousand_nodes_take_few_elements(site, visit):
    site.apply(*busy_cluster(20, 25, 20))
    page = visit(site)
    expect(page.locator("#crumbs")).to_contain_text("20 blocks, 10,000 nodes")
    assert page.locator("*").count() < 1000
    tile(page, "t").click()
    tile(page, "t25").click()
    expect(page.locator(".node")).to_have_count(20)


def test_signing_in_and_out(locked_site, visit):
    locked_site.apply(*hardware())
    page = visit(locked_site)
    page.get_by_label("Token").fill("wrong ☃")
    page.keyboard.press("Enter")
    expect(page.get_by_text("does not accept")).to_be_visible()
    page.get_by_label("Token").press_sequentially(READ_TOKEN)
    page.keyboard.press("Enter")
    expect(tile(page, "a")).to_be_visible()
    page.reload()
    expect(tile(page, "a")).to_be_visible()
    assert READ_TOKEN not in page.url
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    expect(page.locator(".tile")).to_have_count(0)


def test_the_api_docs_work_with_no_internet(site, visit):
    site.apply(*hardware())
    page = visit(site, "/docs")
    page.get_by_text("/v1/topology").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("datacenter")
