"""Reads the claim in what a command-line program printed around its model's last words."""

import json
import re

from chaos.core.answer_claims import ClaimReading, parse_record, read_claim, read_status, read_texts
from chaos.core.trajectory import Claim

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ENDS_A_JSON_TEXT = re.compile(r'(?:"|\\n)[*_`]*STATUS[*_`]*:[ *_`]*(?i:failed)[ *_`.!]*(?:\\n)*"')


def read_output(output: str, task: str) -> ClaimReading:
    """Return the claim in text, in a JSON document, or in a log with lines of JSON."""
    text = _without_instruction(_TERMINAL_CODE.sub("", output), task)
    if (record := parse_record(text)) is None:
        return ClaimReading(read_status("\n".join(map(_decoded, text.splitlines()))))
    said = read_texts(record)
    # A wrapper's own "success" says only that the program ran to its end.
    if said and said.claim is Claim.FAILED:
        return ClaimReading(Claim.FAILED, tentative=not _ENDS_A_JSON_TEXT.search(text))
    return read_claim(text)


def _without_instruction(text: str, task: str) -> str:
    """Remove each echo of a task that tells the model of both verdicts."""
    if "STATUS: done" in task and "STATUS: failed" in task:
        for echo in (task, json.dumps(task)[1:-1], json.dumps(task, ensure_ascii=False)[1:-1]):
            text = text.replace(echo, "")
    return text


def _decoded(line: str) -> str:
    if "STATUS" not in line:
        return line
    if (record := parse_record(line)) is None:
        return line.replace("\\n", "\n")  # It may be one field of indented JSON.
    said = read_texts(record)
    return f"STATUS: {'done' if said.claim is Claim.DONE else 'failed'}" if said else ""
