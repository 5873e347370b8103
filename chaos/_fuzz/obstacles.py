"""Guesses which argument keeps valid calls from being accepted."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from chaos._fuzz.fuzz_state import FuzzState
from chaos._fuzz.heuristics import words

_SHORTEST_MATCH = 3


def describe_obstacle(fuzz_state: FuzzState, names: Iterable[str]) -> str:
    """Name the argument that the tools' refusals point to, and say what to do. "" if none does."""
    scores: defaultdict[str, float] = defaultdict(float)
    given = set()
    for name in names:
        refusals = fuzz_state.refusals[name]
        schema = fuzz_state.target.tools[name].schema
        given |= set(fuzz_state.target.values.get(name, ()))
        for sent, text in refusals:
            for argument in sent:
                scores[argument] += _score(argument, sent, text, schema) / len(refusals)
    if not scores:
        return ""
    argument = max(scores, key=scores.__getitem__)
    if argument in given:
        return f"{argument} seems to be in the way, even with the values given for it."
    return (
        f"{argument} seems to be in the way. Give it values that work: "
        f"values={{{argument!r}: [...]}}, or --value {argument}=..."
    )


def _score(argument: str, sent: Mapping[str, Any], text: str, schema: Mapping[str, Any]) -> float:
    """Weigh the signs that a refusal is about the argument: it quotes its value, or names it."""
    value, said = sent[argument], words(text)
    parts = [word for word in words(argument) if len(word) >= _SHORTEST_MATCH] or [argument]
    named = sum(any(word.startswith(part) for word in said) for part in parts) / len(parts)
    quoted = len(str(value)) >= _SHORTEST_MATCH and (str(value) in text or repr(value) in text)
    required = argument in schema.get("required", ())
    return 4 * quoted + 3 * named + required + isinstance(value, str) / 2
