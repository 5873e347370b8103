"""Tells a crash from a refusal, in an error that an MCP server returns."""

import re

from chaos._fuzz.call_outcome import CallOutcome
from chaos.core.redaction import redact

_INTERNAL_ERROR = -32603
# With no reason after it, this is how the Python SDK reports an exception that nobody caught.
_UNCAUGHT = re.compile(r"\AError executing tool \S+\Z|Traceback \(most recent call last\)")


def classify(message: str, code: int | None) -> CallOutcome:
    """Classify a JSON-RPC error, or with no `code`, the text of a result that has `isError`."""
    text = redact(message)
    if text.startswith("Output validation error"):
        return CallOutcome("reply", None, f"broke its output schema: {text:.200}")
    if code == _INTERNAL_ERROR or _UNCAUGHT.search(text):
        return CallOutcome("crash", f"failed inside the server: {text[-200:]!r}")
    return CallOutcome("refusal", message)
