"""Count the errors and repeats in recorded transcripts, and name the patterns in them."""

import argparse
import json
import os
import zipfile
from dataclasses import asdict
from typing import Any

from chaos._audit.api import Audit, audit
from chaos.core.documents import DocumentError, JsonDocument, read_documents
from chaos.core.error_replies import ErrorReader
from chaos.report.verdict_explanation import describe
from chaos.scoring.result import count

_FORMAT = 1
_COUNTS = {"tool_calls": "tool call", "errors": "error", "repeated_errors": "repeated error"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="messages, logs or traces, as JSON or JSON Lines"
    )
    parser.add_argument(
        "--reference",
        metavar="FILE",
        help="the calls that a run should have made, or a good run: one for all runs, or one each",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--is-error",
        type=_pattern,
        metavar="REGEX",
        help="a result is an error if it is flagged as one or holds this, in place of our guess",
    )


def run(arguments: argparse.Namespace) -> int:
    from chaos._audit.runs import runs_in
    from chaos._audit.transcript import BadMessage

    runs = list(runs_in(_documents(arguments.file)))
    references = _references(arguments, len(runs))
    audits = []
    for number, (documents, messages) in enumerate(runs, 1):
        try:
            audits.append(
                audit(messages, reference=references[number - 1], is_error=arguments.is_error)
            )
        except (TypeError, ValueError) as error:
            document = documents[0]
            if isinstance(error, BadMessage) and len(documents) > 1:
                document = documents[error.number - 1]
            raise document.error(f"Run {number}: {error}" if runs[1:] else str(error)) from None
    compared = arguments.reference is not None
    print(json.dumps(_as_json(audits, compared), indent=2) if arguments.json else _as_text(audits))
    return 0


def _documents(path: str) -> list[JsonDocument]:
    if not (path.endswith(".eval") and zipfile.is_zipfile(path)):
        return read_documents(path)
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        cause = "Install inspect-ai here, or give the output of `inspect log dump`."
        raise DocumentError(f"{path} is a compressed log. {cause}") from None
    try:
        log = read_eval_log(os.path.abspath(path), resolve_attachments=True)
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise DocumentError(f"{path} is not a log that inspect-ai can read: {error}") from None
    return [JsonDocument(log.model_dump(mode="json"), path, 1)]


def _references(arguments: argparse.Namespace, runs: int) -> list[Any]:
    from chaos._audit.reference import read_reference, references_in

    if arguments.reference is None:
        return [None] * runs
    found = []
    for document, reference in references_in(_documents(arguments.reference)):
        try:
            found.append(read_reference(reference, ErrorReader(arguments.is_error)))
        except (TypeError, ValueError) as error:
            raise document.error(str(error)) from None
    if len(found) not in (1, runs):
        raise DocumentError(
            f"{arguments.reference} holds {len(found)} references, for {count(runs, 'run')}. "
            "Give one for all, or one for each."
        )
    return found * runs if len(found) == 1 else found


def _pattern(text: str) -> str:
    try:
        ErrorReader(text)
        return text
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _totals(audits: list[Audit]) -> dict[str, int]:
    return {name: sum(getattr(each, name) for each in audits) for name in _COUNTS}


def _as_json(audits: list[Audit], compared: bool) -> dict[str, Any]:
    numbered = list(enumerate(audits, 1))
    return {
        "format": _FORMAT,
        **_totals(audits),
        "findings": [{"run": n, **asdict(f)} for n, each in numbered for f in each.findings],
        "runs": [
            {"run": n, **_totals([each])}
            | ({"critical_step": each.critical_step} if compared else {})
            for n, each in numbered
        ],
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
