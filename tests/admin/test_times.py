"""Forecasts, reservations and usage through REST, and reservations in a what-if."""

from datetime import UTC, datetime, timedelta

import pytest

from rackwise import Reservation
from rackwise.v1 import scheduler_pb2 as pb
from rackwise_server.admin.page_usage import chart
from tests.admin.clusters import GPU, gang, hardware, queue, running
from tests.admin.support import manifests, refusal
from tests.cli.support import Rackwise
from tests.servers import eventually

HOUR = timedelta(hours=1)
NOW = datetime.now(UTC).replace(microsecond=0)
DOWN = Reservation(name="down", start_time=NOW + 5 * HOUR, end_time=NOW + 8 * HOUR, nodes=["a1-1"])


def hours(time):
    """From now, to the nearest, since a start allows for the grace of what ends before it."""
    return time and round((datetime.fromisoformat(time) - NOW) / HOUR)


def test_forecasts_of_jobs_that_wait_and_of_one_that_is_not_submitted(site):
    site.apply(*hardware(1, 1, 1), running("job", "a1-1", end_time=NOW + 2 * HOUR))
    before = site.apply(gang("vast", 9), gang("next", 1, time_limit=HOUR))
    reply = site.get("/v1/forecasts")
    found = [(f["workload"], hours(f["start_by"]), f["waits_for"]) for f in reply["forecasts"]]
    assert found == [("default/next", 2, ["default/job"]), ("default/vast", None, [])]
    [vast] = site.get("/v1/forecasts", workload="vast")["forecasts"]
    assert vast["reason"]["code"] == "NEVER_FITS"

    for others, start in (([], 3), ([DOWN], 8)):
        text = manifests(gang("mine", 1, mode=None, time_limit=4 * HOUR), *others)
        [mine] = site.post("/v1/forecast", content=text)["forecasts"]
        assert (mine["workload"], hours(mine["start_by"])) == ("default/mine", start)
    assert site.grpc.status().header.revision == before.revision


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (manifests(DOWN), "no workload"),
        (manifests(gang("bad", -1)), "Workload default/bad: pod_sets"),
    ],
)
def test_a_forecast_of_manifests_that_will_not_do(site, text, words):
    response = site.http.post("/v1/forecast", content=text)
    assert refusal(response) == (400, "INVALID", "manifests")
    assert words in response.json()["error"]["message"]


def test_a_reservation_is_tried_with_what_if_and_then_listed(site, tmp_path):
    site.apply(
        *hardware(1, 1, 1),
        running("long", "a1-1", gpus=1),
        running("short", "a1-1", gpus=1, end_time=NOW + HOUR),
    )
    [tried] = site.rest.what_if(DOWN)["reservations"]
    assert tried["in_the_way"] == [{"workload": "default/long", "end_time": None, "node_count": 1}]
    assert site.rpc.what_if(DOWN)["reservations"][0]["in_the_way"] == tried["in_the_way"]
    served = Rackwise("--server", site.address)
    (file := tmp_path / "reservation.yaml").write_text(manifests(DOWN))
    (dump := tmp_path / "dump.json").write_text(served("dump").stdout)
    for result in (
        served("what-if", "--change", file),
        served("what-if", "-f", file),
        Rackwise()("what-if", "-f", dump, "-f", file),
    ):
        assert "default/long" in result.stdout
        assert "default/short" not in result.stdout

    assert site.get("/v1/reservations")["total"] == 0
    site.apply(DOWN)
    assert site.get("/v1/reservations")["reservations"] == [tried]
    assert (hours(tried["start_time"]), hours(tried["end_time"])) == (5, 8)


def test_usage_by_queue_and_namespace(site):
    began = datetime.now(UTC)
    site.apply(*hardware(1, 1, 1), queue("accounted", 8), running("job", "a1-1", queue="accounted"))

    def used():
        reply = site.get("/v1/usage", since=began.isoformat(), step_hours=1, resource=GPU)
        rows = [row for row in reply["usage"] if row["queue"] == "accounted"]
        assert {row["namespace"] for row in rows} <= {"default"}
        return sum(row["used_hours"] for row in rows)

    assert 0 < eventually(used) <= 8 * (datetime.now(UTC) - began) / HOUR


def test_the_chart_has_mean_use_even_in_a_column_that_is_not_over():
    reply = pb.GetUsageResponse(since={"seconds": 0})
    for hour, namespace, used in ((0, "a", 12), (0, "b", 12), (6, "a", 4)):
        reply.usage.add(
            start_time={"seconds": 3600 * hour},
            queue="q",
            namespace=namespace,
            used_hours=used,
            lost_hours=1,
        )
    found = chart(reply, GPU, step=3 * 3600, now=6.5 * 3600)
    assert [(each.queue, each.means) for each in found.series] == [("q", [8, 0, 8])]
    assert [(each.used_hours, each.lost_hours) for each in found.queues] == [(28, 3)]
