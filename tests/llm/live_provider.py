"""A server on loopback that stands in for a provider, and can stream, stall and hang up."""

import itertools
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

import chaos

DROP, STALL = object(), object()
SUMS = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda _, answer: answer == "42")
SOON = {"Retry-After-Ms": "1"}


@contextmanager
def live_provider(respond, stream_type="text/event-stream"):
    """`respond(number, body)` gives JSON, (status, JSON, headers), or the parts of a stream.

    `DROP` and `STALL` may stand for a response or a part. Yields the base URL and the bodies sent.
    """
    seen, numbers, over = [], itertools.count(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            raw = self.rfile.read(int(self.headers["Content-Length"]))
            seen.append(body := json.loads(raw) if raw.startswith(b"{") else raw)
            said = respond(next(numbers), body)
            if self.fails(said):
                return
            said = (200, said, {}) if isinstance(said, dict) else said
            status, parts, headers = 200, said, {"Content-Type": stream_type}
            if isinstance(said, tuple):
                status, parts = said[0], [json.dumps(said[1]).encode()]
                headers = {"Content-Type": "application/json", **said[2]}
            self.send_response_only(status)
            for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
                self.send_header(name, value)
            self.end_headers()
            for part in parts:
                if self.fails(part):
                    return
                self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
            self.wfile.write(b"0\r\n\r\n")

        def fails(self, part):
            if part is STALL:
                over.wait(30)
            self.close_connection = part is DROP or part is STALL
            return self.close_connection

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            over.set()
            server.shutdown()


def pause(seconds):
    threading.Event().wait(seconds)


def event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def delta(finish=None, **fields):
    return event({"id": "c", "choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def ending(finish="stop"):
    return [delta(finish), b"data: [DONE]\n\n"]


def error(status, message="Try later.", headers=SOON):
    return status, {"error": {"message": message}}, headers


def calculates(body):
    """A scripted model that calls the tool until it has seen 42."""
    function = {"name": "calculate", "arguments": '{"expression": "6 * 7"}'}
    call = {"id": f"call_{len(body['messages'])}", "type": "function", "function": function}
    done = body["messages"][-1]["content"] == "42"
    message = {"role": "assistant", **({"content": "42"} if done else {"tool_calls": [call]})}
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}


CLIENT = httpx.Client(trust_env=False)


def ask(url, messages, timeout=5):
    body = {"model": "gpt-4o", "messages": messages}
    response = CLIENT.post(f"{url}/chat/completions", json=body, timeout=timeout)
    return response.raise_for_status().json()["choices"][0]["message"]


def looping_agent(url=None, tries=1, timeout=5):
    def agent(env):
        messages = [{"role": "user", "content": env.task}]
        while True:
            for left in reversed(range(tries)):
                try:
                    message = ask(url or env.model_url, messages, timeout)
                    break
                except httpx.HTTPError:
                    if not left:
                        raise
            if "tool_calls" not in message:
                return message["content"]
            try:
                result = str(env.tools.calculate("6 * 7"))
            except chaos.ToolError as failure:
                result = str(failure)
            answers = message["tool_calls"][0]["id"]
            messages += [message, {"role": "tool", "tool_call_id": answers, "content": result}]

    return agent
