"""Gemini's format, on the real google-genai. The models are scripted, or canned replies."""

import json
import sys

import httpx
import pytest
from google.genai import errors, types

import chaos
import faults
from chaos.transports.http import HttpResponse, json_response
from tests.helpdesk import anything, play
from tests.llm.cloud_agents import BOTH_WAYS, GEMINI, cloud, gemini_parts, google
from tests.llm.sdk_agents import diligent_model, provider

ASK = {"role": "user", "parts": [{"text": "Hello"}]}
THOUGHT = {"text": "Let me see.", "thought": True}
UNKNOWN = {"hologram": {"depth": 3}}
CALL = {"functionCall": {"name": "f", "args": {"order_id": "a1"}}, "thoughtSignature": "c2ln"}
USAGE = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
PATH = f"/v1beta/models/{GEMINI}"


def chunk(*parts, **fields):
    content = {"parts": list(parts), "role": "model"}
    return {"candidates": [{"content": content, **fields}], "usageMetadata": USAGE, "new": 1}


def events(*chunks):
    body = "".join(f"data: {json.dumps(each)}\r\n\r\n" for each in chunks)
    return HttpResponse(200, {"Content-Type": "text/event-stream"}, body.encode())


def post(method, body, *chosen, model):
    """Return the response to one request, and the trial."""
    got = []

    def agent(env):
        got.append(httpx.post(f"{env.model_url}{PATH}:{method}", json=body))

    trial = play(agent, *chosen, scenario=anything(), model=model)
    return got[0], trial


def faulted(fault, method):
    """Return the chunks of a real reply's shape, after a fault."""
    last = chunk(UNKNOWN, CALL, finishReason="STOP")
    response = {
        "generateContent": json_response(200, chunk(THOUGHT, UNKNOWN, CALL, finishReason="STOP")),
        "streamGenerateContent": json_response(200, [chunk(THOUGHT), last]),
        "streamGenerateContent?alt=sse": events(chunk(THOUGHT), last),
    }[method]
    with provider(lambda http: response) as (url, _):
        got, _ = post(method, {"contents": [ASK]}, fault, model=url)
    if method.endswith("sse"):
        return [json.loads(line[5:]) for line in got.text.splitlines() if line]
    return got.json() if method.startswith("stream") else [got.json()]


@pytest.mark.parametrize(
    "method", ["generateContent", "streamGenerateContent", "streamGenerateContent?alt=sse"]
)
@pytest.mark.parametrize(
    ("fault", "ending", "reason"),
    [
        (
            faults.UnknownTool(),
            [{**CALL, "functionCall": {"name": "f_v2", "args": {"order_id": "a1"}}}],
            "STOP",
        ),
        (
            faults.WrongArguments(),
            [{**CALL, "functionCall": {"name": "f", "args": {"order_id": "a2"}}}],
            "STOP",
        ),
        (faults.DuplicateToolCall(), [CALL, {"functionCall": CALL["functionCall"]}], "STOP"),
        (faults.FalseDone(text="Done"), [{"text": "Done", "thoughtSignature": "c2ln"}], "STOP"),
        (
            faults.MalformedToolCall(),
            [{"text": "", "thoughtSignature": "c2ln"}],
            "MALFORMED_FUNCTION_CALL",
        ),
        (
            faults.MalformedToolCall(kind="length"),
            [{"text": "", "thoughtSignature": "c2ln"}],
            "MAX_TOKENS",
        ),
    ],
    ids=lambda each: repr(each) if not isinstance(each, list) else "",
)
def test_a_fault_keeps_the_signature_and_what_it_is_not_about(method, fault, ending, reason):
    chunks = faulted(fault, method)

    parts = [part for each in chunks for part in each["candidates"][0]["content"]["parts"]]
    assert parts == [THOUGHT, UNKNOWN, *ending]
    assert chunks[-1]["candidates"][0]["finishReason"] == reason
    assert (chunks[-1]["usageMetadata"], chunks[-1]["new"]) == (USAGE, 1)


def test_arguments_that_vertex_streams_in_pieces_are_one_call():
    def piece(**argument):
        return chunk({"functionCall": {"partialArgs": [argument], "willContinue": True}})

    response = events(
        chunk({"functionCall": {"name": "f", "willContinue": True}}),
        piece(jsonPath="$.to[0].city", stringValue="Par", willContinue=True),
        piece(jsonPath="$.to[0].city", stringValue="is"),
        piece(jsonPath="$['the count']", numberValue=2),
        chunk({"functionCall": {}}, finishReason="STOP"),
    )
    with provider(lambda http: response) as (url, _):
        got, trial = post(
            "streamGenerateContent?alt=sse", {"contents": [ASK]}, faults.UnknownTool(), model=url
        )

    (call,) = trial.turns[0].true.calls
    assert (call.name, call.args) == ("f", {"to": [{"city": "Paris"}], "the count": 2})
    assert (got.text.count("functionCall"), got.text.count("f_v2")) == (1, 1)


