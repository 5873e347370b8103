"""How the cost of an audit grows with the length of the transcript."""

import json
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from typing import Any

import chaos
from benchmarks.comparison import Comparison, cpu_time, medians


def measure(usual: int = 500, rounds: int = 3) -> Iterator[Comparison]:
    for what, work in (("new identifiers", _lookups), ("refused writes", _refusals)):
        sides = (partial(_audit, work(calls), calls) for calls in (10 * usual, usual))
        large, small = medians(*(cpu_time(side, 1) for side in sides), rounds=rounds)
        what = f"CPU to audit ten times the calls, with {what}"
        yield Comparison(what, large, f"{usual:,} calls", small, Fraction(12))


def _audit(messages: list[dict[str, Any]], calls: int) -> None:
    assert chaos.audit(messages).tool_calls == calls


def _lookups(calls: int) -> list[dict[str, Any]]:
    reply = "The order has shipped. " * 5 + "The next is ORD-{}."
    return [m for n in range(calls) for m in _turn("get_order", n, reply.format(1001 + n))]


def _refusals(calls: int) -> list[dict[str, Any]]:
    return [m for n in range(calls) for m in _turn("cancel_order", n, "Error: it has shipped")]


def _turn(tool: str, number: int, reply: str) -> Iterator[dict[str, Any]]:
    function = {"name": tool, "arguments": json.dumps({"order_id": f"ORD-{1000 + number}"})}
    yield {"role": "assistant", "tool_calls": [{"id": str(number), "function": function}]}
    yield {"role": "tool", "tool_call_id": str(number), "content": reply}
