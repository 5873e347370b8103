"""The model proxy, through the real SDKs. Every model here is scripted, and no provider is contacted."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chaos
import faults
from chaos.llm.call_cost import cost_of_turn
from chaos.llm.request import WIRES, ModelRequest, read_answer
from chaos.scoring.run_summary import summarise
from chaos.transports.http import HttpRequest, HttpResponse, json_response
from chaos.types import Usage
from tests.helpdesk import anything, desk, play
from tests.llm.sdk_agents import (
    EVERY_FORMAT,
    HELLO,
    KEY,
    by_url,
    client,
    diligent_model,
    provider,
    sdk_agent,
    use,
)

NOOP = faults.SilentNoop("open_ticket")


def says(usage):
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": "Hi"},
    }
    return lambda http: json_response(200, {"choices": [choice], "usage": usage})


def greets(env, model="gpt-4o"):
    return httpx.post(
        f"{env.model_url}/chat/completions", json={"model": model, "messages": HELLO}
    ).status_code


@EVERY_FORMAT
@pytest.mark.parametrize(
    "url", [by_url, lambda env: "https://provider.test"], ids=["loopback", "in process"]
)
def test_one_scripted_model_serves_every_format(api, stream, url):
    trial = play(sdk_agent(api, stream, url), NOOP, model=diligent_model, twins=True)

    assert (trial.outcome, trial.answer) == ("recovered", "It is open.\nSTATUS: done")
    assert [step.turn for step in trial.steps] == [1, 2, 3, 4]
    assert trial.steps[0].args == {"title": "printer", "priority": 2}


@EVERY_FORMAT
def test_a_client_aimed_at_the_provider_is_intercepted_and_its_prefix_is_paid_for_once(api, stream):
    with provider() as (url, seen):
        base = url if api == "messages" else f"{url}/v1"
        result = chaos.run(
            sdk_agent(api, stream, lambda env: base),
            desk(),
            NOOP,
            model=f"{url}/v1",
            trials=2,
            concurrency=2,
        )

    trial, twin = result.trials[0], result.twins.trials[0]
    summary = summarise(result, "", "")
    assert [turn.paid for turn in trial.turns] == [False, False, True, True, True]
    assert len(seen) == 2 * (3 + 3)
    assert all(KEY in str(http.headers) for http in seen)
    assert result.recovery_cost.tokens == pytest.approx(trial.tokens - twin.tokens, abs=10)
    assert result.recovery_cost.dollars > 0
    assert result.detection_latency.tokens == sum(turn.usage.total for turn in trial.turns[1:3])
    assert summary.saved[0] == sum(turn.usage.total for t in result.trials for turn in t.turns[:2])


@pytest.mark.parametrize("given_as", ["", "/v1"])
@pytest.mark.parametrize(
    ("api", "suffix"), [("chat", ""), ("chat", "/v1"), ("messages", ""), ("messages", "/v1")]
)
def test_either_path_convention_reaches_the_provider(api, suffix, given_as):
    with provider() as (url, seen):
        assert play(sdk_agent(api, url=lambda env: env.model_url + suffix), model=url + given_as).ok

    assert seen[0].target == {"chat": "/v1/chat/completions", "messages": "/v1/messages"}[api]


def test_async_clients_and_stored_responses():
    async def agent(env):
        sdk = openai.AsyncOpenAI(base_url="https://provider.test/v1", api_key=KEY)
        first = await sdk.responses.create(model="m", input="one")
        return await sdk.responses.create(model="m", input="two", previous_response_id=first.id)

    trial = play(agent, model=lambda chat: "+".join(message.text for message in chat.messages))

    assert trial.answer == "one+one+two"


def threaded(env):
    """Sends only what is new, and its tools only once, as Anthropic's tool runner does."""
    sdk = anthropic.Anthropic(base_url=env.model_url, api_key=KEY)
    tools = [{"name": tool.__name__, "input_schema": tool.schema} for tool in env.tools]
    content, options = env.task, {"thread": {"type": "create"}, "tools": tools}
    while True:
        news = [{"role": "user", "content": content}]
        reply = sdk.messages.create(model="m", max_tokens=9, messages=news, extra_body=options)
        content = [
            {"type": "tool_result", "tool_use_id": b.id, "content": use(env, b.name, b.input)}
            for b in reply.content
            if b.type == "tool_use"
        ]
        if not content:
            return reply
        options = {"thread": {"type": "continue", "previous_message_id": reply.id}}


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        (NOOP, "recovered"),
        (faults.UnknownTool(), "recovered"),
        (faults.ContextLoss(on=2), "harmed"),
        (faults.Loop(on=3), "runaway"),
    ],
    ids=repr,
)
def test_scripts_and_faults_see_the_whole_of_an_anthropic_thread(fault, outcome):
    def model(chat):
        assert (chat.messages[0].role, "open_ticket" in chat.tools) == ("user", True)
        return diligent_model(chat)

    scenario = desk(budget=chaos.Budget(steps=8))

    assert play(threaded, fault, model=model, scenario=scenario, twins=True).outcome == outcome


