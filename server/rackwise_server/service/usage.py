"""Not built yet."""

from rackwise.v1 import scheduler_pb2 as pb

from .reader import Reader


def get_usage(reader: Reader, request: pb.GetUsageRequest) -> pb.GetUsageResponse:
    raise NotImplementedError
