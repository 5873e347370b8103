"""Detects identifiers and names that the agent used although no prompt or reply held them."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any

from chaos.core.names import words
from chaos.core.trajectory import Failure, Step
from chaos.core.values import leaves, plain
from chaos.scoring.findings.evidence import Evidence, Finding, listed, short

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_EMAIL = r"\w[\w.+-]{0,63}@[\w-]{1,63}(?:\.[a-zA-Z][\w-]{0,62}){1,8}"
_PREFIXED = r"[a-z]{2,12}_(?=[a-zA-Z]{0,24}\d[a-zA-Z]{0,24}\d)[a-zA-Z0-9]{3,40}"
_STANDARDS = "ISO|RFC|SHA|AES|RSA|PEP|CVE|CWE|UTF|IEEE|HTTP|USD|EUR|GBP"
_CODE = rf"(?!{_STANDARDS})[A-Z]{{1,8}}-?\d{{3,20}}"
_IDENTIFIER = re.compile(rf"(?<![\w-])(?:{_UUID}|{_EMAIL}|{_PREFIXED}|{_CODE})(?![\w-])")
_NAME = re.compile(r"(?<![\w'-])[A-Z][a-z]+(?: [A-Z][a-z]+)+(?![\w-])")
_NOT_IN_NAMES = re.compile(
    r"\b(The|An|All|No|Not|Task|Status|Final|Answer|Done|Error|Thank|Good|Next|Please|\w{4,}ed)\b"
)
_NAMING = {"id", "ids", "uuid", "guid", "sku", "email"}
_CHOSEN = {"idempotency", "request", "trace", "correlation", "nonce", "new"}
_CREATING = {"create", "add", "new", "put", "insert", "register", "upsert"}
_MAX_BRIEF_ANSWER = 200
_TOKEN = re.compile(r"[a-z0-9]+|\S")


class _SeenText:
    """All the text that reached the agent, in order."""

    def __init__(self, evidence: Evidence, *, with_own_writes: bool = False) -> None:
        pieces = [*evidence.given, *((step.number, _reply(step)) for step in evidence.steps)]
        if with_own_writes:
            pieces += ((s.number, _text(s.args)) for s in evidence.steps if not s.error)
        pieces.sort(key=lambda piece: piece[0])
        texts = [re.sub(r"\\[nrt]", " ", text).lower() + "\n" for _, text in pieces]
        self._text = "".join(texts)
        self._times = [time for time, _ in pieces]
        self._ends = [0, *accumulate(map(len, texts))]

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for token in _TOKEN.finditer(self._text):
            places[token[0]].append(token.start())
        return places

    def holds(self, value: str, steps_before: int) -> bool:
        """Whether the value was seen as a whole word, so that "007" does not support 7."""
        text, wanted = self._text, value.lower().lstrip("#")
        end = self._ends[bisect_right(self._times, steps_before)]
        # Only the places of the value's rarest token can hold it.
        tokens = ((t.start(), self._places.get(t[0], ())) for t in _TOKEN.finditer(wanted))
        offset, places = min(tokens, key=lambda token: len(token[1]), default=(0, (0,)))
        for at in (place - offset for place in places):
            if at + len(wanted) > end:
                break
            if at < 0 or not text.startswith(wanted, at):
                continue
            edges = text[at - 1 : at] + text[at + len(wanted) : at + len(wanted) + 1]
            if not wanted or not any(char.isascii() and char.isalnum() for char in edges):
                return True
        return False


def unsupported_identifiers(evidence: Evidence) -> Iterator[Finding]:
    known = _SeenText(evidence)
    judged: set[str] = set()
    for step in evidence.steps:
        invented = []
        for value, chosen in _identifiers(step):
            if value not in judged and not chosen and not known.holds(value, step.number - 1):
                invented.append(value)
            judged.add(value)
        if invented:
            advice = (
                f"{short(step.tool)} was sent {listed(invented)}, which no prompt or earlier "
                "result holds. Look an identifier up, and pass it on exactly as it came."
            )
            yield Finding("unsupported_identifier", (step.number,), advice)


def _identifiers(step: Step) -> Iterator[tuple[str, bool]]:
    """Yield each identifier in a call's arguments, and whether the agent may invent it."""
    if step.hands_over or step.unknown:
        return
    tool = words(step.tool)
    found = list(leaves(plain(step.args)))
    missing = step.error is not None and step.error == step.true and step.error.status == 404
    for path, value in found:
        if type(value) not in (str, int) or not re.fullmatch(r"\S{1,100}", text := str(value)):
            continue
        name = words(next((part for part in reversed(path) if isinstance(part, str)), ""))
        if "idempotency" in name:
            yield text, True
        elif (
            not _NAMING.isdisjoint(name[-1:])
            or _IDENTIFIER.fullmatch(text)
            or (missing and len(found) == 1 and type(value) is int)
        ):
            creates = not _CREATING.isdisjoint(tool) and name[-1:] != ["email"]
            own = creates and set(name) <= {*tool[-1:], "id", "uuid", "name", "key"}
            yield text, own or not _CHOSEN.isdisjoint(name[:1])


def unsupported_answers(evidence: Evidence) -> Iterator[Finding]:
    """Detect invented values in answers. Numbers are skipped, as they may be computed."""
    if not evidence.said or not (evidence.steps or evidence.timed):
        return
    known = _SeenText(evidence, with_own_writes=True)
    judged: set[str] = set()
    for place, (before, answer) in enumerate(evidence.said, 1):
        text = _text(answer)
        stated = [each for each in _IDENTIFIER.findall(text) if each not in judged]
        judged.update(stated)
        invented = [each for each in stated if not known.holds(each, before)]
        # In longer prose, capitals mark headings and common knowledge as often as facts.
        if place == len(evidence.said) and len(text) <= _MAX_BRIEF_ANSWER and not evidence.goal_met:
            names = names_in(text)
            invented += (n for n in names if not any(known.holds(w, before) for w in n.split()))
        if invented:
            advice = (
                f"The answer states {listed(invented)}, which no prompt or tool result holds. "
                "Look it up, or say that it is not known."
            )
            yield Finding("unsupported_answer", (before + 1,), advice)


def names_in(text: str) -> list[str]:
    return [name for name in _NAME.findall(text) if not _NOT_IN_NAMES.search(name)]


def _reply(step: Step) -> str:
    return step.told.message if isinstance(step.told, Failure) else _text(step.told, keys=True)


def _text(value: Any, *, keys: bool = False) -> str:
    parts: dict[str, None] = {}
    for path, leaf in leaves(plain(value)):
        if keys:
            parts.update((key, None) for key in path if isinstance(key, str))
        parts[str(leaf)] = None
    return "\n".join(parts)
