"""`forecast`, `reserve`, `get reservations` and `get decisions`."""

from datetime import UTC, datetime, timedelta

import pytest

from rackwise_server.cli import get
from rackwise_server.cli._times import read_moment
from tests.cli.support import gang, listed, native, node

RACK = {"required": {"label": "rack"}}
NODES = [
    native("Topology", "net", levels=["rack"]),
    *(node(f"{rack}{i}", rack=rack) for rack in "ab" for i in (1, 2)),
]


def on(name, host, **spec):
    seats = {"seats": [{"node": host, "count": 1}]}
    return gang(name, running=seats, **spec)


BUSY = listed(*NODES, on("soon", "a1", timeLimit="1h"), on("never", "b1"))


@pytest.fixture
def busy(served):
    served("apply", "-f", "-", input=BUSY)
    return served


def test_a_waiting_gangs_start_is_in_forecast_get_and_explain(busy):
    busy("submit", "-f", "-", input=listed(gang("big", 2, topology=RACK), gang("all", 4)))
    busy.until("default/big", "holding")
    found = {each["workload"]: each for each in busy.json("forecast")["forecasts"]}
    assert (found["default/big"]["booked"], found["default/big"]["waitsFor"]) == (
        True,
        ["default/soon"],
    )
    assert found["default/all"]["reason"]["code"] == "END_UNKNOWN"
    [row] = [line for line in busy("get", "workloads").stdout.splitlines() if "default/big" in line]
    assert "BOOKED" in row
    assert row.endswith("in 1h")
    assert "forecast: starts by" in busy("explain", "big").stdout
    assert busy.json("explain", "big")["forecast"]["startBy"] == found["default/big"]["startBy"]
    assert "has started" in busy("forecast", "soon").stdout


def test_a_job_is_forecast_without_being_stored(busy):
    said = busy(
        "forecast", "--job", "-", input=listed(gang("big", 2, topology=RACK), gang("huge", 1, 9))
    )
    assert "waits for default/soon to end" in said.stdout
    assert "NEVER_FITS" in said.stdout
    assert "default/big" not in busy.workloads()


def test_files_get_a_booking_and_a_forecast_too(rackwise):
    files = listed(
        *NODES, on("soon", "a1", timeLimit="1h"), on("b", "b1"), gang("big", 2, topology=RACK)
    )
    assert "waits for default/soon" in rackwise("forecast", "-f", "-", input=files).stdout


def test_a_reservation_is_tried_made_listed_and_deleted(busy):
    words = "reserve", "cooling", "--domain", "b", "--start", "2h", "--for", "3h"
    assert "default/never, on 1 node with no known end" in busy(*words, "--dry-run").stdout
    assert busy.json("get", "reservations") == {"reservations": []}
    busy(*words)
    assert "--replace" in busy(*words, status=2).stderr
    assert "default/never" in busy("get", "reservations").stdout
    busy("submit", "-f", "-", input=listed(gang("one"), gang("two")))
    busy.until("default/one", "running")
    assert busy.workloads()["default/two"]["reason"]["code"] == "RESERVED"
    assert "there are cooling" in busy("delete", "reservation", "coolin", status=2).stderr
    busy("delete", "reservation", "cooling")
    busy.until("default/two", "running")
    assert busy.workloads()["default/two"]["nodes"] == {"b2": 1}


def test_any_rack_is_the_one_with_least_in_the_way_that_is_not_taken(busy):
    def reserve(name, **expected):
        return busy("reserve", name, "--any", "rack", "--start", "2h", "--for", "1h", **expected)

    assert "2 nodes in a" in reserve("first").stdout
    assert "2 nodes in b" in reserve("second").stdout
    assert "every such domain is reserved" in reserve("third", status=1).stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (("--node", "a9", "--start", "2h"), "no node a9"),
        (("--node", "a1", "--start", "2h", "--queue", "teem"), "no queue teem"),
        (("--node", "a1", "--start", "soonish"), "--start"),
        (("--node", "a1", "--start", "2h", "--for", "90"), "write 90m"),
        (("--node", "a1", "--start", "2h", "--end", "3h"), "use --for"),
        (("--node", "a1", "--start", "2001-01-01", "--for", "1h"), "has passed"),
        (("--start", "2h"), "one of --node"),
    ],
)
def test_a_slip_in_a_reservation_is_named(rackwise, words, complaint):
    assert (
        complaint
        in rackwise("reserve", "r", *words, "--dry-run", "-f", "-", input=BUSY, status=2).stderr
    )


