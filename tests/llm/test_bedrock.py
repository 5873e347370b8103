"""Converse and its signatures, on the real boto3. The models are scripted, or canned replies."""

import dataclasses
import json
import sys

import httpx
import pytest
from botocore.eventstream import EventStreamBuffer
from botocore.exceptions import ClientError, EventStreamError
from hypothesis import given, settings
from hypothesis import strategies as st

import chaos
import faults
from chaos.core import secrets
from chaos.llm.aws_event_stream import CONTENT_TYPE, read_frames, write_frame
from chaos.transports.http import HttpResponse
from tests.engine.test_command import make_scenario
from tests.helpdesk import play
from tests.llm.cloud_agents import (
    ACCESS_KEY,
    BOTH_WAYS,
    CLAUDE,
    GOOGLE_KEY,
    SECRET_KEY,
    SESSION_TOKEN,
    bedrock,
    cloud,
    cloud_agent,
    converse_blocks,
)
from tests.llm.sdk_agents import diligent_model, provider

ASK = {"role": "user", "content": [{"text": "Hello"}]}
TOOLS = {"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": {"type": "object"}}}}]}
CALLED = {
    "role": "assistant",
    "content": [{"toolUse": {"toolUseId": "a", "name": "f", "input": {}}}],
}
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_SESSION_TOKEN": SESSION_TOKEN,
}


def answered(*content):
    return {
        "role": "user",
        "content": [{"toolResult": {"toolUseId": "a", "content": list(content)}}],
    }


@settings(max_examples=50, deadline=None)
@given(
    st.lists(st.tuples(st.dictionaries(st.text(max_size=9), st.text()), st.binary()), min_size=1),
    st.data(),
)
def test_botocore_reads_our_frames_and_a_cut_one_is_left_out(frames, data):
    stream = b"".join(write_frame(*frame) for frame in frames)
    buffer = EventStreamBuffer()
    buffer.add_data(stream)

    assert [(each.headers, each.payload) for each in buffer] == list(read_frames(stream)) == frames
    assert list(read_frames(stream[: -data.draw(st.integers(1, 15))])) == frames[:-1]


def test_a_fault_in_a_stream_keeps_the_reasoning_and_the_servers_own_tool():
    def delta(index, **change):
        return {"contentBlockDelta": {"contentBlockIndex": index, "delta": change}}

    def start(index, **call):
        return {"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": call}}}

    before = [
        {"messageStart": {"role": "assistant"}},
        delta(0, reasoningContent={"text": "Hm."}),
        delta(0, reasoningContent={"signature": "sig"}),
        start(1, toolUseId="s", name="search", type="server_tool_use"),
        delta(1, toolUse={"input": "{}"}),
    ]
    usage = {"metadata": {"usage": {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}}}
    call = [start(2, toolUseId="a", name="f"), delta(2, toolUse={"input": '{"n": 1}'})]
    sent = [*before, *call, {"messageStop": {"stopReason": "tool_use"}}, usage]
    body = b"".join(
        write_frame({":message-type": "event", ":event-type": kind}, json.dumps(payload).encode())
        for event in sent
        for kind, payload in event.items()
    )

    def agent(env):
        return list(
            bedrock(env.model_url).converse_stream(modelId=CLAUDE, messages=[ASK])["stream"]
        )

    with provider(lambda http: HttpResponse(200, {"Content-Type": CONTENT_TYPE}, body)) as (url, _):
        trial = play(agent, faults.FalseDone(text="ab"), model=url)

    text = [delta(2, text="a"), delta(2, text="b"), {"contentBlockStop": {"contentBlockIndex": 2}}]
    assert trial.answer == [*before, *text, {"messageStop": {"stopReason": "end_turn"}}, usage]
    assert ([each.name for each in trial.turns[0].true.calls], trial.tokens) == (["f"], 10)


@pytest.mark.parametrize(
    ("kind", "whole", "streamed"),
    [("cut", "malformed_tool_use", "tool_use"), ("length", "max_tokens", "max_tokens")],
)
def test_a_cut_call_has_the_stop_reason_that_fits(kind, whole, streamed):
    def agent(env):
        client, request = bedrock(env.model_url), {"modelId": CLAUDE, "messages": [ASK]}
        *_, stop, _ = client.converse_stream(**request)["stream"]
        return [client.converse(**request)["stopReason"], stop["messageStop"]["stopReason"]]

    trial = play(agent, faults.MalformedToolCall(kind=kind, times=2), model=diligent_model)

    assert trial.answer == [whole, streamed]


