"""Cuts lists into pages."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import TypeVar

from google.protobuf.message import Message

from rackwise.v1.scheduler_pb2 import Page

from ..model.reasons import RefusedError
from ..wire import fields, limits

T = TypeVar("T")
M = TypeVar("M", bound=Message)

USUAL_PAGE = 500
_FULL_REPLY = limits.MESSAGE_BYTES // 8


def _size(page: Page) -> int:
    return fields.between("page.size", page.size, 0, limits.PAGE_SIZE) or USUAL_PAGE


def foreign_token() -> RefusedError:
    return fields.invalid("page.token", "it is not from an earlier page of this list; leave it out")


def fill_page(page: Page, entries: Iterable[tuple[str, M]]) -> tuple[list[M], str]:
    """Each entry comes with the token that would resume after it."""
    found: list[M] = []
    size, most, last = 0, _size(page), ""
    for token, message in entries:
        if len(found) == most or size > _FULL_REPLY:
            return found, last
        found.append(message)
        size, last = size + message.ByteSize(), token
    return found, ""


def page_by_name(
    page: Page, names: Sequence[str], status: Callable[[str], M | None]
) -> tuple[list[M], str]:
    """The token is the last name, so a page follows on even if the snapshot has changed."""
    rest = islice(names, bisect_right(names, page.token), None)
    return fill_page(page, ((name, m) for name in rest if (m := status(name)) is not None))


def first_of(page: Page) -> int:
    """Where a page begins, in a list whose tokens are offsets."""
    if page.token and not (page.token.isdecimal() and len(page.token) < 12):
        raise foreign_token()
    return int(page.token or 0)


def page_by_offset(page: Page, items: Sequence[T]) -> tuple[Sequence[T], str]:
    first = first_of(page)
    end = first + _size(page)
    return items[first:end], str(end) if end < len(items) else ""
