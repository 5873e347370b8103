"""Bare agent loops on the real google-genai and boto3, and a Bedrock that checks signatures."""

import functools
import hashlib
import hmac
import json
import re
from urllib.parse import quote

import boto3
import pytest
from botocore.config import Config
from google import genai
from google.genai import types

from chaos.llm.request import ModelRequest, wire_for
from chaos.llm.sources import ScriptedModel
from chaos.transports.http import HttpResponse
from tests.llm.sdk_agents import by_url, diligent_model, use

GOOGLE_KEY = "AIza-not-a-real-key-0123456789"
ACCESS_KEY, SECRET_KEY = "AKIANOTAREALKEY01234", "not/a/real/secret/0123456789"
SESSION_TOKEN = "not-a-real-session-token-0123456789"
GEMINI, CLAUDE = "gemini-3-flash-preview", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"

CLOUDS = pytest.mark.parametrize("api", ["gemini", "converse"])
BOTH_WAYS = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@functools.cache
def _tls():
    import ssl

    return ssl.create_default_context()  # The SDK would load the certificates for each client.


def google(url, http=None, **options):
    tls = {
        "client_args": {"verify": _tls()},
        "async_client_args": {"verify": _tls(), "ssl": _tls()},
    }
    http_options = {"base_url": url, **tls, **(http or {})}
    return genai.Client(api_key=GOOGLE_KEY, http_options=http_options, **options)


@functools.cache
def _session():
    return boto3.Session(ACCESS_KEY, SECRET_KEY, SESSION_TOKEN, "eu-west-1")


def bedrock(url, **config):
    return _session().client("bedrock-runtime", endpoint_url=url, config=Config(**config))


def gemini_parts(client, stream, **request):
    if stream:
        chunks = list(client.models.generate_content_stream(**request))
    else:
        chunks = [client.models.generate_content(**request)]
    return [part for chunk in chunks for part in chunk.parts or ()]


def converse_blocks(client, stream, **request):
    if not stream:
        return client.converse(**request)["output"]["message"]["content"]
    blocks = {}
    for event in client.converse_stream(**request)["stream"]:
        if start := event.get("contentBlockStart"):
            call = {**start["start"]["toolUse"], "input": ""}
            blocks[start["contentBlockIndex"]] = {"toolUse": call}
        elif more := event.get("contentBlockDelta"):
            block = blocks.setdefault(more["contentBlockIndex"], {"text": ""})
            if "toolUse" in block:
                block["toolUse"]["input"] += more["delta"]["toolUse"]["input"]
            else:
                block["text"] += more["delta"].get("text", "")
    for call in (block["toolUse"] for block in blocks.values() if "toolUse" in block):
        call["input"] = json.loads(call["input"])
    return list(blocks.values())


def _gemini(env, url, stream, model):
    client = google(url, {"retry_options": {"attempts": 3}})
    declared = [{"name": t.__name__, "parameters_json_schema": t.schema} for t in env.tools]
    config = {"tools": [{"function_declarations": declared}]}
    history = [types.UserContent(env.task)]
    while True:
        parts = gemini_parts(client, stream, model=model or GEMINI, contents=history, config=config)
        calls = [part.function_call for part in parts if part.function_call]
        if not calls:
            return "".join(part.text or "" for part in parts)
        results = [
            types.Part.from_function_response(
                name=call.name, response={"result": use(env, call.name, call.args)}
            )
            for call in calls
        ]
        history += [types.ModelContent(parts), types.UserContent(results)]


def _converse(env, url, stream, model):
    client = bedrock(url)
    specs = [
        {"toolSpec": {"name": t.__name__, "inputSchema": {"json": t.schema}}} for t in env.tools
    ]
    history = [{"role": "user", "content": [{"text": env.task}]}]
    while True:
        request = {"modelId": model or CLAUDE, "messages": history, "toolConfig": {"tools": specs}}
        blocks = converse_blocks(client, stream, **request)
        calls = [block["toolUse"] for block in blocks if "toolUse" in block]
        if not calls:
            return "".join(block["text"] for block in blocks)
        results = [
            {"toolUseId": c["toolUseId"], "content": [{"text": use(env, c["name"], c["input"])}]}
            for c in calls
        ]
        history += [
            {"role": "assistant", "content": blocks},
            {"role": "user", "content": [{"toolResult": result} for result in results]},
        ]


def cloud_agent(api, stream=False, url=by_url, model=None):
    loop = {"gemini": _gemini, "converse": _converse}[api]
    return lambda env: loop(env, url(env), stream, model)


def has_valid_signature(http):
    """Check Signature Version 4 as AWS's documentation gives it, without botocore."""
    found = re.fullmatch(
        rf"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/(\S+), SignedHeaders=(\S+), Signature=(\w+)",
        http.headers.get("authorization", ""),
    )
    if not found or http.headers.get("x-amz-security-token") != SESSION_TOKEN:
        return False
    scope, names, signature = found.groups()
    if not {"host", "x-amz-date", "x-amz-security-token"} <= set(names.split(";")):
        return False
    lines = "".join(f"{name}:{http.headers.get(name)}\n" for name in names.split(";"))
    digest = hashlib.sha256(http.body).hexdigest()
    canonical = "\n".join(["POST", quote(http.target), "", lines, names, digest])
    text = ["AWS4-HMAC-SHA256", http.headers["x-amz-date"], scope]
    text.append(hashlib.sha256(canonical.encode()).hexdigest())
    key = f"AWS4{SECRET_KEY}".encode()
    for part in (*scope.split("/"), "\n".join(text)):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


def cloud(model=diligent_model):
    """What a loopback provider answers: a scripted model, behind a check of AWS's signature."""
    scripted = ScriptedModel(model, 0, lambda: 0)

    def respond(http):
        is_bearer = http.headers.get("authorization") == f"Bearer {SESSION_TOKEN}"
        if http.target.startswith("/model/") and not (is_bearer or has_valid_signature(http)):
            headers = {"x-amzn-ErrorType": "InvalidSignatureException"}
            return HttpResponse(403, headers, b'{"message": "The signature does not match."}')
        return scripted(ModelRequest.parse(wire_for("POST", http.target), http))

    return respond
