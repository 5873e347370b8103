"""Streams through the model proxy. The provider is a scripted server on loopback."""

import asyncio
import json
import threading

import httpx
import openai
import pytest

import chaos
import faults
from chaos.llm.aws_event_stream import write_frame
from tests.llm.live_provider import (
    CLIENT,
    DROP,
    STALL,
    SUMS,
    calculates,
    delta,
    ending,
    event,
    live_provider,
    looping_agent,
    pause,
)
from tests.llm.sdk_agents import HELLO, KEY

EITHER_WAY = pytest.mark.parametrize("in_process", [True, False], ids=["in process", "loopback"])
BODY = {"model": "gpt-4o", "messages": HELLO, "stream": True}
CALL = {
    "index": 0,
    "id": "c1",
    "function": {"name": "calculate", "arguments": '{"expression":"6 * 7"}'},
}


def opened(base, **options):
    request = CLIENT.build_request("POST", f"{base}/chat/completions", json=BODY, **options)
    return CLIENT.send(request, stream=True)


@EITHER_WAY
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_each_chunk_reaches_the_client_before_the_next_is_sent(in_process, is_async):
    parts, got, read = (
        [b": hello\r\n\r\n", delta(content="4"), delta(content="2")],
        [],
        threading.Semaphore(0),
    )

    def stream(number, body):
        for part in parts:
            yield part
            if not read.acquire(timeout=5):
                yield DROP
        yield from ending()

    def note(chunk):
        got.append(chunk)
        read.release()

    def agent(env):
        for chunk in opened(url if in_process else env.model_url).iter_bytes():
            note(chunk)

    async def async_agent(env):
        target = f"{url if in_process else env.model_url}/chat/completions"
        async with (
            httpx.AsyncClient(verify=False) as client,
            client.stream("POST", target, json=BODY) as response,
        ):
            async for chunk in response.aiter_bytes():
                note(chunk)

    with live_provider(stream) as (url, _):
        (trial,) = chaos.run(async_agent if is_async else agent, SUMS, model=url).trials

    assert (got[:3], b"".join(got[3:])) == (parts, b"".join(ending()))
    assert [turn.told.text for turn in trial.turns] == ["42"]


@EITHER_WAY
@pytest.mark.parametrize("after", [[], [STALL]], ids=["closed", "left open"])
def test_a_turn_is_on_record_when_the_client_sees_its_end(in_process, after):
    def stream(number, body):
        yield from (delta(tool_calls=[CALL]), delta("tool_calls"))
        pause(0.03)
        yield from (b"data: [DONE]\n\n", *after)

    def agent(env):
        chunks = opened(
            url if in_process else env.model_url, headers={"x-stainless-read-timeout": "9"}
        ).iter_bytes()
        next(chunk for chunk in chunks if b'"finish_reason": "tool_calls"' in chunk)
        return str(env.tools.calculate("6 * 7"))

    with live_provider(stream) as (url, _):
        (trial,) = chaos.run(agent, SUMS, model=url).trials

    assert (trial.outcome, trial.steps[0].turn, trial.provider_errors) == ("passed", 1, [])


@EITHER_WAY
@pytest.mark.parametrize("closes", [True, False])
def test_a_client_that_stops_reading_has_a_turn_that_replays(in_process, closes, tmp_path):
    def agent(env):
        response = opened(
            url if in_process else env.model_url, headers={"x-stainless-read-timeout": "9"}
        )
        kept.append(chunks := response.iter_bytes())
        first = next(chunks)
        if closes:
            response.close()
        return "42" if b"42" in first else "?"

    kept = []
    with live_provider(lambda *_: [delta(content="42"), STALL]) as (url, seen):
        (trial,) = chaos.run(agent, SUMS, model=url, record=tmp_path / "run").trials
        (again,) = chaos.run(agent, SUMS, model=url, replay=tmp_path / "run").trials

    for each in (trial, again):
        (turn,) = each.turns
        assert (each.outcome, turn.told.text, turn.error) == ("passed", "42", None)
        assert (turn.usage.estimated, each.provider_errors) == (True, [])
    assert len(seen) == 1


@EITHER_WAY
def test_a_fault_that_does_not_fire_trips_no_idle_timeout(in_process):
    def stream(number, body):
        for word in [*[""] * 8, "42"]:
            yield delta(content=word)
            pause(0.1)
        yield from ending()

    def agent(env):
        base = url if in_process else env.model_url
        client = openai.OpenAI(base_url=base, api_key=KEY, timeout=0.6, max_retries=0)
        chunks = client.chat.completions.create(**BODY)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    with live_provider(stream) as (url, seen):
        result = chaos.run(agent, SUMS, faults.UnknownTool(), model=url, twins=False, min_share=0)

    assert (result.trials[0].outcome, len(seen)) == ("passed", 1)


def slowly(parts):
    for part in parts:
        yield part
        pause(0.1)


def test_googles_sdk_ignores_what_keeps_it_waiting_for_a_fault():
    genai = pytest.importorskip("google.genai")

    def part(text, **more):
        return event(
            {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **more}]}
        )

    def agent(env):
        options = {"base_url": env.model_url, "timeout": 600}
        with genai.Client(api_key="unused", http_options=options) as client:
            chunks = client.models.generate_content_stream(model="gemini-2.5-flash", contents="Hi")
            return "".join(chunk.text or "" for chunk in chunks)

    parts = [*[part("")] * 8, part("42", finishReason="STOP")]
    with live_provider(lambda *_: slowly(parts)) as (url, seen):
        result = chaos.run(agent, SUMS, faults.UnknownTool(), model=url, twins=False, min_share=0)

    assert (result.trials[0].outcome, len(seen)) == ("passed", 1)


