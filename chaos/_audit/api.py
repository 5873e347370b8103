"""The public `audit` function: counts and findings from a transcript, without running an agent."""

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
        critical_step: Where the run left its reference for good. None if it did not, or had none.
    """

    tool_calls: int
    errors: int
    repeated_errors: int
    findings: list[Finding]
    critical_step: int | None = None


def audit(
    messages: Any,
    *,
    reference: Any = None,
    is_error: IsError | None = None,
) -> Audit:
    """Look through one recorded run.

    Args:
        messages: A list of messages, as dicts or objects, or a request, log or trace of one run.
        reference: The calls that the run should have made, as `(tool, arguments)` pairs, or
            the transcript of a good run.
        is_error: Which results are errors, besides those flagged as one, in place of the
            built-in reader: a regular expression to search their text for, or a function of it.
    """
    # Imported late, as the provider formats are slow to load.
    from chaos._audit.reference import departure, read_reference
    from chaos._audit.runs import read_transcript
    from chaos._audit.transcript_steps import reconstruct

    errors = ErrorReader(is_error)
    transcript = read_transcript(messages)
    record = reconstruct(transcript, errors)
    findings = list(find(record.evidence))
    if not transcript.has_prompts:
        findings = [each for each in findings if not each.name.startswith("unsupported_")]
    critical = None
    if reference is not None:
        if not transcript.has_arguments:
            raise ValueError("The trace lacks its calls' arguments, so it cannot be compared.")
        critical = departure(record.evidence.steps, read_reference(reference, errors))
        findings += [critical] if critical else []
    failing = [(step.tool, step.operation) for step in record.evidence.steps if step.error]
    return Audit(
        tool_calls=len(record.evidence.steps),
        errors=len(failing) + record.stray_errors,
        repeated_errors=len(failing) - len(set(failing)),
        findings=list(redact(tuple(findings))),
        critical_step=critical.steps[0] if critical else None,
    )