@pytest.mark.parametrize(
    ("fault", "name", "attempts"),
    [
        (faults.ModelError(status=429, times=9), "ThrottlingException", 3),
        (faults.ModelError(status=500, times=9), "InternalServerException", 3),
        (faults.ModelError(status=503, times=9), "ServiceUnavailableException", 3),
        (faults.ModelError(status=403, times=9), "AccessDeniedException", 1),
        (faults.ContextLimit(tokens=1), "ValidationException", 1),
    ],
)
def test_an_error_is_one_of_the_sdks_own_and_is_retried_like_it(fault, name, attempts):
    def agent(env):
        client = bedrock(env.model_url, retries={"mode": "standard"})
        try:
            client.converse(modelId=CLAUDE, messages=[ASK])
        except ClientError as error:
            return type(error).__name__

    trial = play(agent, fault, model=diligent_model)

    assert (trial.answer, len(trial.turns)) == (name, attempts)


@pytest.mark.parametrize("intercepted", [False, True])
def test_boto3_notices_a_severed_stream(intercepted):
    with provider(cloud()) as (url, _):
        agent = cloud_agent("converse", True, lambda env: url if intercepted else env.model_url)
        trial = play(agent, faults.TruncatedStream(kind="severed"), model=url)

    assert trial.error.startswith("ProtocolError")


def test_an_error_in_a_stream_is_an_exception_frame():
    def agent(env):
        try:
            converse_blocks(bedrock(env.model_url), True, modelId=CLAUDE, messages=[ASK])
        except EventStreamError as error:
            return error.response["Error"]["Code"]

    trial = play(agent, faults.ModelError(kind="in_stream"), model=diligent_model)

    assert trial.answer == "serviceUnavailableException"


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (
            {"messages": [ASK, CALLED, ASK], "toolConfig": TOOLS},
            "Expected toolResult blocks at messages.2",
        ),
        ({"messages": [answered()], "toolConfig": TOOLS}, "exceeds the number of toolUse blocks"),
        ({"messages": [ASK, CALLED, answered()]}, "toolConfig field must be defined"),
        (
            {"messages": [ASK, CALLED, answered({"json": []})], "toolConfig": TOOLS},
            "Provide a json object",
        ),
        ({"messages": [{"role": "user", "content": [{"text": ""}]}]}, "is blank"),
        ({"messages": [{"role": "user", "content": []}]}, "is empty"),
    ],
)
def test_a_scripted_model_refuses_what_bedrock_would(request_, words):
    def agent(env):
        return bedrock(env.model_url).converse(modelId=CLAUDE, **request_)

    error = play(agent, model=diligent_model).error

    assert (error.startswith("ValidationException"), words in error) == (True, True)


@BOTH_WAYS
def test_an_unchanged_request_keeps_its_own_signature(stream):
    """It is signed over a header that a new signature would leave out."""

    def agent(env):
        client = bedrock(url)
        client.meta.events.register(
            "before-sign", lambda request, **_: request.headers.add_header("mine", "1")
        )
        return converse_blocks(client, stream, modelId=CLAUDE, messages=[ASK])

    with provider(cloud(lambda chat: "Hi")) as (url, seen):
        trial = play(agent, model=url)

    assert (trial.answer, len(trial.turns)) == ([{"text": "Hi"}], 1)
    assert ";mine;" in seen[0].headers["authorization"]


def test_an_intercepted_request_that_is_changed_is_signed_again():
    with provider(cloud()) as (url, seen):
        trial = play(
            cloud_agent("converse", url=lambda env: url), faults.ContextLoss(on=2), model=url
        )

    assert (trial.error, [len(json.loads(http.body)["messages"]) for http in seen]) == (
        None,
        [1, 1, 3, 5],
    )


def signed_elsewhere(env):
    signature = f"Credential={ACCESS_KEY}/20260101/eu-west-1/bedrock/aws4_request, Signature=00"
    headers = {"Authorization": f"AWS4-HMAC-SHA256 {signature}"}
    url = f"{env.model_url}/model/m/converse"
    return httpx.post(url, json={"messages": [ASK]}, headers=headers).status_code


def test_credentials_that_botocore_did_not_use_are_read_from_the_environment(monkeypatch):
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)

    with provider(cloud()) as (url, _):
        assert play(signed_elsewhere, model=url).answer == 200


def test_a_request_is_never_signed_with_someone_elses_credentials(monkeypatch):
    for name, value in {**CREDENTIALS, "AWS_ACCESS_KEY_ID": "AKIASOMEONEELSE01234"}.items():
        monkeypatch.setenv(name, value)

    with (
        provider(cloud()) as (url, seen),
        pytest.raises(ValueError, match="credentials that signed it"),
    ):
        play(signed_elsewhere, model=url)
    assert seen == []


