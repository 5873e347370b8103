"""Forwards the MCP messages on this process's stdio to a trial's URL, and back."""

import json
import os
import sys
import threading
from concurrent.futures import Future, wait
from functools import partial

from chaos.adapters.mcp_channel import Pending
from chaos.adapters.mcp_http import HttpChannel
from chaos.core import threads
from chaos.core.documents import parse_json
from chaos.transports.mcp import protocol
from chaos.transports.mcp.protocol import Json, Requester, RpcReply, part

_LAST_REPLIES_SECONDS = 2


class Bridge:
    def __init__(self, url: str) -> None:
        self._channel = HttpChannel(url, {protocol.BRIDGE_HEADER: "1"}, lambda name: {})
        self._channel.listeners.append(self._hear)
        self._writing = threading.Lock()
        self._cancellations: dict[str, Json | None] = {}
        self._under_way: set[Future[None]] = set()

    def serve(self) -> None:
        """Forward until stdin closes. The process ends if the connection to the trial does."""
        for line in filter(bytes.strip, sys.stdin.buffer):
            try:
                self._take(part(parse_json(line)))
            except ValueError as error:
                self._write(
                    protocol.response(None, protocol.error(protocol.PARSE_ERROR, str(error)))
                )
        wait(list(self._under_way), _LAST_REPLIES_SECONDS)
        with self._writing:
            self._channel.close()
            os._exit(0)  # Threads may still wait for replies, which nobody would read.

    def _take(self, message: Json) -> None:
        method, params = message.get("method"), message.get("params")
        if method == "notifications/cancelled":
            if (key := repr(part(params).get("requestId"))) in self._cancellations:
                self._cancellations[key] = params
        elif method is None or "id" not in message:
            self._channel.send(message)
        else:
            self._cancellations[key := repr(message["id"])] = None
            caller = Requester(message["id"], self._hear, partial(self._cancellations.get, key))
            pending = self._channel.start(method, params, caller, self._hear)
            if method == "initialize":  # The next request needs its session.
                self._finish(pending)
                self._channel.listen()
                return
            self._under_way.add(finishing := threads.in_thread(partial(self._finish, pending)))
            finishing.add_done_callback(self._under_way.discard)

    def _finish(self, pending: Pending) -> None:
        try:
            reply = self._channel.finish(pending)
            if reply.http and not reply.is_json_rpc:
                reply = _as_json_rpc(reply)
            self._write(protocol.response(pending.caller.id, reply))
        except protocol.Cancelled:
            pass
        except (OSError, ValueError) as error:
            with self._writing:
                print(f"pytest-chaos: the tools cannot be reached: {error}", file=sys.stderr)
                sys.stderr.flush()
                os._exit(2)
        finally:
            self._cancellations.pop(repr(pending.caller.id), None)

    def _hear(self, message: Json, answer: object) -> None:
        self._write(message)

    def _write(self, message: Json) -> None:
        with self._writing:
            sys.stdout.buffer.write(json.dumps(message).encode() + b"\n")
            sys.stdout.buffer.flush()


def _as_json_rpc(reply: RpcReply) -> RpcReply:
    assert reply.http is not None
    if reply.http.status in (404, 410):
        raise ConnectionError(reply.reason)
    data = {"status": reply.http.status, "retry_after": reply.http.retry_after}
    return protocol.error(protocol.INTERNAL_ERROR, reply.reason, data=data)
