"""Foresees what the Job controller will make of a pod that Rackwise stops.

An evicted pod counts as a failure. One that goes because its Job is suspended does not, but a
`FailJob` rule still applies to it.
"""

from dataclasses import dataclass
from typing import Self

from rackwise_kube._api import Json

# A container exits with these after SIGKILL, after SIGTERM, and when it sees its peers go.
_EXIT_CODES = (137, 143, 1)
_DEFAULT_BACKOFF_LIMIT = 6
# The controller waits 10 s after one failure and doubles that for each more, ignored or not.
_FAILURES_WITH_SHORT_WAIT = 2


@dataclass(frozen=True, slots=True)
class FailurePolicy:
    rules: list[Json]
    backoff_limit: int
    limit_per_index: int | None
    failed: int
    has_deadline: bool
    containers: list[str]

    @classmethod
    def of(cls, job: Json) -> Self:
        spec, status = job["spec"], job.get("status") or {}
        pod = spec["template"]["spec"]
        uncounted = (status.get("uncountedTerminatedPods") or {}).get("failed") or ()
        return cls(
            (spec.get("podFailurePolicy") or {}).get("rules") or [],
            spec.get("backoffLimit", _DEFAULT_BACKOFF_LIMIT),
            spec.get("backoffLimitPerIndex"),
            status.get("failed", 0) + len(uncounted),
            "activeDeadlineSeconds" in spec,
            [each["name"] for each in (*pod["containers"], *(pod.get("initContainers") or ()))],
        )

    def actions(self, *, disrupted: bool) -> set[str]:
        """What the rules may do about a killed pod, with or without DisruptionTarget.

        Any one container may be the only one that does not exit with 0.
        """
        return {
            next((r["action"] for r in self.rules if _matches(r, name, code, disrupted)), "Count")
            for name in self.containers
            for code in _EXIT_CODES
        }

    def eviction_harm(self, pods: int, index_failures: int = 0, *, must_wait: bool = True) -> str:
        """How evicting so many pods would fail the Job or an index; empty if it would not.

        `must_wait` is whether their replacements will have to wait for room.
        """
        if must_wait and self.has_deadline:
            return "leave its activeDeadlineSeconds running while it waits"
        actions = self.actions(disrupted=True)
        if failing := actions & {"FailJob", "FailIndex"}:
            return f"match a {min(failing)} rule of its podFailurePolicy"
        if actions == {"Ignore"}:
            return ""
        if self.failed + pods > self.backoff_limit:
            return f"pass its backoffLimit of {self.backoff_limit}"
        if self.limit_per_index is not None and index_failures >= self.limit_per_index:
            return f"pass its backoffLimitPerIndex of {self.limit_per_index}"
        return ""

    def replaces_soon(self, pods: int, index_failures: int = 0) -> bool:
        """Whether the controller would replace so many evicted pods within half a minute."""
        failures = self.failed + pods if self.limit_per_index is None else index_failures + 1
        return failures <= _FAILURES_WITH_SHORT_WAIT


def _matches(rule: Json, container: str, exit_code: int, disrupted: bool) -> bool:
    if codes := rule.get("onExitCodes"):
        is_listed = (exit_code in codes["values"]) == (codes["operator"] == "In")
        return bool(is_listed) and codes.get("containerName") in (None, container)
    return disrupted and any(
        (pattern["type"], pattern.get("status", "True")) == ("DisruptionTarget", "True")
        for pattern in rule.get("onPodConditions") or ()
    )
