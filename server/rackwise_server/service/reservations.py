"""Not built yet."""

from rackwise.v1 import scheduler_pb2 as pb

from .reader import Reader


def plan_reservation(
    reader: Reader, request: pb.PlanReservationRequest
) -> pb.PlanReservationResponse:
    raise NotImplementedError


def list_reservations(
    reader: Reader, request: pb.ListReservationsRequest
) -> pb.ListReservationsResponse:
    raise NotImplementedError