def test_a_bearer_token_passes_as_it_is(monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", SESSION_TOKEN)

    with provider(cloud()) as (url, seen):
        assert play(cloud_agent("converse"), model=f"{url}#other").ok

    assert {http.headers["authorization"] for http in seen} == {f"Bearer {SESSION_TOKEN}"}


def test_signatures_do_not_push_a_secret_out_of_those_that_are_redacted():
    secrets.remember(["an-early-secret-0123"])

    for number in range(300):
        header = f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/x, Signature={number:064}"
        secrets.remember_request("/", {"authorization": header})

    assert {"an-early-secret-0123", ACCESS_KEY} <= set(secrets.known())


BOTO3 = f"""
import boto3
reply = boto3.client("bedrock-runtime", "eu-west-1").converse(modelId="m", messages=[{ASK}])
print(reply["output"]["message"]["content"][0]["text"])
"""
GENAI = """
from google import genai
client = genai.Client()
print(client.models.generate_content(model="m", contents="Hello").text)
"""


@pytest.mark.slow
@pytest.mark.parametrize("program", [BOTO3, GENAI], ids=["boto3", "google-genai"])
def test_a_programs_sdk_finds_a_scripted_model_with_no_credentials(program):
    trial = play(chaos.command([sys.executable, "-c", program]), model=lambda chat: "Hi")

    assert (trial.answer, len(trial.turns)) == ("Hi", 1)


def test_a_programs_request_is_signed_again_with_the_credentials_it_was_given():
    with provider(cloud(lambda chat: "Hi")) as (url, _):
        trial = play(chaos.command([sys.executable, "-c", BOTO3], env=CREDENTIALS), model=url)

    assert trial.answer == "Hi"


INSIDE = f"""
import json, os
from urllib.request import Request, urlopen

def post(url, body, headers):
    return urlopen(Request(url, json.dumps(body).encode(), headers)).status

e = os.environ
bearer = {{"Authorization": "Bearer " + e["AWS_BEARER_TOKEN_BEDROCK"]}}
post(e["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] + "/model/m/converse", {{"messages": [{ASK}]}}, bearer)
key, contents = {{"x-goog-api-key": e["GEMINI_API_KEY"]}}, {{"contents": [{{"parts": [{{"text": "Hi"}}]}}]}}
post(e["GOOGLE_GEMINI_BASE_URL"] + "/v1beta/models/m:generateContent", contents, key)
print(e["AWS_REGION"], e["GEMINI_API_KEY"], "AWS_SECRET_ACCESS_KEY" in e)
"""


@pytest.mark.slow
def test_the_hosts_credentials_are_used_for_a_sandbox_and_stay_outside(
    tmp_path, isolated, monkeypatch
):
    for name, value in {
        **CREDENTIALS,
        "GOOGLE_API_KEY": GOOGLE_KEY,
        "AWS_REGION": "eu-west-1",
    }.items():
        monkeypatch.setenv(name, value)
    scenario = dataclasses.replace(make_scenario(tmp_path), sandbox=isolated)

    with provider(cloud()) as (url, seen):
        trial = play(chaos.command([sys.executable, "-c", INSIDE]), scenario=scenario, model=url)

    assert trial.answer == "eu-west-1 supplied-by-the-model-proxy False"
    assert seen[1].headers["x-goog-api-key"] == GOOGLE_KEY


@pytest.mark.parametrize("api", ["converse", "invoke"])
def test_a_secret_in_a_recorded_stream_is_masked_and_its_frames_still_read(
    api, tmp_path, monkeypatch
):
    def agent(env):
        client = bedrock(env.model_url)
        if api == "converse":
            return len(converse_blocks(client, True, modelId=CLAUDE, messages=[ASK])[0]["text"])
        body = json.dumps({"messages": [{"role": "user", "content": "Hello"}]})
        stream = client.invoke_model_with_response_stream(modelId=CLAUDE, body=body)["body"]
        events = [json.loads(event["chunk"]["bytes"]) for event in stream]
        return sum(len(event.get("delta", {}).get("text", "")) for event in events)

    path, secret = tmp_path / "r.json", "a-password-0123"
    monkeypatch.setenv("SHOP_PASSWORD", secret)
    with provider(cloud(lambda chat: secret + "." * 50)) as (url, _):
        assert play(agent, model=url, record=path).answer == len(secret) + 50

    assert play(agent, replay=path).answer == len(secret) + 50
    monkeypatch.delenv("SHOP_PASSWORD")

    assert play(agent, replay=path).answer == len("[redacted]") + 50
    assert secret not in path.read_text()
