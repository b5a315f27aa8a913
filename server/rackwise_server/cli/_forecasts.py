"""Forecasts, in words."""

from google.protobuf.timestamp_pb2 import Timestamp

from rackwise import Client, Forecast, ForecastResponse, RackwiseError
from rackwise_server.cli._cluster import Cluster
from rackwise_server.cli._output import note
from rackwise_server.cli._times import from_now, show_moment

_PATIENCE = 4.0


def forecast_if_offered(cluster: Cluster, *names: str) -> ForecastResponse:
    """For a command whose main answer must not fail with an older or a busy server."""
    try:
        if isinstance(cluster, Client):
            return cluster.forecast(*names, timeout=_PATIENCE)
        return cluster.forecast(*names)
    except RackwiseError as error:
        note(f"note: no forecast came; `rackwise forecast` waits longer. {error}")
        return ForecastResponse()


def start_in_short(found: Forecast, now: Timestamp) -> str:
    if not found.HasField("expected_start"):
        return "unknown"
    is_bound = found.HasField("start_by") and found.start_by == found.expected_start
    soon = from_now(found.expected_start, now)
    return soon if is_bound or soon == "now" else f"{soon}?"


def start_in_full(found: Forecast, now: Timestamp) -> str:
    def at(stamp: Timestamp) -> str:
        left = from_now(stamp, now)
        return left if left == "now" else f"{show_moment(stamp)} ({left})"

    if not found.HasField("expected_start"):
        return "its start is unknown"
    latest, expected = at(found.start_by), at(found.expected_start)
    if not found.HasField("start_by"):
        return f"expected to start {expected if expected == 'now' else 'at ' + expected}"
    if latest == "now":
        return "starts now"
    terms = "it is booked" if found.booked else "if nothing else arrives"
    guess = "" if latest == expected else f", and is expected {expected}"
    return f"starts by {latest}{guess}; {terms}"
