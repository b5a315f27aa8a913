"""Bytes to text, and text to JSON or YAML documents, within bounds."""

import codecs
import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import yaml

from rackwise.manifests import _limits
from rackwise.manifests._errors import ManifestError, show

# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SPACE = re.compile(r"[ \t\r\n]*")
_JSON_START = re.compile(r'\s*(?:\[\s*)*(?:\{\s*["}]|\])')
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_SLIPS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break space with a plain one",
    "```": "remove the Markdown fence",
    "{{": "if this is a template, render it first",
}
# Helm's helpers often write a label twice, and Kubernetes' own parser lets the last one win.
_MAY_REPEAT = ("labels", "annotations", "matchLabels", "selector")
_Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NO_KEY: Any = object()
_MERGE: Any = object()


def check_size(size: int) -> None:
    if size > _limits.FILE_BYTES:
        raise ManifestError(
            f"is over the limit of {_limits.FILE_BYTES:,} bytes; split it into several files"
        )


def decode(data: bytes | str) -> str:
    check_size(len(data))
    try:
        text = data if isinstance(data, str) else data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ManifestError(
            f"is not {error.encoding.upper()} text; save it as UTF-8", field=f"line {line}"
        ) from None
    # Files joined with `cat` keep a byte order mark each.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:2]:
        return "utf-16-le" if data[0] else "utf-16-be"
    return "utf-8"


def documents(text: str, repeats: list[str] | None = None) -> list[Any]:
    """The documents of a JSON or YAML stream. Fractions, and all YAML scalars, stay text.

    A repeated label or annotation is described in `repeats`. Any other repeated key is an error.
    """
    repeats = [] if repeats is None else repeats
    if not _JSON_START.match(text):
        return _yaml_documents(text, repeats)
    try:
        return _json_documents(text)
    except json.JSONDecodeError as error:
        fault = ManifestError(
            f"is not valid JSON: {error.msg.removesuffix(' at')}",
            field=f"line {error.lineno}, column {error.colno}",
        )
    except _RepeatedKeyError as error:
        fault = error
    # Comments, trailing commas and `---` make it YAML, whose parser can also place a repeated key.
    try:
        return _yaml_documents(text, repeats)
    except _RepeatedKeyError:
        raise
    except ManifestError:
        raise fault from None


def _too_deep(where: str = "") -> ManifestError:
    return ManifestError(
        f"is nested deeper than the limit of {_limits.NESTING} levels; flatten it", field=where
    )


class _RepeatedKeyError(ManifestError):
    pass


def _twice(key: object, where: str = "") -> ManifestError:
    return _RepeatedKeyError(
        f"the key {show(key)} appears twice in one mapping; remove one, or put --- between objects",
        field=where,
    )


