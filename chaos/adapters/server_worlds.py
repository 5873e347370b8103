"""Worlds that put a real server behind the faults."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from chaos.adapters.external_world import make_world
from chaos.adapters.state_parts import with_state
from chaos.core import validation
from chaos.core.equality import same
from chaos.core.errors import checked_headers
from chaos.core.external_state import ExternalState
from chaos.core.world import World

if TYPE_CHECKING:
    from chaos.transports.apis.recognition import ReadTest


def http_world(
    url: str,
    *,
    reads: "str | ReadTest | Sequence[str | ReadTest]" = (),
    reset: Callable[[], object] | None = None,
    snapshot: Callable[[], Any] | None = None,
    restore: Callable[[Any], object] | None = None,
    state: object = None,
) -> type[World]:
    """A real HTTP server. Each route is a tool, named like "POST /charges"; GET and HEAD read.

    Args:
        url: The agent's calls to it are intercepted in process. A program uses `env.http_url`.
        reads: More requests that change nothing, besides the known reads of AWS, GraphQL and
            JSON-RPC: routes, operations, globs of either, or functions of the request.
        reset: As for `function_world`, like `snapshot`, `restore` and `state`.
    """
    from chaos.transports.apis.recognition import Reads

    parts = urlsplit(url) if isinstance(url, str) else None
    if parts is None or parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(
            f'http_world needs a base URL, such as "http://127.0.0.1:8000", not {url!r}.'
        )
    external = with_state(
        ExternalState(reset, snapshot, restore, upstream=url.rstrip("/"), reads=Reads.parse(reads)),
        state,
    )
    return make_world("HttpWorld", external, base_url=url)


def mcp_world(
    command_or_url: str | Sequence[str],
    *,
    reads: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    reset: Callable[[], object] | None = None,
    snapshot: Callable[[], Any] | None = None,
    restore: Callable[[Any], object] | None = None,
    state: object = None,
) -> type[World]:
    """A real MCP server, which is started or reached now, and kept until Python exits.

    Args:
        command_or_url: A command for a stdio server, or a streamable HTTP URL.
        reads: Tools that change nothing, besides those with the read-only hint.
        env: Variables for a stdio server, which inherits almost none.
        headers: Headers for each request to a URL, such as Authorization. They count as secrets.
        reset: As for `function_world`, like `snapshot`, `restore` and `state`.
    """
    __tracebackhide__ = True  # With --showlocals, pytest would print the credentials.
    from chaos.adapters.mcp_client import McpConnection

    external = with_state(
        ExternalState(reset, snapshot, restore), state, lambda: connection.stopped()
    )
    reads = validation.texts("reads", reads)
    try:
        headers = checked_headers(headers or {})
    except TypeError:  # Its message quotes them.
        raise TypeError("headers must map names to single lines of ASCII text.") from None
    around_restart = partial(_keeping_state, external)
    connection: McpConnection = McpConnection(
        command_or_url, env or {}, headers, reads, around_restart
    )
    try:
        for name in reads:
            if not connection.tools_may_change or validation.is_near(name, connection.definitions):
                validation.one_of("A name in reads", name, connection.definitions)
    except ValueError:
        connection.close()
        raise
    external.mcp_servers = (connection,)
    tools = [connection.tool_for(each).function for each in connection.definitions.values()]
    return make_world("McpWorld", external, tools)


@contextmanager
def _keeping_state(external: ExternalState) -> Iterator[None]:
    """Put back what a server loses by a restart, if `snapshot=` shows that it has lost anything."""
    before = external.take()
    is_steady = same(before, external.take())
    yield
    if is_steady and not same(before, external.take()):
        if external.restore:
            external.put_back(before)
        else:
            external.start_afresh()