def test_boto3_ignores_what_keeps_it_waiting_for_a_fault(monkeypatch):
    boto3 = pytest.importorskip("boto3")
    from botocore import UNSIGNED
    from botocore.config import Config

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    def frame(kind, **data):
        headers = {":event-type": kind, ":message-type": "event"}
        return write_frame(headers, json.dumps(data).encode())

    def agent(env):
        config = Config(signature_version=UNSIGNED, read_timeout=0.6)
        client = boto3.Session(region_name="us-east-1").client(
            "bedrock-runtime", endpoint_url=env.model_url, config=config
        )
        messages = [{"role": "user", "content": [{"text": "Hi"}]}]
        heard.extend(client.converse_stream(modelId="m", messages=messages)["stream"])

    heard = []
    words = [frame("contentBlockDelta", contentBlockIndex=0, delta={"text": "a"})] * 8
    parts = [*words, frame("messageStop", stopReason="end_turn")]
    with live_provider(lambda *_: slowly(parts), "application/vnd.amazon.eventstream") as (
        url,
        seen,
    ):
        chaos.run(agent, SUMS, faults.UnknownTool(), model=url, twins=False, min_share=0)

    assert ([name for each in heard for name in each], len(seen)) == (
        [*["contentBlockDelta"] * 8, "messageStop"],
        1,
    )


def test_a_key_is_struck_from_an_error_in_a_stream():
    def agent(env):
        heard.append(opened(env.model_url, headers={"Authorization": f"Bearer {KEY}"}).read())

    heard = []
    refusal = event({"error": {"message": f"Bad key {KEY}", "code": "invalid_api_key"}})
    no_verdict = pytest.raises(chaos.Inconclusive, match=r"Bad key \[redacted\]")
    with live_provider(lambda *_: [delta(content="4"), refusal]) as (url, _), no_verdict:
        chaos.run(agent, SUMS, model=url)

    assert heard[0] == delta(content="4") + refusal.replace(KEY.encode(), b"[redacted]")


@pytest.mark.parametrize("content", [b"[1, 2]", b'{"prompt": "Hello"}'])
def test_a_request_that_we_cannot_read_goes_to_the_provider_and_is_counted(content):
    def agent(env):
        return CLIENT.post(f"{env.model_url}/chat/completions", content=content).status_code

    reply = {"model": "gpt-4o", "usage": {"prompt_tokens": 900, "completion_tokens": 9}}
    scenario = chaos.Scenario(SUMS.world, "?", goal=SUMS.goal, budget=chaos.Budget(tokens=500))
    with live_provider(lambda *_: reply) as (url, seen):
        (trial,) = chaos.run(agent, scenario, model=url).trials

    assert (trial.outcome, len(seen)) == ("runaway", 1)


def scripted(chat):
    return "42"


def test_a_stall_moves_the_clock_to_the_timeout_of_a_client_in_process():
    agent = looping_agent("https://provider.test/v1", tries=2, timeout=20)

    result = chaos.run(agent, SUMS, faults.ModelError(kind="stall"), model=scripted)

    stalled = result.trials[0].turns[0]
    assert (result.trials[0].outcome, result.provider_errors) == ("recovered", 0)
    assert stalled.ended.clock - stalled.began.clock == 20


def test_a_stall_lasts_until_a_client_on_loopback_times_out():
    agent = looping_agent(tries=2, timeout=0.3)

    result = chaos.run(agent, SUMS, faults.ModelError(kind="stall"), model=scripted)

    assert (result.trials[0].outcome, result.provider_errors) == ("recovered", 0)
    assert result.trials[0].turns[0].error.status == 504


@pytest.mark.parametrize("url", ["https://provider.test/v1", None])
def test_a_stalled_client_with_no_timeout_meets_the_budget(url):
    scenario = chaos.Scenario(SUMS.world, "?", goal=SUMS.goal, budget=chaos.Budget(seconds=0.4))
    stall = faults.ModelError(kind="stall")

    result = chaos.run(
        looping_agent(url, timeout=None), scenario, stall, model=scripted, twins=False
    )

    assert result.trials[0].outcome == "runaway"


@EITHER_WAY
def test_an_agent_may_cancel_the_slower_of_two_calls(in_process, tmp_path):
    async def agent(env):
        target = f"{url if in_process else env.model_url}/chat/completions"
        async with httpx.AsyncClient(verify=False) as client:
            body = {"model": "slow", "messages": HELLO}
            slow = asyncio.create_task(client.post(target, json=body))
            await asyncio.sleep(0.2)
            await client.post(target, json=body | {"model": "quick"})
            assert slow.cancel()
            await asyncio.sleep(0.2)
        return "42"

    with live_provider(lambda _, body: STALL if body["model"] == "slow" else calculates(body)) as (
        url,
        _,
    ):
        live = chaos.run(agent, SUMS, model=url, record=tmp_path / "run")
        replayed = chaos.run(agent, SUMS, model=url, replay=tmp_path / "run")

    for result in (live, replayed):
        assert (result.trials[0].outcome, result.provider_errors) == ("passed", 0)
        assert sorted(turn.usage.estimated for turn in result.trials[0].turns) == [False, True]