def _json_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _twice(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return mapping


def _json_documents(text: str) -> list[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_json_mapping, parse_float=str, parse_constant=str)
    found = []
    at = _skip_space(text, 0)
    try:
        while at < len(text):
            document, at = decoder.raw_decode(text, at)
            found.append(document)
            at = _skip_space(text, at)
    except RecursionError:
        raise _too_deep() from None
    except (json.JSONDecodeError, ManifestError):
        raise
    except ValueError:
        raise ManifestError("holds a number with thousands of digits; shorten it") from None
    _check_json_depth(text)
    return found


def _skip_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _check_json_depth(text: str) -> None:
    """Peel the innermost brackets off valid JSON, which is far quicker than walking its values."""
    unescaped = re.sub(rb"\\.", b"", text.encode(errors="replace"))
    structure = unescaped.translate(_BRACKETS, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = re.sub(rb'"[^"]*"', b"", structure)
    for _ in range(_limits.NESTING):
        brackets = brackets.replace(b"[]", b"")
    if brackets:
        raise _too_deep()


@dataclass(slots=True)
class _Anchor:
    value: Any
    characters: int
    """Its length with the aliases in it written out."""


def _yaml_documents(text: str, repeats: list[str]) -> list[Any]:
    try:
        parser = _Parser(text)
        return _compose(parser, _limits.ALIAS_CHARACTERS + _limits.ALIAS_RATIO * len(text), repeats)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        problem = " ".join(filter(None, (error.problem, error.context)))
        # libyaml scans ahead, and may meet its own, higher limit before we meet ours.
        if "nesting depth" in problem:
            raise _too_deep() from None
        if mark:
            problem += _mend(text.split("\n", mark.line + 1)[: mark.line + 1][-2:])
        raise ManifestError(
            f"is not valid YAML: {problem}",
            field=f"line {mark.line + 1}, column {mark.column + 1}" if mark else "",
        ) from None
    except (yaml.YAMLError, UnicodeError):
        raise ManifestError(
            "holds characters that YAML does not allow; check that it is a text file"
        ) from None


def _mend(lines: list[str]) -> str:
    """Names what the eye misses in the lines that lead up to a syntax error."""
    nearby = "".join(lines)
    return next((f"; {mend}" for slip, mend in _SLIPS.items() if slip in nearby), "")


def _place(event: Any) -> str:
    return f"line {event.start_mark.line + 1}, column {event.start_mark.column + 1}"


def _compose(parser: Any, alias_budget: int, repeats: list[str]) -> list[Any]:
    """Build values straight from the parser's events.

    PyYAML's own composer is several times slower, recurses, lets a repeated key win silently and
    turns `no`, `010` and `1:30` into False, 8 and 90.
    """
    found: list[Any] = []
    anchors: dict[str, _Anchor] = {}
    outer: list[tuple[Any, Any, Any, int]] = []
    holder: Any = found
    key = _NO_KEY
    aliased = 0
    value: Any
    for event in iter(parser.get_event, None):
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = event.value
            if event.implicit[0] and (key is not _NO_KEY or type(holder) is list):
                value = None if value in _NULLS else value
            elif value == "<<" and event.implicit[0]:
                value = _MERGE
            if event.anchor:
                anchors[event.anchor] = _Anchor(value, len(event.value))
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(outer) == _limits.NESTING:
                raise _too_deep(_place(event))
            outer.append((holder, key, event, aliased))
            holder, key = {} if kind is yaml.MappingStartEvent else [], _NO_KEY
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            value = holder
            holder, key, start, aliased_before = outer.pop()
            if kind is yaml.MappingEndEvent and _MERGE in value:
                value = _merged(value, start)
            if start.anchor:
                written = event.end_mark.index - start.start_mark.index
                anchors[start.anchor] = _Anchor(value, written + aliased - aliased_before)
        elif kind is yaml.AliasEvent:
            anchor = anchors.get(event.anchor)
            if anchor is None:
                raise ManifestError(
                    f"the alias *{event.anchor} has no anchor; define &{event.anchor} above it",
                    field=_place(event),
                )
            aliased += anchor.characters
            if aliased > alias_budget:
                raise ManifestError(
                    f"its aliases expand past the limit of {alias_budget:,} characters; "
                    "use fewer aliases within aliases",
                    field=_place(event),
                )
            value = "<<" if anchor.value is _MERGE else anchor.value
        else:
            continue

        if key is not _NO_KEY:
            holder[key] = value
            key = _NO_KEY
        elif type(holder) is list:
            holder.append(value)
        elif type(value) is not str and value is not _MERGE:
            raise ManifestError(
                f"expected a key, found {show(value)}; if this is a template, render it first",
                field=_place(event),
            )
        else:
            if value in holder:
                if value is _MERGE or outer[-1][1] not in _MAY_REPEAT:
                    raise _twice("<<" if value is _MERGE else value, _place(event))
                repeats.append(f"{_place(event)}: {show(value)} appears twice in {outer[-1][1]}")
            key = value
    return found


def _merged(mapping: dict[Any, Any], start: Any) -> dict[Any, Any]:
    sources = mapping.pop(_MERGE)
    merged: dict[Any, Any] = {}
    for source in reversed(sources) if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise ManifestError(
                f"<< merges mappings, but was given {show(source)}", field=_place(start)
            )
        merged.update(source)
    return merged | mapping
