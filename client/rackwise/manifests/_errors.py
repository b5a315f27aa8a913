"""The one error that reading raises."""

import reprlib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches


class ManifestError(ValueError):
    """Input that cannot be read.

    `file`, `object` ("Kind namespace/name") and `field` say where; each is "" if it does not apply.
    """

    def __init__(self, problem: str, *, file: str = "", object: str = "", field: str = "") -> None:
        super().__init__(problem)
        self.file = file
        self.object = object
        self.field = field

    def __str__(self) -> str:
        text = ": ".join(filter(None, (self.file, self.object, self.field, self.args[0])))
        # The input may hold half a surrogate pair, which no terminal or log can take.
        return text.encode(errors="backslashreplace").decode()


def show(value: object) -> str:
    """A value as an error quotes it: briefly, and never what a collection holds."""
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...")
    return "nothing" if value is None else reprlib.repr(value)


def suggest(given: object, known: Iterable[str]) -> str:
    """The mend for a word that is not among the known ones."""
    words = list(known)
    close = get_close_matches(given[:60], words, 1) if isinstance(given, str) else []
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(words)}"
