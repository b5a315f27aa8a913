"""No plan is illegal, and no fit is missed for a gang of one shape."""

from collections import Counter

import pytest

from rackwise_server.lifecycle.commit import commit
from rackwise_server.lifecycle.reconcile import reconcile
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import Outcome, Proposal
from rackwise_server.model.objects import Kind
from rackwise_server.model.reasons import TRANSIENT, Code
from tests.constraints.cases import GANG, make_case, objects_of, placed_by
from tests.constraints.checker import can_be_bound, fits
from tests.placement.support import built, plan, seeds


def name_of(pod):
    return f"{pod['namespace']}/{pod['name']}"


def check_is_legal(case, assignments, gone=()):
    pods, bound = placed_by(case, assignments), [p for p in case.bound if name_of(p) not in gone]
    assert len(pods) == len(case.waiting())
    assert can_be_bound(case.nodes, bound, pods)
    if case.within:
        assert len({case.nodes[pod["node"]]["labels"][case.within] for pod in pods}) == 1


def check_placement(seed):
    case = make_case(seed)
    answer = plan(built(*objects_of(case)), GANG)
    assert "\0" not in answer.reason.message
    if answer.outcome is Outcome.PLACED:
        check_is_legal(case, answer.assignments)
    elif len(case.sets) == 1 and answer.reason.code is not Code.UNSUPPORTED_CONSTRAINT:
        assert not fits(case.nodes, case.bound, case.waiting(), case.within), answer.reason
    return answer.reason.code


def check_preemption(seed):
    case = make_case(seed)
    snapshot = built(*objects_of(case))
    answer = plan(snapshot, GANG, victims=True)
    if answer.outcome is Outcome.PREEMPT:
        gone = [victim.workload for victim in answer.victims]
        check_is_legal(case, answer.assignments, gone)
        commit(txn := Transaction(snapshot, 10.0), Proposal(answer))
        for name in gone:
            assert txn.snapshot.gangs[GANG].standing.hold
            txn.apply([Delete(Kind.POD, name)])
            reconcile(txn)
        check_is_legal(case, txn.snapshot.gangs[GANG].standing.admission.assignments, gone)
    elif answer.reason.code in (*TRANSIENT, Code.NEVER_FITS) and len(case.sets) == 1:
        # Where evicting more can only help, it must find victims if all of them would do.
        pods, bare = case.waiting(), [pod for pod in case.bound if pod["bare"]]
        if all(rule["kind"] in ("anti", "exclusive") for rule in pods[0]["rules"]):
            assert not fits(case.nodes, bare, pods, case.within), answer.reason
    return answer.reason.code


@pytest.mark.parametrize(
    ("check", "count", "expected"),
    [(check_placement, 2000, Code.FITS), (check_preemption, 600, Code.NEEDS_VICTIMS)],
)
def test_small_clusters(check, count, expected):
    codes = Counter()
    for seed in seeds(count):
        try:
            codes[check(seed)] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert codes[expected] > codes.total() / 10
    assert codes[Code.UNSUPPORTED_CONSTRAINT] < codes.total() / 10


def test_the_checker_refuses_plans_that_ignore_the_rules():
    def is_legal(seed):
        case, plain = make_case(seed), make_case(seed)
        for pod in (*plain.bound, *plain.waiting()):
            pod.update(rules=[], ports=[])
        pods = placed_by(case, plan(built(*objects_of(plain)), GANG).assignments)
        return can_be_bound(case.nodes, case.bound, pods)

    assert sum(not is_legal(seed) for seed in range(100)) > 20
