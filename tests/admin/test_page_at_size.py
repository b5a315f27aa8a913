"""The web page, on 1,024 nodes with 100 queues and 300 waiting jobs."""

import re
import signal

import pytest
from playwright.sync_api import expect

from rackwise import Node, deletion
from tests.admin.browser import open_view
from tests.admin.clusters import JOB, gang, node
from tests.admin.support import manifests


def ask(page, *, drain="", pasted=""):
    page.get_by_role("tab", name="What if").click()
    page.get_by_label("Drain nodes or domains").fill(drain)
    page.locator("#manifests").fill(pasted)
    page.get_by_role("button", name="See what would happen").click()
    return page.locator("#answer")


def link_of(page):
    """Its address. The page is closed, so that it costs the server nothing more."""
    address = page.evaluate("location.hash")
    page.close()
    return f"/{address}"


@pytest.fixture
def page(large, visit):
    opened = visit(large)
    expect(opened.locator("#crumbs")).to_contain_text("1,024 nodes")
    return opened


def test_a_drain_has_a_summary_and_the_stranded_first_and_follows_the_cluster(large, page, visit):
    answer = ask(page, drain="a1")
    expect(answer.locator(".summary")).to_contain_text("64 displaced8 stranded")
    badges = answer.get_by_role("region", name="Displaced").locator(".badge")
    expect(badges).to_have_text(["stranded"] * 8 + ["moves"] * 12)
    expect(badges.first).to_be_in_viewport()

    shared = visit(large, link_of(page))
    expect(shared.locator(".summary")).to_contain_text("8 stranded")
    # The new answer is held back, so that the old one can be seen to be marked.
    held = []
    shared.route("**/v1/what-if", lambda route: held.append(route), times=1)
    shared.get_by_text("As of revision").scroll_into_view_if_needed()
    large.apply(node("spare", "z", "z1"))
    try:
        expect(shared.get_by_text("The cluster has changed since")).to_be_in_viewport()
        while not held:
            shared.wait_for_timeout(50)
        held.pop().continue_()
        expect(shared.locator(".summary")).to_contain_text("64 displaced0 stranded")
        expect(shared.locator("#outdated")).to_be_hidden()
    finally:
        large.apply(deletion(Node, "spare"))


def test_warnings_come_first_and_then_the_pasted_jobs(page):
    again = gang("Distill", 2, namespace="team-50", queue="team-50", priority=100)
    first = ask(page, pasted=f"{JOB}---\n{manifests(again)}").locator("li")
    words = [
        "paralelism",
        "priority class hihg",
        "default/mine",
        "replaces the workload of that name",
    ]
    for index, text in enumerate(words):
        expect(first.nth(index)).to_contain_text(text)
        expect(first.nth(index)).to_be_in_viewport()


def test_queues_over_their_share_come_first_with_who_lends(large, page, visit):
    page.get_by_role("button", name="2 queues over share").click()
    queues = page.locator(".queue")
    expect(queues.first).to_contain_text(re.compile("^team-97.*900 of 300 CPUs600 borrowed"))
    expect(queues.nth(1)).to_contain_text("62 borrowedLent by team-90 (74 idle)")
    expect(page.locator("#queues")).to_contain_text("1–25 of 111 queues")

    queues.nth(1).get_by_role("button", name="team-90").click()
    page.locator("#detail").get_by_role("button", name="3 workloads").click()
    page.get_by_label("Filter the queues").fill("TEAM-9")
    shared = visit(large, link_of(page))
    expect(shared.locator("#detail")).to_contain_text("16 of 90 GPUs")
    expect(shared.locator("#list b")).to_have_text([f"default/wait-{n}90" for n in "210"])
    expect(shared.locator(".queue")).to_have_count(10)


def test_one_search_finds_a_running_job_from_the_waiting_tab(large, page, visit):
    page.keyboard.press("/")
    page.keyboard.type("dISTILL")
    expect(page.locator("#matches li")).to_have_text(["team-50/Distillrunningworkload"])
    shared = visit(large, link_of(page))
    expect(shared.locator("#matches li")).to_have_count(1)
    shared.get_by_label("Search", exact=True).press("Enter")
    expect(shared.locator("#detail")).to_contain_text("Runs on10 nodes")


def test_the_waiting_list_has_the_real_order_on_every_page(page):
    first = page.locator("#list li .caption").first
    expect(first).to_contain_text("1default/wait-290")
    page.locator("#list").get_by_role("button", name="Next").click()
    page.reload()
    expect(first).to_contain_text("26default/wait-276")
    expect(page.locator("#list")).to_contain_text("26–50 of 300 workloads")


def test_the_rack_with_the_most_free_is_named_and_linked(page):
    expect(page.locator("#figures")).to_contain_text("Most free in one rack56GPUs in h › h8")
    page.get_by_role("button", name="h › h8").click()
    expect(page.locator("#crumbs h2")).to_have_text("h8")


def test_a_job_that_lost_a_node_is_damaged_and_a_problem(large, page):
    large.apply(deletion(Node, "a2-1"))
    try:
        page.get_by_role("button", name="1 damaged").click()
        expect(page.locator("#list li").first).to_contain_text("team-00/train-00damaged")
        problems = open_view(page, "Problems")
        expect(problems).to_contain_text("has one pod on a2-1, which is deleted")
        problems.get_by_role("button", name="team-00/train-00").click()
        expect(page.locator("#detail .badge.bad")).to_have_text("damaged")
        expect(page.locator("#detail .verdict")).to_contain_text("it is damaged")
        expect(page.locator("#detail")).to_contain_text("Losta2-1")
    finally:
        large.apply(node("a2-1", "a", "a2"))


def test_a_frozen_server_shows_however_far_down_one_is(large, page):
    open_view(page, "Queues").locator(".queue").last.scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 900
    large.process.send_signal(signal.SIGSTOP)
    try:
        # Far above the page's 4 s, and far below a request's own patience.
        expect(page.locator("#alarm")).to_contain_text("Not updating", timeout=20_000)
        expect(page.locator("#alarm")).to_be_in_viewport()
    finally:
        large.process.send_signal(signal.SIGCONT)
    expect(page.locator("#pulse")).to_contain_text("Live")
    expect(page.locator("#alarm")).to_be_hidden()


def test_use_by_queue_has_the_largest_users_and_every_queues_total(page):
    usage = open_view(page, "Usage")
    expect(usage.locator(".legend span")).to_have_text([re.compile("team-")] * 7 + ["Others"])
    expect(usage.locator("tbody td").first).to_have_text("team-93")
    expect(usage).to_contain_text("1–25 of 100 queues")
    expect(usage.locator(".columns div").last.locator("i")).to_have_count(8)
    usage.get_by_label("Used resource").select_option("cpu")
    usage.get_by_label("Period").select_option("Last 30 days")
    page.reload()
    expect(usage.locator("tbody td").first).to_have_text("team-97")
    expect(usage.locator(".columns div")).to_have_count(30)
