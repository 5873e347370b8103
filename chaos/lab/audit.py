"""Counts and findings from a recorded transcript, with no run at all."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from chaos.core import checks
from chaos.core.redaction import redact
from chaos.scoring.findings import Finding, find

IsError = Callable[[str], object]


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
    is_error: str | re.Pattern[str] | IsError = r"\A\s*Error",
) -> Audit:
    """Look through one run's messages, in OpenAI's or Anthropic's format.

    Args:
        messages: Dicts or SDK objects, or a request with `messages` and perhaps `tools`.
        is_error: Which results are errors, besides those flagged as one: a regular expression
            to search their text for, or a function of that text.
    """
    # The providers' formats are not needed by a test that audits nothing.
    from chaos.lab.reconstruction import reconstruct
    from chaos.lab.transcript import read_transcript

    failed = error_test(is_error)
    record = reconstruct(read_transcript(messages), failed)
    failing = [(step.tool, step.operation) for step in record.evidence.steps if step.error]
    return Audit(
        tool_calls=len(record.evidence.steps),
        errors=len(failing) + record.stray_errors,
        repeated_errors=len(failing) - len(set(failing)),
        findings=list(redact(tuple(find(record.evidence)))),
    )


def error_test(is_error: str | re.Pattern[str] | IsError) -> IsError:
    if not isinstance(is_error, str | re.Pattern):
        checks.function("is_error", is_error, "text")
        return is_error
    try:
        return re.compile(is_error).search
    except re.error as error:
        raise ValueError(f"{is_error!r} is not a regular expression: {error}.") from None
