"""Label selectors, taints and tolerations, with the meanings that Kubernetes gives them."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
TOLERATION_OPERATORS = ("Equal", "Exists", "Gt", "Lt")
SOFT_EFFECT = "PreferNoSchedule"
EFFECTS = ("NoSchedule", "NoExecute", SOFT_EFFECT)


def _compares(operator: str, left: str | None, right: str) -> bool:
    try:
        return int(left or "") > int(right) if operator == "Gt" else int(left or "") < int(right)
    except ValueError:
        return False


class Requirement(Struct, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        return len(self.values) == 1 and _compares(self.operator, value, self.values[0])


Selector = tuple[Requirement, ...]


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in selector)


class NodeTerm(Struct, frozen=True):
    """One alternative of a node affinity. With no requirement it matches no node."""

    labels: Selector = ()
    names: Selector = ()


class Taint(Struct, frozen=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if (self.key and self.key != taint.key) or (self.effect and self.effect != taint.effect):
            return False
        if self.operator in ("Gt", "Lt"):
            return _compares(self.operator, taint.value, self.value)
        return self.operator == "Exists" or self.value == taint.value


def untolerated(
    taints: Iterable[Taint], tolerations: tuple[Toleration, ...], *, soft: bool = False
) -> Taint | None:
    """The first taint that repels the pod. With `soft`, those that only prefer count too."""
    for taint in taints:
        repels = soft or taint.effect != SOFT_EFFECT
        if repels and not any(toleration.tolerates(taint) for toleration in tolerations):
            return taint
    return None
