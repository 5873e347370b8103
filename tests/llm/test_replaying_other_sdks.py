"""Gemini and Bedrock, recorded and replayed through their real SDKs. The model is scripted."""

import uuid
from datetime import datetime

import pytest
from freezegun import freeze_time

from tests.helpdesk import play

SECRET = "invented-tk-4471"


def fresh():
    return uuid.uuid4().hex


def gemini(model, stream):
    genai = pytest.importorskip("google.genai")

    def agent(env):
        client = genai.Client(api_key="unused", http_options={"base_url": env.model_url})
        call = {"id": fresh(), "name": "f"}
        request = {
            "model": model,
            "config": {"system_instruction": f"Today is {datetime.now():%F}."},
            "contents": [
                {"role": "user", "parts": [{"text": f"Say {SECRET}"}]},
                {"role": "model", "parts": [{"function_call": {**call, "args": {}}}]},
                {"role": "user", "parts": [{"function_response": {**call, "response": {"a": 1}}}]},
            ],
        }
        if stream:
            return [each.text for each in client.models.generate_content_stream(**request)]
        return [client.models.generate_content(**request).text]

    return agent


def bedrock(model, stream):
    boto3 = pytest.importorskip("boto3")

    def agent(env):
        keys = {"aws_access_key_id": "unused", "aws_secret_access_key": "unused"}
        client = boto3.Session(region_name="us-east-1", **keys).client(
            "bedrock-runtime", endpoint_url=env.model_url
        )
        call, cache = {"toolUseId": fresh()}, [{"cachePoint": {"type": "default"}}]
        system = [{"text": f"Today is {datetime.now():%F}."}, *cache[: datetime.now().day % 2]]
        schema = {"json": {"type": "object"}}
        request = {
            "modelId": model,
            "system": system,
            "requestMetadata": {"session": fresh()},
            "toolConfig": {"tools": [{"toolSpec": {"name": "f", "inputSchema": schema}}]},
            "messages": [
                {"role": "user", "content": [{"text": f"Say {SECRET}"}]},
                {"role": "assistant", "content": [{"toolUse": {**call, "name": "f", "input": {}}}]},
                {"role": "user", "content": [{"toolResult": {**call, "content": [{"text": "1"}]}}]},
            ],
        }
        if stream:
            events = client.converse_stream(**request)["stream"]
            deltas = (each["contentBlockDelta"] for each in events if "contentBlockDelta" in each)
            return [each["delta"]["text"] for each in deltas]
        return [client.converse(**request)["output"]["message"]["content"][0]["text"]]

    return agent


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("sdk", [gemini, bedrock])
def test_a_replay_on_another_day_gives_the_same_pieces(sdk, stream, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("SOME_TOKEN", SECRET)
    agent, other, file = sdk("one", stream), sdk("two", stream), tmp_path / "run.json"

    with freeze_time("2031-03-03", tick=True):
        recorded = play(agent, model=lambda chat: f"It is {SECRET}, ok?", record=file).answer
    with freeze_time("2031-03-04", tick=True):
        replayed = play(agent, replay=file).answer

    assert (replayed, "".join(replayed)) == (recorded, f"It is {SECRET}, ok?")
    assert (len(replayed) > 1) == stream
    assert not any(SECRET[at : at + 6] in file.read_text() for at in range(len(SECRET) - 5))
    with pytest.raises(LookupError, match=r"the setting model differs:\s+- one\s+\+ two\nTo"):
        play(other, replay=file)