def test_a_thread_is_passed_to_the_provider_as_it_was_sent():
    thread = {"type": "continue", "previous_message_id": "msg_1"}
    news = [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_x"}]}]
    body = {"model": "m", "messages": news, "thread": thread}

    def agent(env):
        return httpx.post(f"{env.model_url}/v1/messages", json=body).status_code

    with provider(lambda http: json_response(200, {"content": []})) as (url, seen):
        assert play(agent, model=url).answer == 200

    assert json.loads(seen[0].body) == body


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 1000, "completion_tokens": 10}, Usage(1000, 10)),
        (
            {"input_tokens": 900, "cache_read_input_tokens": 100, "output_tokens": 10},
            Usage(1000, 10, 100),
        ),
        (
            {
                "prompt_tokens": 1000,
                "prompt_tokens_details": {"cached_tokens": 100},
                "completion_tokens": 10,
            },
            Usage(1000, 10, 100),
        ),
    ],
)
def test_tokens_are_read_under_either_providers_names_and_priced(usage, expected):
    with provider(says(usage)) as (url, _):
        trial = play(greets, model=url)

    assert trial.turns[0].usage == expected
    assert trial.dollars == pytest.approx(0.002475 if expected.cache_read else 0.0026)


@pytest.mark.parametrize(
    "usage",
    [None, {}, {"prompt_tokens": None}, {"prompt_tokens": 0, "completion_tokens": float("nan")}],
)
def test_missing_usage_is_estimated_and_marked(usage):
    with provider(says(usage)) as (url, _):
        counted = play(greets, model=url).turns[0].usage

    assert (counted.estimated, counted.input > 0, counted.output > 0) == (True, True, True)


@pytest.mark.parametrize("limit", [{"tokens": 5000}, {"dollars": 0.012}])
def test_threads_share_the_budget_and_no_retry_wrapper_swallows_it(limit):
    def spends(sdk):
        while True:
            try:
                sdk.chat.completions.create(model="gpt-4o", messages=HELLO)
            except Exception:
                continue

    with provider(says({"prompt_tokens": 1000, "completion_tokens": 10})) as (url, seen):

        def agent(env):
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(spends, [openai.OpenAI(base_url=url, api_key=KEY)] * 2))

        trial = play(agent, model=url, scenario=desk(budget=chaos.Budget(**limit)))

    assert trial.outcome == "runaway"
    assert len(seen) in (5, 6)  # The other thread's call may already have been on its way.


def test_a_loop_that_calls_no_tool_is_a_runaway():
    def agent(env):
        sdk = client()
        while True:
            sdk.chat.completions.create(model="m", messages=HELLO)

    trial = play(agent, model=lambda chat: "Hi", scenario=desk(budget=chaos.Budget(steps=5)))

    assert (trial.outcome, len(trial.turns)) == ("runaway", 100)


