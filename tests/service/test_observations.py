"""Other schedulers' preemptions, as the service keeps and lists them."""

import httpx
import pytest

from rackwise import InvalidRequest, ObservedPreemption
from rackwise_server.service.observations import Observations
from rackwise_server.wire import limits, records
from rackwise_server.wire.records_pb2 import Decisions
from tests.servers import Server


def seen(second, actual, planned=None, **fields):
    given = {
        "time": {"seconds": second},
        "scheduler": "kueue",
        "preemptor": f"ml/job-{second}",
        "actual": {"gpus": actual, "victims": [f"ml/Victim-{n}" for n in range(12)]},
    }
    judged = {"reason": "it is a puzzle"} if planned is None else {"planned": {"gpus": planned}}
    return ObservedPreemption(**given | judged | fields)


def test_they_are_counted_once_survive_a_kill_and_are_listed_by_rest(tmp_path):
    with Server(tmp_path, store=f"sqlite:{tmp_path / 'db'}") as server, server.client() as client:
        for each in (seen(1, 16, 8), seen(2, 4, 4), seen(3, 1, 2), seen(4, 64), seen(1, 16, 8)):
            client.record_preemption(each)
        for field, bad in {
            "preemption.time": seen(5, 1, time=None),
            "preemption.reason": seen(5, 1, 1, reason="both"),
            "preemption.actual.gpus": seen(5, -1),
        }.items():
            with pytest.raises(InvalidRequest) as refusal:
                client.record_preemption(bad)
            assert refusal.value.field == field
        server.kill()
        server.start()
        listed = client.preemptions().preemptions
        assert [each.time.seconds for each in listed] == [4, 3, 2, 1]
        assert (len(listed[0].actual.victims), listed[0].actual.victim_count) == (10, 12)

        def get(**query):
            return httpx.get(f"{server.url}/v1/preemptions", params=query, trust_env=False).json()

        page = get(judged="true", search="VICTIM", page_size=2)
        assert ([p["planned"]["gpus"] for p in page["preemptions"]], page["total"]) == ([2, 4], 3)
        assert [p["planned"] for p in get(judged="false")["preemptions"]] == [None]
        assert page["totals"] == {
            "since": "1970-01-01T00:00:01Z",
            **{"count": 4, "fewer": 1, "same": 1, "more": 1},
            **{"actual_gpus": 21, "planned_gpus": 14},
        }


def test_the_store_keeps_the_latest_and_the_totals_of_all(monkeypatch):
    monkeypatch.setattr(limits, "OBSERVED_PREEMPTIONS", 3)
    kept, store = Observations(), {}
    for second in range(1, 9):
        record = kept.record_of(seen(second, 2, 1))
        kept = kept.plus([record])
        store.update([records.observation_record(record)])
    assert Observations().plus(records.read_records(store.items()).observations) == kept
    assert [each.time.seconds for each in kept.newest_first()] == [8, 7, 6]
    assert (len(store), kept.totals.count, kept.totals.actual_gpus) == (3, 8, 16)
    # How the first release reads them.
    assert all(key.startswith("decisions/") for key in store)
    assert not any(Decisions.FromString(record).decisions for record in store.values())