def test_an_end_by_the_clock_counts_from_the_start(rackwise):
    words = "--node", "a1", "--start", "tomorrow 23:00", "--end", "01:00", "--dry-run", "-f", "-"
    made = rackwise.json("reserve", "r", *words, input=BUSY)["reservation"]
    start, end = (datetime.fromisoformat(made[key]) for key in ("startTime", "endTime"))
    assert end - start == timedelta(hours=2)


@pytest.mark.parametrize(
    ("typed", "ahead", "hours"),
    [
        ("2h", True, 2),
        ("7d", False, -168),
        ("09:00", True, 23),
        ("3am", False, -7),
        ("Fri", True, 38),
    ],
)
def test_times_as_people_type_them(typed, ahead, hours):
    wednesday = datetime(2026, 1, 14, 10).astimezone()
    assert read_moment(typed, wednesday, ahead=ahead) - wednesday == timedelta(hours=hours)
    assert read_moment("2026-03-01T09:00Z", wednesday, ahead=ahead) == datetime(
        2026, 3, 1, 9, tzinfo=UTC
    )


def test_why_it_was_evicted_is_one_command(served):
    served("submit", "-f", "-", input=listed(node("n"), gang("low")))
    served.until("default/low", "running")
    served("submit", "-f", "-", input=listed(gang("high", priority=9)))
    served.until("default/high", "holding")
    [_, row] = served("get", "decisions", "--kind", "evicting", "--since", "1h").stdout.splitlines()
    assert all(word in row for word in ("default/low", "PRIORITY", "default/high"))
    assert served.json("get", "decisions", "--until", "1h") == {"decisions": []}
    assert [
        d["kind"] for d in served.json("get", "decisions", "--workload", "high")["decisions"]
    ] == ["DECISION_KIND_HELD"]


@pytest.mark.parametrize(("since", "until", "hours"), [(-1, 1, 2), (-9, -1, 8), (-23, 0.5, 23.5)])
def test_the_end_of_a_period_by_the_clock_follows_its_start(since, until, hours):
    def clock(offset):
        return f"{datetime.now() + timedelta(hours=offset):%I:%M%p}"

    params = get.command.make_context(
        "get", ["usage", "--until", clock(until), "--since", clock(since)]
    ).params
    assert abs(params["until"] - params["since"] - timedelta(hours=hours)) <= timedelta(hours=1)


def test_a_slip_in_a_filter_of_decisions_is_named(busy):
    assert "no queue 'teem'" in busy("get", "decisions", "--queue", "teem").stderr
    assert "did you mean default/soon" in busy("get", "decisions", "--workload", "sooon").stderr


def test_a_workload_on_a_lost_node_is_marked_in_the_list(busy):
    busy("delete", "-f", "-", input=listed(node("a1")))
    assert "NODE_LOST" in busy("get", "workloads").stdout


def test_what_if_ends_a_booking_that_could_no_longer_start(busy):
    team = native("Queue", "team", quotas=[{"resource": "gpu", "share": 16}])
    busy("submit", "-f", "-", input=listed(team, gang("big", 2, topology=RACK, queue="team")))
    busy.until("default/big", "holding")
    team["spec"]["quotas"][0]["share"] = 8
    said = busy("what-if", "--change", "-", input=listed(team)).stdout
    assert ("can never have" in said, "room is booked" in said) == (True, False)
