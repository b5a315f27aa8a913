"""REST, gRPC and the command, on 1,024 nodes with 100 queues and 300 waiting jobs."""

import pytest

from tests.admin.clusters import GPU, JOB, gang
from tests.admin.support import manifests, nodes_of
from tests.cli.support import Rackwise


@pytest.fixture(params=["rest", "grpc"])
def front(request, large):
    return large.rest if request.param == "rest" else large.rpc


@pytest.fixture
def what_if(large):
    return lambda *flags, **options: Rackwise("--server", large.address)(
        "what-if", *flags, **options
    )


def names(items, field="workload"):
    return [item[field].removeprefix("default/") for item in items]


def test_a_drain_has_the_stranded_first(front):
    displaced = front.what_if(domains=[["a", "a1"]])["displaced"]
    assert [bool(nodes_of(plan)) for plan in displaced] == [False] * 8 + [True] * 56


def test_the_text_of_a_drain_has_a_summary_and_the_stranded_first(what_if):
    summary, title, *lines = what_if("--drain-domain", "a1").stdout.splitlines()
    assert summary.startswith("64 displaced, 8 of them with nowhere to go; 0 would start; 300 left")
    assert title == "Displaced: 64"
    outcomes = [line.split()[2].rstrip(",") for line in lines if line.startswith("├── default/sm")]
    assert outcomes == ["pending"] * 8 + ["placed"] * 12


def test_a_pasted_job_is_answered_first(front, what_if):
    last_in_line = gang("mine", 9, within="rack", queue="team-00", priority=-999)
    answer = front.what_if(last_in_line)
    assert (names(answer["waiting"])[0], len(answer["waiting"])) == ("mine", 301)
    second = what_if("--change", "-", input=manifests(last_in_line)).stdout.splitlines()[1]
    assert second.startswith("└── default/mine would wait: ")


def test_slips_are_warned_of_above_the_answer(large, what_if):
    answer = large.post("/v1/what-if", json={"manifests": JOB})
    assert "parallelism" in answer["notes"][0]
    [problem] = answer["problems"]
    assert "priority class hihg, which does not exist" in problem["reason"]["message"]
    [problem] = large.rpc.what_if(gang("mine", 1, priority_class="hihg"))["problems"]
    assert problem["reason"]["code"] == "DANGLING"
    typo, missing, summary, *_ = what_if("--change", "-", input=JOB).output.splitlines()
    assert "paralelism" in typo
    assert missing.startswith("warning: default/mine names the priority class hihg")
    assert "1 would start" in summary


def test_a_job_with_a_running_ones_name_replaces_it(front, what_if):
    again = gang("Distill", 2, namespace="team-50", queue="team-50", priority=100)
    answer = front.what_if(again)
    assert answer["replaced"] == names(answer["started"])[:1] == ["team-50/Distill"]
    text = what_if("--change", "-", input=manifests(again)).stdout
    assert "team-50/Distill replaces the workload of that name, and would start with 2 pods" in text


def test_the_queues_furthest_over_their_share_come_first_with_who_lends(large):
    reply = large.get("/v1/queues", order="over_share", page_size=2)
    assert (names(reply["queues"], "name"), reply["total"]) == (["team-97", "team-93"], 111)
    cpu, gpus = reply["queues"][0]["quotas"][0], reply["queues"][1]["quotas"][1]
    assert (cpu["resource"], cpu["borrowed"]) == ("cpu", 600_000)
    assert (gpus["resource"], gpus["borrowed"]) == (GPU, 62)
    assert gpus["lenders"][0] == {"queue": "team-90", "idle": 74}
    assert gpus["lender_count"] == 9, "its division is within its share, so no other lends"


def test_the_waiting_come_in_their_turn_over_all_pages(large):
    found, token = [], ""
    for _ in range(3):
        page = large.get(
            "/v1/workloads", state="pending", order="turn", page_size=100, page_token=token
        )
        found, token = found + names(page["workloads"], "name"), page["next_page_token"]
    # Only team-90 would stay within its share. The rest go by priority.
    turns = sorted(range(300), key=lambda index: (index % 100 != 90, -index))
    assert (found, token, page["total"]) == ([f"wait-{index:03}" for index in turns], "", 300)
    division = large.get("/v1/workloads", state="pending", order="turn", queue="division-0")
    assert (names(division["workloads"], "name")[0], division["total"]) == ("wait-209", 30)


@pytest.mark.parametrize(
    ("text", "first", "total"),
    [
        ("distill", ("workload", "team-50/Distill"), 1),
        (" 50 DISTILL ", ("workload", "team-50/Distill"), 1),
        ("Team-07", ("queue", "team-07"), 2),
        ("h8", ("domain", "h8"), 17),
        ("h8-1", ("node", "h8-1"), 8),
    ],
)
def test_one_search_finds_everything_in_any_case(large, text, first, total):
    reply = large.get("/v1/search", text=text, page_size=1)
    assert [(match["kind"], match["name"]) for match in reply["matches"]] == [first]
    assert reply["total"] == total
