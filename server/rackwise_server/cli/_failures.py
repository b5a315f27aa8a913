"""How a command fails: in words, and with 2 for bad input or 1 for anything else."""

import click

from rackwise_server.cli._words import printable


class FailedError(click.ClickException):
    """Ends the command. Each argument is one line of the message."""

    exit_code = 1

    def __init__(self, *lines: str, code: str = "FAILED") -> None:
        super().__init__("\n".join(map(printable, lines)))
        self.code = code


class BadInputError(FailedError):
    exit_code = 2

    def __init__(self, *lines: str, code: str = "INVALID") -> None:
        super().__init__(*lines, code=code)


def as_failure(error: Exception) -> FailedError:
    # Imported late, since --help and most runs need none of them.
    from rackwise import InvalidRequest, NotFound, RackwiseError, Unavailable
    from rackwise.manifests import ManifestError
    from rackwise_server.model.reasons import RefusedError
    from rackwise_server.store.journal import StoreError

    notes = getattr(error, "__notes__", ())
    match error:
        case FailedError():
            return error
        case ManifestError():
            return BadInputError(str(error))
        case RefusedError():
            return BadInputError(error.message, code=error.code)
        case InvalidRequest() | NotFound():
            return BadInputError(str(error), *notes, code=error.reason)
        case RackwiseError(reason="UNAUTHENTICATED"):
            mend = "Give a token with --token-file or RACKWISE_TOKEN."
            return FailedError(str(error), mend, code=error.reason)
        case Unavailable(reason="UNAVAILABLE"):
            mend = "Is `rackwise serve` running there? --server names another address."
            return FailedError(str(error), *notes, mend, code=error.reason)
        case RackwiseError():
            return FailedError(str(error), *notes, code=error.reason)
        case StoreError() | OSError():
            return FailedError(str(error))
        case MemoryError():
            return FailedError("out of memory")
    return FailedError(
        f"internal error: {type(error).__name__}: {error}",
        "This is a bug. For a traceback to report, run again as `rackwise --debug ...`.",
        code="INTERNAL",
    )
