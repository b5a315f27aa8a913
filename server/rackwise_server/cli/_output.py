"""The standard streams. Whatever is printed passes through here, so data stays text."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import click
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from rich.cells import cell_len

from rackwise_server.cli._words import printable

Span = str | tuple[str, str]
"""Text, alone or with a rich style."""


@dataclass
class Outline:
    """A line, and the lines that branch from it."""

    spans: Sequence[Span]
    branches: list["Outline"] = field(default_factory=list)

    def add(self, *spans: Span) -> "Outline":
        self.branches.append(Outline(spans))
        return self.branches[-1]


def show(*outlines: Outline) -> None:
    # Imported late, since JSON needs none of it.
    from rich.console import Console
    from rich.text import Text
    from rich.tree import Tree

    def label(outline: Outline) -> Text:
        spans = ((span, "") if isinstance(span, str) else span for span in outline.spans)
        return Text.assemble(*((printable(text), style) for text, style in spans))

    # In a pipe nothing wraps, so that each line can be searched for.
    console = Console(width=None if sys.stdout.isatty() else 1_000_000)
    for outline in outlines:
        root = Tree(label(outline), guide_style="dim")
        unvisited = [(outline, root)]
        while unvisited:
            parent, tree = unvisited.pop()
            unvisited += [(branch, tree.add(label(branch))) for branch in parent.branches]
        console.print(root)


def say(line: str = "") -> None:
    click.echo(printable(line))


def note(line: str) -> None:
    click.echo(printable(line), err=True)


def show_table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Plain columns, never cut short. rich's Table takes seconds over 10,000 nodes."""
    lines = [[printable(cell) or "-" for cell in row] for row in (heads, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines)]
    head, *body = (
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths))
        for line in lines
    )
    click.echo("\n".join([click.style(head.rstrip(), bold=True), *map(str.rstrip, body)]))


def show_json(value: object, *, one_line: bool = False) -> None:
    """API messages inside `value` take protobuf's JSON form."""
    click.echo(json.dumps(value, indent=None if one_line else 2, default=message_json))


def message_json(message: Message) -> dict[str, Any]:
    return MessageToDict(message, always_print_fields_with_no_presence=True)
