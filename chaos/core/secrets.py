"""Keeping credentials out of whatever is recorded or shown."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from chaos.core.data import canonical, plain
from chaos.core.trajectory import Failure, Trajectory

KEY_VARIABLES = {"authorization": "OPENAI_API_KEY", "x-api-key": "ANTHROPIC_API_KEY"}
_HEADERS = (*KEY_VARIABLES, "api-key", "x-goog-api-key")


def secrets_in(headers: Mapping[str, str]) -> set[str]:
    return _secrets(headers.get(name, "") for name in _HEADERS)


def own_secrets() -> set[str]:
    return _secrets(os.environ.get(name, "") for name in KEY_VARIABLES.values())


def _secrets(values: Iterable[str]) -> set[str]:
    """Not a word such as "anything", which stands in for a key and may well be in a reply."""
    words = (word for value in values for word in value.split()[-1:])
    return {word for word in words if len(word) >= (20 if word.isalpha() else 8)}


def redact(value: Any, secrets: Iterable[str]) -> Any:
    """Text without them. Any other value that holds one is given as JSON data without it."""
    if isinstance(value, Failure):
        return Failure(value.status, redact(value.message, secrets), value.retry_after)
    for secret in secrets:
        if isinstance(value, str):
            value = value.replace(secret, "[redacted]")
        elif (written := json.dumps(secret)[1:-1]) in canonical(value):
            value = json.loads(json.dumps(plain(value)).replace(written, "[redacted]"))
    return value


def redact_trajectory(trajectory: Trajectory, secrets: set[str]) -> Trajectory:
    def cleaned(record: Any, *names: str) -> Any:
        return replace(record, **{name: redact(getattr(record, name), secrets) for name in names})

    if not secrets:
        return trajectory
    fields = ("args", "told", "true", "error", "operation", "issued", "relayed")
    return replace(
        trajectory,
        steps=tuple(
            replace(cleaned(step, *fields), changes=tuple(cleaned(c, "diff") for c in step.changes))
            for step in trajectory.steps
        ),
        ending=cleaned(trajectory.ending, "answer", "raised", "withheld"),
        judgement=cleaned(trajectory.judgement, "state", "reason"),
    )
