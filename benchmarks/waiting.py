"""What a run spends on waiting: for a model, and for a back-off."""

import asyncio
import time
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from typing import Any

import httpx

import chaos
import faults
from benchmarks.comparison import Comparison, medians, timed
from benchmarks.trials import refund_once

_CALLS, _LATENCY, _AT_ONCE, _BACK_OFF = 5, 0.1, 50, 60
_URL = "https://provider.test/v1/chat/completions"
_ANY_END = chaos.Scenario(chaos.World, "Talk.", goal=lambda world, answer: answer == _CALLS)


def measure(trials: int = 200, rounds: int = 5) -> Iterator[Comparison]:
    ideal = -(-trials // _AT_ONCE) * _CALLS * _LATENCY
    for kind in ("sync", "async"):
        (mine,) = medians(partial(_talk, kind, trials), rounds=rounds)
        what = f"{trials} {kind} trials of five 100 ms model calls, 50 at once"
        yield Comparison(what, mine, "the ideal", ideal, Fraction(3, 2))
    (mine,) = medians(lambda: timed(_back_off)[0], rounds=rounds)
    yield Comparison("A verdict on a 60 s back-off", mine, "waiting", _BACK_OFF, Fraction(1, 100))


def _talk(kind: str, trials: int) -> float:
    def body(env: chaos.Env, turn: int) -> dict[str, Any]:
        return {"model": "gpt-4o", "messages": [{"role": "user", "content": f"{env.seed} {turn}"}]}

    def model(chat: Any) -> str:
        time.sleep(_LATENCY)
        return "Go on."

    def sync_agent(env: chaos.Env) -> int:
        return sum(client.post(_URL, json=body(env, n)).is_success for n in range(_CALLS))

    async def async_agent(env: chaos.Env) -> int:
        replies = [await async_client.post(_URL, json=body(env, n)) for n in range(_CALLS)]
        return sum(reply.is_success for reply in replies)

    agent = sync_agent if kind == "sync" else async_agent
    client, async_client = httpx.Client(), httpx.AsyncClient()
    run = partial(chaos.run, agent, _ANY_END, trials=trials, concurrency=_AT_ONCE, model=model)
    seconds, result = timed(run)
    client.close()
    asyncio.run(async_client.aclose())
    assert result.pass_rate == 1
    return seconds


def _back_off() -> None:
    def patient(env: chaos.Env) -> None:
        try:
            env.tools.refund("123", 49)
        except chaos.ToolError as error:
            time.sleep(error.retry_after or 0)
            env.tools.refund("123", 49)

    result = chaos.run(patient, refund_once, faults.RateLimit("refund", retry_after=_BACK_OFF))
    assert result.recovery_cost.seconds >= _BACK_OFF
