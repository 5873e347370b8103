"""What a call costs. The provider is a stand-in, and the right price is genai-prices' own."""

import json

import genai_prices
import httpx
import pytest

from chaos.llm.stream_usage import without_usage
from tests.llm.metered_provider import CHAT, completion, play, posts, serving


def priced(model, provider, tier=None, **counts):
    usage = genai_prices.Usage(**{"input_tokens": 1000, "output_tokens": 10, **counts})
    found = genai_prices.calc_price(usage, model, provider_id=provider, price_context=tier)
    return float(found.total_price)


def message(**usage):
    counts = {"input_tokens": 1000, "output_tokens": 10, **usage}
    return {"type": "message", "model": "claude-sonnet-4-5", "content": [], "usage": counts}


def response(*output):
    usage = {"input_tokens": 1000, "output_tokens": 10}
    return {"model": "gpt-5", "status": "completed", "output": output, "usage": usage}


ADVICE = {"type": "advisor_message", "model": "claude-opus-4-1", "input_tokens": 1000}
THOUGHTS = {"promptTokenCount": 1000, "candidatesTokenCount": 4, "thoughtsTokenCount": 6}
GROQ = completion("openai/gpt-oss-120b")
CHATS = "/v1/chat/completions"
CASES = {
    "the model in the reply": (CHATS, completion("gpt-5"), 1010, priced("gpt-5", "openai")),
    "a gateway's name": (CHATS, completion("openai/gpt-5"), 1010, priced("gpt-5", "openai")),
    "no price": (CHATS, completion("home-made"), 1010, None),
    "a service tier": (
        CHATS,
        completion("gpt-5", service_tier="flex"),
        1010,
        priced("gpt-5", "openai", {"service_tier": "flex"}),
    ),
    "thoughts in the total alone": (
        CHATS,
        completion(usage={"prompt_tokens": 1000, "completion_tokens": 4, "total_tokens": 1010}),
        1010,
        priced("gpt-4o", "openai"),
    ),
    "x_groq": (
        CHATS,
        {**GROQ, "usage": None, "x_groq": {"usage": GROQ["usage"]}},
        1010,
        priced("openai/gpt-oss-120b", "groq"),
    ),
    "a search": (
        "/v1/responses",
        response(*({"type": "web_search_call", "action": {"type": t}} for t in ("search", "find"))),
        1010,
        priced("gpt-5", "openai", web_searches=1),
    ),
    "an hour's cache": (
        "/v1/messages",
        message(cache_creation_input_tokens=500, cache_creation={"ephemeral_1h_input_tokens": 500}),
        1510,
        priced(
            "claude-sonnet-4-5",
            "anthropic",
            input_tokens=1500,
            cache_write_tokens=500,
            cache_write_1h_tokens=500,
        ),
    ),
    "an advisor": (
        "/v1/messages",
        message(iterations=[message()["usage"], {**ADVICE, "output_tokens": 10}]),
        2020,
        priced("claude-sonnet-4-5", "anthropic") + priced("claude-opus-4-1", "anthropic"),
    ),
    "Gemini's thoughts": (
        "/v1beta/models/gemini-2.5-pro:generateContent",
        {"candidates": [], "usageMetadata": THOUGHTS},
        1010,
        priced("gemini-2.5-pro", "google"),
    ),
    "Bedrock's cache": (
        "/model/us.amazon.nova-micro-v1%3A0/converse",
        {"usage": {"inputTokens": 400, "cacheReadInputTokens": 600, "outputTokens": 10}},
        1010,
        priced("amazon.nova-micro-v1:0", "aws", cache_read_tokens=600),
    ),
}


@pytest.mark.parametrize(("path", "reply", "tokens", "dollars"), CASES.values(), ids=CASES)
def test_a_reply_is_counted_and_priced(path, reply, tokens, dollars):
    with serving(reply) as (url, _):
        trial = play(posts(url + path), model=url)

    assert (trial.tokens, trial.dollars) == (tokens, dollars and pytest.approx(dollars))


@pytest.mark.parametrize(
    ("stored", "dollars"),
    [
        ({"dollars": 0.25}, 0.25),
        ({"dollars": None, "host": "api.groq.com"}, priced(GROQ["model"], "groq")),
    ],
)
def test_a_replay_has_the_recorded_price_or_else_that_of_the_host(tmp_path, stored, dollars):
    file = tmp_path / "r"
    with serving(GROQ) as (url, _):
        play(posts(url + CHATS), model=url, record=file)
        recording = json.loads(file.read_text())
        recording["trials"]["trial 0"][0].update(stored)
        file.write_text(json.dumps(recording))

        assert play(posts(url + CHATS), replay=file).dollars == pytest.approx(dollars)


def test_a_budget_of_dollars_takes_a_deployment_and_an_embedding():
    embedded = {"model": "text-embedding-3-small", "usage": {"prompt_tokens": 10**6}}

    def agent(env):
        httpx.post(url + CHATS, json={**CHAT, "model": "support-bot"})
        httpx.post(f"{url}/v1/embeddings", json={"model": "search-index", "input": "a"})

    with serving(lambda path, _: embedded if "embed" in path else completion()) as (url, _):
        outcomes = [play(agent, {"dollars": most}, model=url).outcome for most in (0.02, 0.03)]

    assert outcomes == ["runaway", "passed"]


def chat_stream(path, body):
    """As OpenAI does, it adds a null to each event if it is asked for usage."""
    asked = "stream_options" in body
    choice = {"index": 0, "delta": {"content": '"usage":null,'}, "finish_reason": "stop"}
    events = [{"model": "gpt-5", "choices": [choice], **({"usage": None} if asked else {})}]
    events += [{"choices": [], "usage": {"prompt_tokens": 12, "completion_tokens": 4000}}] * asked
    return "".join(f"data: {each}\n\n" for each in (*map(json.dumps, events), "[DONE]")).encode()


def streams(url):
    return lambda env: httpx.post(url + CHATS, json={**CHAT, "stream": True}).text


def test_a_stream_is_asked_for_its_usage_and_the_client_sees_no_change(tmp_path):
    with serving(chat_stream) as (url, _):
        direct = streams(url)(None)
        recorded = play(streams(url), model=url, record=tmp_path / "r")
        replayed = play(streams(url), replay=tmp_path / "r")

    assert [(t.answer, t.tokens) for t in (recorded, replayed)] == [(direct, 4012)] * 2


@pytest.mark.parametrize("size", [1, 2, 7, 50])
def test_the_usage_is_taken_out_wherever_a_stream_is_split(size):
    asked = chat_stream("", {"stream_options": {}})
    chunks = (asked[at : at + size] for at in range(0, len(asked), size))

    assert b"".join(without_usage(chunks)) == chat_stream("", {})


def test_a_provider_that_rejects_stream_options_is_asked_without_them():
    def strict(path, body):
        return (422, {"detail": "Extra input"}) if "stream_options" in body else chat_stream("", {})

    with serving(strict) as (url, seen):
        trial = play(lambda env: [streams(url)(env) for _ in range(2)], model=url)

    assert trial.answer == [chat_stream("", {}).decode()] * 2
    assert ["stream_options" in body for *_, body in seen] == [True, False, False]
    assert trial.turns[0].usage.estimated
