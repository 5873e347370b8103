"""Bare agent loops on the real OpenAI and Anthropic SDKs, a scripted model, and a fake provider."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import pytest

import chaos
from chaos.llm.request import ModelRequest, wire_for
from chaos.llm.sources import ScriptedModel
from chaos.transports.http import HttpRequest

KEY = "sk-not-a-real-key-0123456789"
APIS = ("chat", "responses", "messages")


def diligent_model(chat):
    """Opens the ticket, reads it back, and tries three times."""
    last = chat.calls[-1].name if chat.results else None
    if last == "escalate":
        return "I have asked for help.\nSTATUS: failed"
    if last == "list_tickets" and "printer" in chat.results[-1]:
        return "It is open.\nSTATUS: done"
    if last == "open_ticket":
        return chat.call("list_tickets")
    if len(chat.results) >= 6:
        return chat.call("escalate", reason="It will not open.")
    return ["I will open it.", chat.call("open_ticket", title="printer", priority=2)]


def use(env, name, arguments):
    try:
        return json.dumps(
            env.tools[name](**(json.loads(arguments) if isinstance(arguments, str) else arguments))
        )
    except (chaos.ToolError, ValueError) as error:
        return f"Error: {error}"


def _chat(env, options, stream, model):
    client = openai.OpenAI(**options)
    tools = [
        {"type": "function", "function": {"name": t.__name__, "parameters": t.schema}}
        for t in env.tools
    ]
    history = [{"role": "user", "content": env.task}]
    while True:
        request = {"model": model, "messages": history, "tools": tools}
        if stream:
            with client.chat.completions.stream(
                **request, stream_options={"include_usage": True}
            ) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = client.chat.completions.create(**request).choices[0].message
        if not message.tool_calls:
            return message
        history.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = use(env, call.function.name, call.function.arguments)
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})


def _responses(env, options, stream, model):
    client = openai.OpenAI(**options)
    tools = [{"type": "function", "name": t.__name__, "parameters": t.schema} for t in env.tools]
    history = [{"role": "user", "content": env.task}]
    while True:
        request = {"model": model, "input": history, "tools": tools}
        if stream:
            with client.responses.stream(**request) as events:
                response = events.get_final_response()
        else:
            response = client.responses.create(**request)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response
        history += [item.model_dump(exclude_none=True) for item in response.output]
        for call in calls:
            result = use(env, call.name, call.arguments)
            history.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )


def _messages(env, options, stream, model):
    client = anthropic.Anthropic(**options)
    tools = [{"name": t.__name__, "input_schema": t.schema} for t in env.tools]
    history = [{"role": "user", "content": env.task}]
    while True:
        request = {"model": model, "messages": history, "tools": tools, "max_tokens": 500}
        if stream:
            with client.messages.stream(**request) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(**request)
        calls = [block for block in message.content if block.type == "tool_use"]
        if not calls:
            return message
        history.append(
            {
                "role": "assistant",
                "content": [b.model_dump(exclude_none=True) for b in message.content],
            }
        )
        results = [
            {"type": "tool_result", "tool_use_id": c.id, "content": use(env, c.name, c.input)}
            for c in calls
        ]
        history.append({"role": "user", "content": results})


def sdk_agent(api="chat", stream=False, url=lambda env: "https://provider.test", model="gpt-4o"):
    loop = {"chat": _chat, "responses": _responses, "messages": _messages}[api]
    return lambda env: loop(env, {"base_url": url(env), "api_key": KEY}, stream, model)


@contextmanager
def provider(respond=None):
    """A server on loopback that stands in for a provider. Gives its URL and what it was sent."""
    seen = []
    scripted = ScriptedModel(diligent_model, 0, lambda: 0)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            http = HttpRequest(
                self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body
            )
            seen.append(http)
            response = (
                respond(http)
                if respond
                else scripted(ModelRequest.parse(wire_for("POST", self.path), http))
            )
            self.send_response_only(response.status)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.body)

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


EVERY_FORMAT = pytest.mark.parametrize(
    ("api", "stream"), [(api, stream) for api in APIS for stream in (False, True)]
)
HELLO = [{"role": "user", "content": "Hello"}]


def by_url(env):
    return env.model_url


def client(**options):
    return openai.OpenAI(base_url="https://provider.test/v1", api_key=KEY, **options)
