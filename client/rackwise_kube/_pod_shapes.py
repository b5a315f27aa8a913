"""What some pods ask of a node, as text that an annotation can keep while they do not exist."""

import json
from collections.abc import Iterable

from google.protobuf import json_format

from rackwise import Pod
from rackwise_kube._members import Member


def write_shapes(members: Iterable[Member]) -> str:
    """One pod stands for each pod set."""
    pods = {member.pod.pod_set: member.pod for member in members}
    shapes = {
        pod_set: json_format.MessageToDict(Pod(requests=pod.requests, template=pod.template))
        for pod_set, pod in pods.items()
    }
    return json.dumps(shapes, separators=(",", ":"), sort_keys=True)


def read_shape(text: str, pod_set: str) -> Pod | None:
    """None if the text has nothing readable for the pod set."""
    try:
        return json_format.ParseDict(json.loads(text)[pod_set], Pod(), ignore_unknown_fields=True)
    except (ValueError, LookupError, TypeError, RecursionError, json_format.ParseError):
        return None
