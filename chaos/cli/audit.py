"""Count the errors and repeats in recorded transcripts, and name the patterns in them."""

import argparse
import json
from dataclasses import asdict
from typing import Any

from chaos._audit.api import Audit, audit
from chaos.core.documents import read_documents
from chaos.core.error_replies import ErrorReader
from chaos.report.verdict_explanation import describe
from chaos.scoring.result import count

_FORMAT = 1
_COUNTS = {"tool_calls": "tool call", "errors": "error", "repeated_errors": "repeated error"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="OpenAI or Anthropic messages, as JSON or JSON Lines"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--is-error",
        type=_pattern,
        metavar="REGEX",
        help="a result is an error if it is flagged as one or holds this, in place of our guess",
    )


def run(arguments: argparse.Namespace) -> int:
    from chaos._audit.transcript import BadMessage, runs_in

    runs = list(runs_in(read_documents(arguments.file)))
    audits = []
    for number, (documents, messages) in enumerate(runs, 1):
        try:
            audits.append(audit(messages, is_error=arguments.is_error))
        except (TypeError, ValueError) as error:
            document = documents[0]
            if isinstance(error, BadMessage) and len(documents) > 1:
                document = documents[error.number - 1]
            raise document.error(f"Run {number}: {error}" if runs[1:] else str(error)) from None
    print(json.dumps(_as_json(audits), indent=2) if arguments.json else _as_text(audits))
    return 0


def _pattern(text: str) -> str:
    try:
        ErrorReader(text)
        return text
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _totals(audits: list[Audit]) -> dict[str, int]:
    return {name: sum(getattr(each, name) for each in audits) for name in _COUNTS}


def _as_json(audits: list[Audit]) -> dict[str, Any]:
    numbered = list(enumerate(audits, 1))
    return {
        "format": _FORMAT,
        **_totals(audits),
        "findings": [{"run": n, **asdict(f)} for n, each in numbered for f in each.findings],
        "runs": [{"run": n, **_totals([each])} for n, each in numbered],
    }


def _as_text(audits: list[Audit]) -> str:
    lines = []
    for number, each in enumerate(audits, 1):
        lines.append(f"Run {number}: {_summary([each])}")
        lines += (f"  {line}" for line in describe(each.findings))
    if len(audits) > 1:
        lines += ["", f"{len(audits)} runs: {_summary(audits)}"]
    return "\n".join(lines)


def _summary(audits: list[Audit]) -> str:
    counts = [count(total, _COUNTS[name]) for name, total in _totals(audits).items()]
    return ", ".join([*counts, count(sum(len(each.findings) for each in audits), "finding")])
