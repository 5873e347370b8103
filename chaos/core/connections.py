"""The session and the token with which a call came, either of which a fault can revoke."""

from dataclasses import dataclass, field
from typing import NamedTuple

from chaos.core.errors import ToolError


class Revocation(NamedTuple):
    fault: int
    """The fault's place in the run."""
    error: ToolError


Revocations = dict[tuple[str, str | None], Revocation]


@dataclass(eq=False)
class ClientConnection:
    """One request of an MCP client over HTTP.

    Attributes:
        session: Its session's id, if it has one.
        token: Its Authorization header, which may be empty.
        revoked: What faults have revoked in this trial.
        refused_with: The error that the request gets in HTTP, in place of a tool's result.
    """

    session: str | None
    token: str = field(repr=False)
    revoked: Revocations = field(repr=False)
    refused_with: ToolError | None = None

    @property
    def revocation(self) -> Revocation | None:
        return self.revoked.get(("token", self.token)) or self.revoked.get(
            ("session", self.session)
        )

    def revoke(self, what: str, revocation: Revocation) -> None:
        """Refuse this request, and each later one with the same "session" or "token"."""
        self.revoked[what, self.session if what == "session" else self.token] = revocation
        self.refused_with = revocation.error
