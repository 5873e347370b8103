"""Redacting pytest's own report of a test, from which the terminal and JUnit are written."""

import dataclasses
from collections.abc import Callable
from typing import Any

import pytest

from chaos.core.redaction import Redactor, redact


def redact_report(report: pytest.TestReport | pytest.CollectReport) -> None:
    """Redact the traceback with its locals, the captured output and the properties, in place."""
    parts = [name for name in ("longrepr", "sections", "wasxfail") if getattr(report, name, None)]
    redactor = Redactor()

    def learn(text: str) -> str:
        redactor.learn(text)
        return text

    for change in (learn, redactor.text):
        for name in parts:
            setattr(report, name, _map_text(getattr(report, name), change))
    if isinstance(report, pytest.TestReport):
        report.user_properties = [
            (name, _redact_property(value)) for name, value in report.user_properties
        ]


def _redact_property(value: object) -> object:
    """JUnit writes a property as text. The user's own object must not be altered."""
    text = str(value)
    redacted = redact(text)
    return value if redacted == text else redacted


def _map_text(part: Any, change: Callable[[str], str]) -> Any:
    if isinstance(part, str):
        return change(part)
    if type(part) in (list, tuple):
        return type(part)(_map_text(item, change) for item in part)
    if dataclasses.is_dataclass(part) or hasattr(part, "toterminal"):
        for name, value in getattr(part, "__dict__", {}).items():
            if name != "style":
                object.__setattr__(part, name, _map_text(value, change))
    return part
