import pytest

from rackwise import manifests

TYPED = """
apiVersion: rackwise/v1
kind: Reservation
metadata: {name: firmware}
spec: {nodes: [n1], leadTime: 90m, startTime: 2126-03-01 09:00:00, endTime: 2126-03-01T12:00:00.5Z}
---
apiVersion: rackwise/v1
kind: Policy
spec: {maxBookings: 0, endGrace: 0s, evictionPatience: 5m, usageHalfLife: 7d}
---
apiVersion: rackwise/v1
kind: Queue
metadata: {name: q}
spec: {defaultTimeLimit: 2h}
---
apiVersion: rackwise/v1
kind: Workload
metadata: {name: w, namespace: ml}
spec: {timeLimit: 2h, expectedDuration: 90m, endTime: 2126-03-02, podSets: [{count: 1}]}
"""


def by_kind(text):
    objects = ((each.WhichOneof("kind"), each) for each in manifests.parse(text).objects)
    return {kind: getattr(each, kind) for kind, each in objects}


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_a_dump_keeps_every_time(form, served, tmp_path):
    (path := tmp_path / "typed.yaml").write_text(TYPED)
    served("apply", "-f", path)
    dumped = by_kind(served("dump", "-o", form).stdout)
    for kind, typed in by_kind(TYPED).items():
        kept = dict(dumped[kind].ListFields())
        for field, value in typed.ListFields():
            assert field.name == "pod_sets" or kept[field] == value, field.name
