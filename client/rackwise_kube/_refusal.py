"""Why some pods are not stopped."""

from rackwise_kube._api import ApiError

# The victim is planned round for at least this long, however soon its guard would be asked again.
SHORTEST_RETRY_SECONDS = 5.0


class RefusedError(Exception):
    """They may not be. With no `retry_after`, the Policy says how long to leave them alone."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class UnsettledError(Exception):
    """It is too early to tell."""


def refusal_of(error: ApiError, right: str) -> Exception:
    """What a failed call means for its victim. `right` is the one that the call needs."""
    if error.passing or error.outdated:
        return error
    if error.forbidden:
        return RefusedError(f"the bridge lacks the right to {right}")
    return RefusedError(str(error), error.retry_after)