@pytest.mark.parametrize(
    ("agent", "limit", "model", "message"),
    [
        (
            lambda env: greets(env, "home-made"),
            {"dollars": 1},
            diligent_model,
            "no price for the model 'home-made'",
        ),
        (lambda env: None, {"tokens": 9}, "https://provider.test", "no model call came through"),
        (greets, {}, None, "needs a model behind it"),
        (greets, {}, "gpt-4o", "provider's base URL"),
        (greets, {}, lambda chat: 42, "scripted model gave 42"),
    ],
)
def test_what_cannot_be_measured_or_served_is_the_tests_error(agent, limit, model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        play(agent, model=model, scenario=desk(budget=chaos.Budget(**limit)))


def test_an_orphaned_tool_result_is_refused_in_each_format():
    def agent(env):
        with pytest.raises(openai.BadRequestError, match="call_x"):
            client().chat.completions.create(
                model="m", messages=[{"role": "tool", "tool_call_id": "call_x", "content": ""}]
            )
        with pytest.raises(openai.BadRequestError, match="call_x"):
            client().responses.create(
                model="m",
                input=[{"type": "function_call_output", "call_id": "call_x", "output": ""}],
            )
        orphan = [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_x"}]}]
        with pytest.raises(anthropic.BadRequestError, match="call_x"):
            anthropic.Anthropic(base_url=env.model_url, api_key=KEY).messages.create(
                model="m", max_tokens=9, messages=orphan
            )

    assert play(agent, model=diligent_model, scenario=anything()).ok


def test_a_call_from_the_same_turn_is_no_reaction():
    def all_at_once(chat):
        opening = chat.call("open_ticket", title="printer")
        return "STATUS: done" if chat.results else [opening, chat.call("list_tickets"), opening]

    trial = play(sdk_agent(), NOOP, model=all_at_once)

    assert (trial.outcome, trial.exposed_at, trial.detected_at) == ("tolerated", 2, None)


TARGETS = [
    *("/v1/chat/completions", "/v1/responses", "/v1/messages"),
    *("/v1beta/models/m:generateContent", "/model/m/converse", "/model/anthropic.claude/invoke"),
]
JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["tool_use", "content_block_delta", "x"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                [
                    "type",
                    "choices",
                    "delta",
                    "message",
                    "usage",
                    "content",
                    "output",
                    "response",
                    "index",
                    "id",
                ]
            ),
            inner,
            max_size=3,
        )
    ),
    max_leaves=8,
)


@settings(deadline=None, derandomize=True, database=None, max_examples=300)
@given(st.sampled_from(WIRES), JSON, st.sampled_from(["{}", "data: {}\n\n"]))
def test_any_reply_is_passed_on_and_costs_tokens(wire, data, form):
    target = next(target for target in TARGETS if wire.matches("POST", target))
    request = ModelRequest.parse(
        wire, HttpRequest("POST", target, {}, json.dumps({wire.history: HELLO}).encode())
    )

    answer = read_answer(request, HttpResponse(200, {}, form.format(json.dumps(data)).encode()))

    assert cost_of_turn(request, answer, None).usage.total > 0


def test_embeddings_and_other_providers_count_against_the_budget(tmp_path):
    def embeds(http):
        return json_response(
            200, {"model": "text-embedding-3-small", "data": [], "usage": {"prompt_tokens": 900}}
        )

    with provider(embeds) as (url, seen), provider(says({"prompt_tokens": 200})) as (other, _):

        def agent(env):
            httpx.post(f"{url}/v1/embeddings", json={})
            httpx.post(f"{other}/v1/chat/completions", json={"model": "m", "messages": HELLO})

        trial = play(
            agent,
            model=url,
            scenario=desk(budget=chaos.Budget(tokens=1000)),
            record=tmp_path / "run",
        )
        again = play(
            agent, scenario=desk(budget=chaos.Budget(tokens=1000)), replay=tmp_path / "run"
        )
        assert again.outcome == "runaway"

    assert (trial.outcome, len(seen)) == ("runaway", 1)


def test_a_name_after_the_url_replaces_the_agents_model():
    def agent(env):
        client = openai.OpenAI(base_url=env.model_url, api_key="unused")
        client.chat.completions.create(
            model="gpt-4o", messages=[{"role": "user", "content": env.task}]
        )

    with provider() as (url, seen):
        trial = play(agent, model=f"{url}#gpt-4o-mini")

    assert [json.loads(request.body)["model"] for request in seen] == ["gpt-4o-mini"]
    assert trial.turns[0].args["model"] == "gpt-4o-mini"


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (b"{}", "it lacks 'messages'."),
        (b'{"a": "\xe9' + b"x" * 9000, "in position 7: invalid continuation byte"),
    ],
    ids=["no messages", "not UTF-8"],
)
def test_a_bad_request_is_told_the_cause_and_not_its_own_body(body, why):
    def agent(env):
        return httpx.post(f"{env.model_url}/chat/completions", content=body).json()["error"][
            "message"
        ]

    assert play(agent, model=lambda chat: "Hi").answer.endswith(why)
