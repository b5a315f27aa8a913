"""Values as a person reads them."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

_BYTE_UNITS = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")


def printable(text: str) -> str:
    """Spells out whatever a terminal would act on: escapes, line breaks, changes of direction."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Iterable[str], limit: int = 6, total: int = 0) -> str:
    """The first few names, and how many are left of them or of `total`."""
    listed = list(names)
    shown = listed[:limit]
    left = max(total, len(listed)) - len(shown)
    return ", ".join(shown) + (f" and {left:,} more" if left else "")


def amount(resource: str, value: int) -> str:
    if resource == "cpu":
        return f"{Decimal(value).scaleb(-3).normalize():f}"
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        power = max(abs(value).bit_length() - 1, 0) // 10
        return f"{round(value / 1024**power, 1):g}{_BYTE_UNITS[power]}"
    return str(value)


def amounts(resources: Mapping[str, int]) -> str:
    return ", ".join(f"{amount(name, resources[name])} {name}" for name in sorted(resources))


def enum_word(name: str, prefix: str) -> str:
    """STATE_PENDING is "pending"."""
    return name.removeprefix(prefix).lower().replace("_", "-")
