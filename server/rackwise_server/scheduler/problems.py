"""What is wrong with the objects taken together."""

from collections.abc import Iterator

from ..model.decisions import Problem
from ..model.objects import Kind
from ..model.reasons import Code, Reason
from ..model.values import PODS, show_amount
from ..quota.accounts import account_problems
from ..state.snapshot import Snapshot


def problems(snapshot: Snapshot) -> list[Problem]:
    found = [
        *snapshot.forest.problems(snapshot.fleet),
        *account_problems(snapshot.accounts),
        *_dangling(snapshot),
        *_above_hardware(snapshot),
    ]
    return sorted(found, key=lambda problem: (problem.kind, problem.name, problem.reason.message))


def _dangling(snapshot: Snapshot) -> Iterator[Problem]:
    objects = snapshot.objects
    references = [
        (Kind.FLAVOR, flavor.name, "Topology", flavor.topology)
        for flavor in objects[Kind.FLAVOR].values()
        if flavor.topology and flavor.topology not in snapshot.forest.trees
    ]
    references += [
        (Kind.LOCAL_QUEUE, local.name, "queue", local.queue)
        for local in objects[Kind.LOCAL_QUEUE].values()
        if local.queue not in snapshot.accounts
    ]
    references += [
        (Kind.QUEUE, queue.name, "flavor", flavor)
        for queue in objects[Kind.QUEUE].values()
        for flavor in {flavor for flavor, _ in queue.quotas}
        if flavor and not snapshot.flavor(flavor)
    ]
    for kind, name, what, target in references:
        message = f"{name} names the {what} {target}, which does not exist; add it, or name another"
        yield Problem(kind, name, Reason(Code.DANGLING, message))


def _above_hardware(snapshot: Snapshot) -> Iterator[Problem]:
    for account in snapshot.accounts.values():
        if account is not account.root:
            continue
        shares = dict(account.share)
        for pool in {pool for child in account.children for pool in child.share}:
            promised = sum(child.share.get(pool, 0) for child in account.children)
            shares[pool] = max(promised, shares.get(pool, 0))
        for (name, resource), share in shares.items():
            flavor, row = snapshot.flavor(name), snapshot.allocatable.rows.get(resource)
            if resource == PODS or (name and not flavor):
                continue
            nodes = snapshot.fleet.labelled(flavor.node_labels if flavor else {})
            hardware = 0 if row is None else sum(row[nodes].tolist())
            if share > hardware:
                whose = f"the nodes of flavor {name} have" if name else "the cluster has"
                message = (
                    f"the shares under {account.name} come to {show_amount(resource, share)}, but "
                    f"{whose} {show_amount(resource, hardware)}; lower them, or add nodes"
                )
                yield Problem(Kind.QUEUE, account.name, Reason(Code.QUOTA_ABOVE_HARDWARE, message))
