"""The result of `fuzz`: its findings, its gaps in coverage, and its call counts."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, field
from typing import Any
from zlib import crc32

from chaos.core.redaction import redact
from chaos.report import study_records
from chaos.scoring.result import count

CHECKS = (
    "crash",
    "hang",
    "wrong_reply",
    "near_miss",
    "read_changes_state",
    "refusal_changes_state",
    "write_changes_nothing",
    "idempotency",
    "hidden_error",
    "huge_reply",
    "invariant",
)

Calls = tuple[tuple[str, dict[str, Any]], ...]


def short(value: Any, longest: int = 120) -> str:
    text = redact(repr(value))
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def as_call(tool: str, arguments: Mapping[str, Any]) -> str:
    shown = ", ".join(f"{name}={short(value)}" for name, value in arguments.items())
    return redact(f"{tool}({shown})")


@dataclass(frozen=True, repr=False)
class FuzzFinding:
    """A broken contract.

    Attributes:
        arguments: The smallest input that breaks it.
        before: The calls that must come first, each as a tool and its arguments.
        line: Python that fails until the tool is fixed.
    """

    tool: str
    check: str
    arguments: dict[str, Any]
    message: str
    before: Calls
    line: str

    @property
    def test(self) -> str:
        """`line` as a test function, to paste in a file that imports `chaos`."""
        name = re.sub(r"\W", "_", f"test_{self.tool}_{self.check}", flags=re.ASCII)
        return f"def {name}_{crc32(self.line.encode()):08x}():\n    {self.line}\n"

    def __repr__(self) -> str:
        return f"<{self.check}: {as_call(self.tool, self.arguments)} {self.message}>"

    def __str__(self) -> str:
        return "\n".join(
            [
                f"{self.check} in {self.tool}",
                *(f"  after {as_call(*call)}" for call in self.before),
                f"  {as_call(self.tool, self.arguments)} {self.message}",
                f"  Again: {self.line}",
            ]
        )


@dataclass(frozen=True)
class FuzzGap:
    """Something that was not fuzzed or not checked. `tool` is None if it concerns them all."""

    tool: str | None
    reason: str
    _expected: bool = field(default=False, repr=False)
    """Whether the gap follows from the options or the kind of target, and needs no warning."""


@dataclass
class CallCounts:
    """How many calls of a tool succeeded, were refused, and crashed or hung."""

    accepted: int = 0
    refused: int = 0
    broken: int = 0

    @property
    def calls(self) -> int:
        return self.accepted + self.refused + self.broken


@dataclass(frozen=True, repr=False)
class FuzzReport:
    findings: list[FuzzFinding]
    gaps: list[FuzzGap]
    tools: dict[str, CallCounts]
    seed: int

    def __bool__(self) -> bool:
        raise TypeError("A report is neither true nor false. Write: assert not report.findings")

    def __repr__(self) -> str:
        return f"<{self._headline()}>"

    def __str__(self) -> str:
        width = max(map(len, self.tools), default=0)
        rows = [
            f"  {name:{width}}  {each.accepted} accepted, {each.refused} refused"
            + (f", {each.broken} broken" if each.broken else "")
            + f" ({each.accepted / max(each.calls, 1):.0%} got through)"
            for name, each in self.tools.items()
        ]
        parts = ["\n".join([self._headline(), *rows]), *map(str, self.findings)]
        return "\n\n".join([*parts, describe(self.gaps)] if self.gaps else parts)

    def _for_report(self) -> study_records.FuzzRecord:
        findings = (
            study_records.FuzzFindingRecord(
                tool=each.tool,
                check=each.check,
                calls=tuple(as_call(*call) for call in (*each.before, (each.tool, each.arguments))),
                message=each.message,
                again=each.line,
            )
            for each in self.findings
        )
        return study_records.FuzzRecord(
            seed=self.seed,
            findings=tuple(findings),
            gaps=tuple(study_records.FuzzGapRecord(gap.tool, gap.reason) for gap in self.gaps),
            tools=tuple(
                study_records.FuzzCallsRecord(name, *astuple(counts))
                for name, counts in self.tools.items()
            ),
        )

    def _headline(self) -> str:
        calls = sum(each.calls for each in self.tools.values())
        return (
            f"{count(len(self.findings), 'finding')} and {count(len(self.gaps), 'gap')} from "
            f"{count(calls, 'call')} of {count(len(self.tools), 'tool')}, seed {self.seed}"
        )


def describe(gaps: Iterable[FuzzGap]) -> str:
    by_reason: dict[str, list[str]] = {}
    for gap in gaps:
        by_reason.setdefault(gap.reason, []).extend([gap.tool] if gap.tool else [])
    lines = (
        f"  {', '.join(tools)}: {reason}" if tools else f"  {reason}"
        for reason, tools in by_reason.items()
    )
    return "\n".join(["Not fuzzed or not checked:", *lines])
