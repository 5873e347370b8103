"""A stand-in provider on loopback that takes any method, and an agent that calls it."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

import chaos
from tests.helpdesk import anything

HI = [{"role": "user", "content": "Hi"}]
CHAT = {"model": "gpt-4o", "messages": HI}


@contextmanager
def serving(answer):
    """`answer` is a reply or a function of path and body: JSON, a stream, or (status, JSON)."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            body = json.loads(sent) if sent.startswith(b"{") else sent
            seen.append((self.command, self.path, body))
            reply = answer(self.path, body) if callable(answer) else answer
            status, reply = reply if isinstance(reply, tuple) else (200, reply)
            streams = isinstance(reply, bytes)
            self.send_response_only(status)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            self.end_headers()
            self.wfile.write(reply if streams else json.dumps(reply).encode())

        do_GET = do_POST = do_DELETE = respond

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def completion(model="gpt-4o", **more):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "a"}}
    usage = {"prompt_tokens": 1000, "completion_tokens": 10}
    return {"model": model, "choices": [choice], "usage": usage, **more}


def posts(url, body=CHAT):
    return lambda env: httpx.post(url, json=body).status_code


def play(agent, budget=None, **options):
    return chaos.run(agent, anything(budget=chaos.Budget(**budget or {})), **options).trials[0]
