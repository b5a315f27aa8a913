"""Finds the HyperNodes that select a node, without testing each of them in turn."""

from collections import defaultdict
from collections.abc import Iterable

import re2

from ..model.objects import HyperNode, Node
from ..model.selectors import Selector, selects

_PATTERNS_PER_SET = 2000


def _options() -> re2.Options:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 64 << 20
    return options


def pattern_error(pattern: str) -> str | None:
    """Why RE2 refuses the pattern, if it does."""
    options = _options()
    options.max_mem = 256 << 10  # Small enough for any one pattern to fit in a set.
    try:
        re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0]
        return cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
    return None


class MemberIndex:
    def __init__(self, hypernodes: Iterable[HyperNode]) -> None:
        self.exact: dict[str, list[str]] = defaultdict(list)
        self._by_label: dict[str, dict[str, list[tuple[Selector, str]]]] = {}
        self._unindexed: list[tuple[Selector, str]] = []
        patterns = []
        for hypernode in hypernodes:
            for name in hypernode.nodes:
                self.exact[name].append(hypernode.name)
            patterns += [(pattern, hypernode.name) for pattern in hypernode.patterns]
            for selector in filter(None, hypernode.selectors):
                self._index(selector, hypernode.name)
        self._sets: list[tuple[re2.Set, list[str]]] = []
        for start in range(0, len(patterns), _PATTERNS_PER_SET):
            self._compile(patterns[start : start + _PATTERNS_PER_SET])

    def _index(self, selector: Selector, owner: str) -> None:
        def crowding(key: str, values: tuple[str, ...]) -> int:
            return sum(len(self._by_label.get(key, {}).get(value, ())) for value in values)

        listed = [(r.key, r.values) for r in selector if r.operator == "In"]
        if not listed:
            self._unindexed.append((selector, owner))
            return
        key, values = min(listed, key=lambda entry: crowding(*entry))
        for value in values:
            self._by_label.setdefault(key, {}).setdefault(value, []).append((selector, owner))

    def _compile(self, patterns: list[tuple[str, str]]) -> None:
        together = re2.Set.SearchSet(_options())
        for pattern, _ in patterns:
            together.Add(pattern)
        try:
            together.Compile()
        except re2.error:
            if len(patterns) == 1:
                raise
            self._compile(patterns[::2])
            self._compile(patterns[1::2])
        else:
            self._sets.append((together, [owner for _, owner in patterns]))

    def only_exact(self) -> bool:
        return not (self._sets or self._by_label or self._unindexed)

    def parents(self, node: Node) -> set[str]:
        found = set(self.exact.get(node.name, ()))
        name = node.name.encode()
        for together, owners in self._sets:
            found.update(owners[index] for index in together.Match(name) or ())
        candidates = list(self._unindexed)
        for key, by_value in self._by_label.items():
            candidates += by_value.get(node.labels.get(key, "\0"), ())
        found.update(owner for selector, owner in candidates if selects(selector, node.labels))
        return found
