"""defrag, and the call and the route behind it."""

import httpx
import pytest

from rackwise import Client, InvalidRequest
from tests.cli.support import CLUSTER, WAITING, Rackwise, gang, listed, native, node, seats
from tests.servers import eventually

FILES = Rackwise("-f", CLUSTER, "-f", WAITING)


def test_for_a_workload():
    answer = FILES.json("defrag", "--for", "research/distill")
    moves = {move["workload"]: seats(move) for move in answer["moves"]}
    assert sorted(moves) == ["production/embeddings", "research/sweep-lr"]
    assert len(seats(answer)) == 7
    assert not any(nodes.keys() & seats(answer).keys() for nodes in moves.values())


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--for research/distill", 0, "it has not agreed to be moved"),
        ("--for research/distill --movable-only", 0, "no moves of movable work were found"),
        ("--empty rack-a2", 0, "block-a/rack-a2 is empty once one workload moved"),
        ("--empty rack-a2 --movable-only", 0, "production/embeddings is not movable"),
        ("--any rack", 0, "block-b/rack-b4 has no workload"),
        ("--any rak", 2, "use one of example.com/block, example.com/rack"),
        ("--any rack --empty rack-a2", 2, "Give one of"),
        ("--any rack --commit", 2, "needs a server"),
    ],
)
def test_text(flags, status, words):
    assert words in " ".join(FILES("defrag", *flags.split(), status=status).output.split())


def test_a_service_changes_only_when_told_to_commit(served, server):
    spread = native("Policy", "policy", strategy="STRATEGY_SPREAD")
    served("apply", "-f", "-", input=listed(spread, node("n1"), node("n2")))
    for each in (gang("stays", gpus=1), gang("goes", gpus=2, movable=True), gang("big")):
        served("submit", "-f", "-", input=listed(each))

    def moved(*flags):
        return [m["workload"] for m in served.json("defrag", "--for", "big", *flags)["moves"]]

    assert (moved(), moved("--movable-only")) == (["default/stays"], ["default/goes"])
    reply = httpx.get(f"{server.url}/v1/moves", params={"workload": "big"}).json()
    assert [len(victim["moves_to"]) for victim in reply["plan"]["victims"]] == [1]
    with Client(server.address) as client:
        with pytest.raises(InvalidRequest, match="PlanMoves"):
            client.commit(client.plan_moves("big").plan)
        assert not client.workload("goes").workload.standing.HasField("eviction")
        assert moved("--commit") == ["default/goes"]
        client.release("goes", client.workload("goes").workload.standing.eviction.id)
    eventually(lambda: {each["state"] for each in served.workloads().values()} == {"STATE_RUNNING"})