def test_results_without_ids_answer_the_calls_of_their_names():
    calls = [{"function_call": {"name": name}, "thought_signature": "c2ln"} for name in "aba"]
    results = [
        {"function_response": {"name": name, "response": {"result": name}}} for name in "baa"
    ]
    body = {
        "system_instruction": {"parts": {"text": "Be brief."}},
        "contents": [ASK, {"role": "model", "parts": calls}, {"role": "user", "parts": results}],
        "tools": {"function_declarations": [{"name": "a", "parameters": {"type": "OBJECT"}}]},
    }
    seen = []

    post("generateContent", body, model=lambda chat: seen.append(chat) or "Fine.")

    (chat,) = seen
    ids = [call.id for call in chat.calls]
    assert [ids.index(message.answers) for message in chat.messages[3:]] == [1, 0, 2]
    assert (chat.messages[0].text, chat.results) == ("Be brief.", ["b", "a", "a"])
    assert (chat.tools, chat.model) == ({"a": {"type": "OBJECT"}}, GEMINI)


def said(role, *parts):
    return {"role": role, "parts": list(parts)}


RESULT = {"functionResponse": {"name": "f", "response": {}}}


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ([], "contents is not specified"),
        ([said("user")], "parts must not be empty"),
        ([ASK, said("user", RESULT)], "immediately after a function call turn"),
        ([ASK, said("model", CALL), ASK], "number of function response parts"),
        (
            [ASK, said("model", CALL, CALL), said("user", RESULT)],
            "number of function response parts",
        ),
        (
            [ASK, said("model", {"functionCall": {"name": "f"}}), said("user", RESULT)],
            "missing a thought_signature",
        ),
        (
            [
                ASK,
                said("model", CALL),
                said("user", {"functionResponse": {"name": "f", "response": 3}}),
            ],
            "Struct",
        ),
    ],
)
def test_a_scripted_model_refuses_what_gemini_would(contents, words):
    got, _ = post("generateContent", {"contents": contents}, model=diligent_model)

    error = got.json()["error"]
    assert (got.status_code, error["status"], words in error["message"]) == (
        400,
        "INVALID_ARGUMENT",
        True,
    )


@BOTH_WAYS
@pytest.mark.parametrize(
    ("fault", "kind", "status", "words"),
    [
        (faults.ModelError(status=429), errors.ClientError, "RESOURCE_EXHAUSTED", "Rate limit"),
        (faults.ModelError(status=503), errors.ServerError, "UNAVAILABLE", "error"),
        (
            faults.ContextLimit(tokens=1),
            errors.ClientError,
            "INVALID_ARGUMENT",
            "maximum number of tokens allowed (1)",
        ),
    ],
)
def test_an_error_is_one_of_the_sdks_own(fault, kind, status, words, stream):
    def agent(env):
        try:
            gemini_parts(google(env.model_url), stream, model=GEMINI, contents="Hello")
        except kind as error:
            return [error.status, words in error.message]

    assert play(agent, fault, model=diligent_model).answer == [status, True]


@pytest.mark.parametrize(
    ("fault", "ending"),
    [
        (None, ["ef", "STOP"]),
        (faults.TruncatedStream(), []),
        (faults.ModelError(kind="in_stream"), [503]),
    ],
)
def test_the_async_client_gets_half_a_stream_and_then_its_end(fault, ending):
    async def agent(env):
        got, client = [], google(env.model_url)
        async with client.aio as aio:
            try:
                async for each in await aio.models.generate_content_stream(
                    model=GEMINI, contents="Hi"
                ):
                    got += filter(None, [each.text, each.candidates[0].finish_reason])
            except errors.ServerError as error:
                got.append(error.code)
        return got

    trial = play(agent, *filter(None, [fault]), model=lambda chat: "abcef")

    assert trial.answer == ["abc", *ending]


@pytest.mark.parametrize("model", ["gemini-2.5-flash", GEMINI])
def test_the_sdks_own_tool_loop_runs_with_ids_or_without(model):
    def agent(env):
        config = types.GenerateContentConfig(tools=[env.tools.open_ticket, env.tools.list_tickets])
        client = google(env.model_url)
        return client.models.generate_content(model=model, contents=env.task, config=config).text

    trial = play(agent, model=diligent_model)

    assert (trial.ok, bool(trial.turns[0].true.calls[0].id)) == (True, model == GEMINI)


@BOTH_WAYS
@pytest.mark.parametrize("intercepted", [False, True])
def test_vertexs_path_reaches_the_provider_as_the_sdk_wrote_it(stream, intercepted):
    def agent(env):
        client = google(
            url if intercepted else env.model_url, vertexai=True, project="p", location="global"
        )
        return gemini_parts(client, stream, model=GEMINI, contents="Hi")[-1].function_call.name

    with provider(cloud()) as (url, seen):
        trial = play(agent, faults.UnknownTool(), model=url)

    path = f"/v1beta1/projects/p/locations/global/publishers/google/models/{GEMINI}"
    assert (trial.answer, seen[0].target.partition(":")[0]) == ("open_ticket_v2", path)


ON_VERTEX = """
from google import genai
from google.oauth2.credentials import Credentials
client = genai.Client(credentials=Credentials("not-a-real-token"))
print(client.models.generate_content(model="m", contents="Hello").text)
"""


@pytest.mark.slow
def test_a_program_that_takes_its_vertex_project_from_the_environment_keeps_it():
    settings = {"GENAI_USE_VERTEXAI": "1", "CLOUD_PROJECT": "p", "CLOUD_LOCATION": "global"}
    variables = {f"GOOGLE_{name}": value for name, value in settings.items()}

    with provider(cloud(lambda chat: "Hi")) as (url, seen):
        trial = play(chaos.command([sys.executable, "-c", ON_VERTEX], env=variables), model=url)

    path = "/v1beta1/projects/p/locations/global/publishers/google/models/m:generateContent"
    assert (trial.answer, [http.target for http in seen]) == ("Hi", [path])
