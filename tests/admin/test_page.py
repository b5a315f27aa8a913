"""The web page, in headless Chromium, on small clusters."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from playwright.sync_api import expect
from pytest import approx

from rackwise import HyperNode, LocalQueue, Mode, Node, ObservedPreemption, Pod, Reservation, Taint
from tests.admin.browser import lit, open_view, tile
from tests.admin.clusters import GPU, TOPOLOGY, busy_cluster, gang, hardware, node, queue, running
from tests.admin.support import READ_TOKEN, manifests

HOUR = timedelta(hours=1)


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
    page.get_by_label("Resource", exact=True).select_option("cpu")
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
    expect(page.locator("#list li", has_text="wide")).to_contain_text("never fits")
    expect(page.locator("#list li", has_text="urgent")).to_contain_text("waits for default/low")
    expect(page.locator("#list li", has_text="urgent")).to_contain_text("once its room is free")
    page.locator("#list li", has_text="urgent").click()
    expect(page.locator("#detail")).to_contain_text("2 nodes in b › b1")
    assert lit(page, "victims") == lit(page, "planned") == [False, True]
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
    expect(page.locator("#answer")).to_contain_text("no node or domain named z9")

    page.get_by_label("Drain nodes or domains").fill("a1")
    page.locator("#manifests").fill(manifests(gang("small", 1), gang("vast", 9)))
    ask.click()
    expect(page.locator("#answer li b")).to_have_text(
        ["default/small", "default/vast", "default/job"]
    )
    expect(page.locator("#answer .badge")).to_have_text(["placed", "never fits", "moves"])
    assert lit(page, "victims") == [True, False]
    assert lit(page, "drained") == [True, False]
    assert lit(page, "planned") == [False, True]

    page.locator("#answer li", has_text="default/job").click()
    expect(page.locator("#moves path")).to_have_count(2)

    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#answer")).to_be_empty()
    page.get_by_role("button", name="Example").click()
    ask.click()
    expect(page.get_by_role("region", name="Your workloads")).to_contain_text("trialplaced")
    page.locator("#manifests").fill("a: [b")
    ask.click()
    expect(page.locator("#answer")).to_contain_text("not valid YAML")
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
        Reservation(name=name, start_time=datetime.now(UTC) + 99 * HOUR, nodes=[name]),
    )
    page = visit(site)
    for level in ("1 rack", "1 node"):
        tile(page, name).click()
        expect(page.locator("#crumbs > span").last).to_have_text(re.compile(f"^{level}"))
    tile(page, name).click()
    page.get_by_label("Search", exact=True).fill(name)
    for part in ("#crumbs", "#list", "#detail", "#matches"):
        expect(page.locator(part)).to_contain_text(name)
    for view in ("Queues", "Problems", "Timeline"):
        expect(open_view(page, view)).to_contain_text(name)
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


def test_a_node_shows_its_bare_pods(site, visit):
    site.apply(*hardware(), Pod(name="notebook", node="a1-1", requests={GPU: 3}))
    page = visit(site, "/#q=NOTE")
    page.locator("#matches li").click()
    expect(page.locator("#detail")).to_contain_text("Bare podsdefault/notebook 3 GPUs")


def test_every_victim_is_lit_up(site, visit):
    topology, *fleet = hardware(1, 1, 30)
    victims = [running(f"low-{each.name}", each.name) for each in fleet]
    site.apply(topology, *fleet, *victims, gang("urgent", 30, priority=9))
    page = visit(site, "/#workload=default/urgent&path=a&path=a1")
    expect(page.locator(".node.victims")).to_have_count(30)
    page.get_by_role("button", name="and 25 more").click()
    expect(page.locator("#detail").get_by_role("button", name="default/low-")).to_have_count(30)


def test_the_timeline_and_the_forecasts(site, visit):
    now = datetime.now(UTC)
    site.apply(
        *hardware(1, 2, 2),
        running("short", "a1-1", "a1-2", end_time=now + HOUR),
        running("endless", "a2-1", "a2-2"),
        Reservation(
            name="firmware", start_time=now + 2 * HOUR, end_time=now + 3 * HOUR, nodes=["a2-1"]
        ),
        gang("next", 2, priority=0, time_limit=2 * HOUR),
        gang("then", 2, time_limit=HOUR, mode=Mode.MODE_CALLER),
        gang("vast", 9),
    )
    page = visit(site)
    expect(page.locator("#list .when")).to_have_text(
        [
            re.compile(r"^Starts by .*, in (1 h|59 min)"),
            re.compile("^Expected to start in (3|2) h"),
            "Start unknown",
        ]
    )
    timeline = open_view(page, "Timeline")
    expect(timeline.locator(".lane .link")).to_have_text(
        ["firmware", "default/next", "default/then"]
    )
    expect(timeline).to_contain_text("Waiting with no known start: 1.")
    reserved, booked, later = (
        timeline.locator(f".span.{kind}").bounding_box() for kind in ("reserved", "held", "used")
    )
    hour = reserved["width"]
    assert booked["width"] / hour == approx(2, abs=0.1)
    assert [(each["x"] - booked["x"]) / hour for each in (reserved, later)] == approx(
        [1, 2], abs=0.1
    )

    timeline.get_by_role("button", name="firmware").click()
    expect(page.locator("#detail")).to_contain_text("In the waydefault/endless")
    page.locator("#detail").get_by_role("button", name="a › a2").click()
    expect(page.locator(".node.reserved.victims b")).to_have_text(["a2-1"])


def test_a_pasted_job_that_must_wait_gets_a_forecast_and_a_reservation_its_status(site, visit):
    now = datetime.now(UTC)
    site.apply(*hardware(1, 1, 1), running("job", "a1-1", end_time=now + 5 * HOUR))
    down = Reservation(name="down", start_time=now + HOUR, end_time=now + 8 * HOUR, nodes=["a1-1"])
    question = {"tab": "what-if", "ask": 1, "manifests": manifests(gang("mine", 1), down)}
    page = visit(site, f"/#{urlencode(question)}")
    expect(page.locator("#answer .when")).to_have_text(re.compile("in (8 h|7 h 59 min)$"))
    expect(page.get_by_role("region", name="Your reservations")).to_contain_text(
        "In the waydefault/job"
    )


def test_the_moves_of_a_defrag_are_arrows_on_the_map(site, visit):
    site.apply(
        *hardware(2, 1, 2), running("left", "a1-1"), running("right", "b1-1", protected=True)
    )
    site.apply(gang("wide", 2, within="rack"))
    page = visit(site, "/#workload=default/wide")
    page.get_by_role("button", name="What could move to make room?").click()
    expect(page.locator("#plan li")).to_have_text(["default/leftmovesFrom a1-1 · To b1-2"])
    assert (lit(page, "victims"), lit(page, "planned")) == ([True, False], [False, True])
    arrow = page.locator("#moves path").bounding_box()
    start, end = (tile(page, name).bounding_box() for name in "ab")
    assert (
        start["x"] < arrow["x"] < end["x"] < arrow["x"] + arrow["width"] < end["x"] + end["width"]
    )

    page.get_by_label("Goal").select_option("Empty any one")
    page.get_by_label("Target").clear()
    page.get_by_role("button", name="Plan moves").click()
    expect(page.locator("#plan")).to_contain_text("a/a1 is empty once")


def test_decisions_by_time_queue_and_kind(site, visit):
    site.apply(*hardware(1, 1, 1), queue("dawn", 8), running("low", "a1-1", queue="dawn"))
    site.apply(gang("high", 1, queue="dawn", priority=9))
    page = visit(site, "/#tab=decisions")
    page.get_by_label("Queue", exact=True).fill("dawn")
    expect(page.locator("#list .badge")).to_have_text(["held", "evicting"])
    page.get_by_label("Kind").select_option("Evicting")
    expect(page.locator("#list b")).to_have_text(["default/low"])
    in_tokyo = datetime.now(UTC) + 9 * HOUR
    page.get_by_label("From").fill(typed := f"{in_tokyo - HOUR:%Y-%m-%dT%H:%M}")
    page.reload()
    expect(page.get_by_label("From")).to_have_value(typed)
    expect(page.locator("#list b")).to_have_text(["default/low"])
    page.get_by_label("To", exact=True).fill(f"{in_tokyo - HOUR / 2:%Y-%m-%dT%H:%M}")
    expect(page.locator("#list")).to_have_text("0 decisions")


def test_the_other_schedulers_preemptions(site, visit):
    page = visit(site)
    expect(page.locator("#figures")).to_contain_text("Waiting")
    expect(page.get_by_role("button", name="Shadow")).to_be_hidden()
    for actual, planned in ((64, 16), (8, 12), (32, None)):
        judgement = {"planned": {"gpus": planned}} if planned else {"reason": "its pods had gone"}
        seen = ObservedPreemption(
            time=datetime.now(UTC), scheduler="kueue", actual={"gpus": actual}, **judgement
        )
        site.grpc.record_preemption(seen)
    shadow = open_view(page, "Shadow")
    expect(shadow).to_contain_text("evicted 72 GPUs. Rackwise would have evicted 28.")
    expect(shadow.locator(".badge")).to_have_text(["not judged", "4 more", "48 fewer"])
    shadow.get_by_label("Show").select_option("Not judged")
    expect(shadow.locator("li")).to_have_text([re.compile("its pods had gone")])


def test_an_address_that_makes_no_sense_still_shows_the_cluster(site, visit):
    site.apply(*hardware(), gang("vast", 9))
    page = visit(site, "/#view=constructor&tab=x&from=-5&since=soon&path=z&resource=y&q_from=%FF")
    expect(tile(page, "a")).to_be_visible()
    expect(page.locator("#list b")).to_have_text(["default/vast"])


def test_a_link_without_its_long_manifests_says_so_and_gives_no_answer(site, visit):
    site.apply(*hardware())
    page = visit(site, "/#tab=what-if")
    page.locator("#manifests").fill(f"{manifests(gang('mine', 1))}{' ' * 100_000}")
    page.get_by_role("button", name="See what would happen").click()
    expect(page.locator("#answer")).to_contain_text("default/mine")
    page.reload()
    expect(page.locator("#answer")).to_have_text(re.compile("^The manifests were too long"))


def test_a_time_in_another_year_has_its_year(site, visit):
    start = datetime(datetime.now(UTC).year + 4, 6, 1, tzinfo=UTC)
    site.apply(
        *hardware(), Reservation(name="r", nodes=["a1-1"], start_time=start, end_time=start + HOUR)
    )
    page = visit(site, "/#reservation=r")
    expect(page.locator("#detail")).to_contain_text(f"Jun 1, {start.year} 09:00")
