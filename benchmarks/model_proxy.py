"""The time that the model proxy adds to a stream, against the same provider reached directly."""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from benchmarks.comparison import Comparison

_MOST_ADDED = 0.005
_PACES = {"a chunk a millisecond": 0.001, "all chunks at once": 0.0}
_Timing = tuple[float, float]
"""The seconds to a stream's first chunk, and to its end."""


def measure(chunks: int = 200, calls: int = 5, rounds: int = 7) -> Iterator[Comparison]:
    with _provider() as url:
        for kind in ("sync", "async"):
            for pace, gap in _PACES.items():
                request = {"chunks": chunks, "gap": gap}
                timings: dict[str, list[_Timing]] = {}
                for _ in range(rounds):
                    for way in ("directly", "in process", "through `env.model_url`"):
                        timings.setdefault(way, []).extend(_play(url, kind, way, request, calls))
                direct = _medians(timings.pop("directly"))
                for way, each in timings.items():
                    first, whole = _medians(each)
                    if gap:
                        what = f"Added to the first chunk, {kind}, {way}"
                        yield Comparison(
                            what, first - direct[0], "the limit", _MOST_ADDED, Fraction(1)
                        )
                    what = f"A whole stream, {pace}, {kind}, {way}"
                    yield Comparison(what, whole, "directly", direct[1], Fraction(11, 10))


def _medians(timings: list[_Timing]) -> list[float]:
    return [statistics.median(column) for column in zip(*timings, strict=True)]


def _play(url: str, kind: str, way: str, request: dict[str, Any], calls: int) -> list[_Timing]:
    """Time some calls on one client, after one that opens its connection."""
    import openai

    import chaos

    timings: list[_Timing] = []
    asked: Any = {
        "model": "gpt-4o",
        "messages": [{"role": "user", "content": "Count."}],
        "stream": True,
        "extra_body": request,
    }

    def note(began: float, arrivals: list[float]) -> None:
        timings.append((arrivals[0] - began, time.perf_counter() - began))
        assert len(arrivals) == request["chunks"] + 1

    def base(env: Any) -> Any:
        return url if way in ("directly", "in process") else env.model_url

    def sync_agent(env: Any) -> None:
        with openai.OpenAI(base_url=base(env), api_key="unused") as client:
            for _ in range(1 + calls):
                began = time.perf_counter()
                note(began, [time.perf_counter() for _ in client.chat.completions.create(**asked)])

    async def async_agent(env: Any) -> None:
        async with openai.AsyncOpenAI(base_url=base(env), api_key="unused") as client:
            for _ in range(1 + calls):
                began = time.perf_counter()
                stream = await client.chat.completions.create(**asked)
                note(began, [time.perf_counter() async for _ in stream])

    if way == "directly":
        sync_agent(None) if kind == "sync" else asyncio.run(async_agent(None))
    else:
        talk = chaos.Scenario(chaos.World, "Talk.", goal=lambda world, answer: answer == "no")
        agent = sync_agent if kind == "sync" else async_agent
        (trial,) = chaos.run(agent, talk, model=url).trials
        assert (trial.error, len(trial.turns)) == (None, 1 + calls)
    return timings[1:]


@contextmanager
def _provider() -> Iterator[str]:
    """Serve from another process, which shares no interpreter lock with the client."""
    command = [sys.executable, "-m", __name__]
    root = Path(__file__).parents[1]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response_only(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        began = time.perf_counter()
        for number in range(1, 1 + request["chunks"]):
            self._send(choices=[{"index": 0, "delta": {"content": f" {number}"}}])
            if (wait := began + number * request["gap"] - time.perf_counter()) > 0:
                time.sleep(wait)
        self._send(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
        if request.get("stream_options"):
            self._send(choices=[], usage={"prompt_tokens": 9, "completion_tokens": 200})
        self.wfile.write(b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n")

    def _send(self, **fields: object) -> None:
        head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o"}
        event = f"data: {json.dumps(head | fields)}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()
