"""Not built yet."""

from rackwise.v1 import scheduler_pb2 as pb

from .reader import Reader


def forecast(reader: Reader, request: pb.ForecastRequest) -> pb.ForecastResponse:
    raise NotImplementedError
