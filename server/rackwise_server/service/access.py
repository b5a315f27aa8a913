"""Who may call: bearer tokens with a read role and a write role."""

import hashlib
from enum import IntEnum
from pathlib import Path

from ..model.reasons import Code, RefusedError

_SHORTEST_TOKEN = 16


class Role(IntEnum):
    READ = 1
    WRITE = 2


class Access:
    """Keeps only digests, so no token can reach a log, and no comparison leaks one by its time."""

    def __init__(self, token_file: Path | None = None) -> None:
        """With no file, everyone may do everything. A bad file raises ValueError."""
        self.is_open = token_file is None
        self._roles: dict[bytes, Role] = {}
        if token_file is None:
            return
        for number, line in enumerate(token_file.read_text("utf-8-sig").splitlines(), 1):
            words = line.split()
            if not words or words[0].startswith("#"):
                continue
            if len(words) != 2 or words[0] not in ("read", "write"):
                raise ValueError(
                    f"{token_file}, line {number}: write `read TOKEN` or `write TOKEN`"
                )
            if len(words[1]) < _SHORTEST_TOKEN or not words[1].isascii():
                message = f"a token needs {_SHORTEST_TOKEN} or more ASCII characters"
                raise ValueError(
                    f"{token_file}, line {number}: {message}; try `openssl rand -hex 32`"
                )
            self._roles[_digest(words[1])] = Role[words[0].upper()]
        if not self._roles:
            raise ValueError(f"{token_file} has no token; add a line `write TOKEN`")

    def role(self, authorization: str | None) -> Role | None:
        """`authorization` is the value of the header."""
        if self.is_open:
            return Role.WRITE
        scheme, _, token = (authorization or "").partition(" ")
        return self._roles.get(_digest(token.strip())) if scheme.lower() == "bearer" else None

    def require(self, authorization: str | None, role: Role) -> None:
        if (held := self.role(authorization)) is None:
            raise RefusedError(
                Code.UNAUTHENTICATED, "send a valid token as `authorization: Bearer …`"
            )
        if held < role:
            raise RefusedError(
                Code.FORBIDDEN, "this call changes state; use a token with the write role"
            )


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
