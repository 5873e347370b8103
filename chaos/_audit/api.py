"""The public `audit` function: counts and findings from a transcript, without running an agent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from chaos.core.error_replies import ErrorReader, IsError
from chaos.core.redaction import redact
from chaos.scoring.findings import Finding, find


@dataclass(frozen=True, slots=True)
class Audit:
    """What one run's transcript shows. Its tool calls are its steps, numbered from 1.

    Attributes:
        tool_calls: How many calls the model made.
        errors: How many results were errors.
        repeated_errors: The failing calls with the name and arguments of an earlier failing call.
        findings: As a trial's, each with `name`, `steps` and `advice`.
    """

    tool_calls: int
    errors: int
    repeated_errors: int
    findings: list[Finding]


def audit(
    messages: Iterable[Any] | Mapping[str, Any],
    *,
    is_error: IsError | None = None,
) -> Audit:
    """Look through one run's messages, in OpenAI's or Anthropic's format.

    Args:
        messages: Dicts or SDK objects, or a request with `messages` and perhaps `tools`.
        is_error: Which results are errors, besides those flagged as one, in place of the
            built-in reader: a regular expression to search their text for, or a function of it.
    """
    # Imported late, as the provider formats are slow to load.
    from chaos._audit.transcript import read_transcript
    from chaos._audit.transcript_steps import reconstruct

    errors = ErrorReader(is_error)
    record = reconstruct(read_transcript(messages), errors)
    failing = [(step.tool, step.operation) for step in record.evidence.steps if step.error]
    return Audit(
        tool_calls=len(record.evidence.steps),
        errors=len(failing) + record.stray_errors,
        repeated_errors=len(failing) - len(set(failing)),
        findings=list(redact(tuple(find(record.evidence)))),
    )
