"""Worlds that put a real server behind the faults."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from chaos.adapters.external_world import make_world
from chaos.adapters.state_parts import with_state
from chaos.core import validation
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
        reset: As for `function_world`, like `snapshot`, `restore` and `state`.
    """
    from chaos.core.extras import require_sdk

    require_sdk()
    from chaos.adapters.mcp_client import McpConnection, tool_method

    external = with_state(ExternalState(reset, snapshot, restore), state)
    connection = McpConnection(command_or_url, env)
    names = [tool.name for tool in connection.tools]
    reads = validation.texts("reads", reads)
    for name in reads:
        validation.one_of("A name in reads", name, names)
    tools = [tool_method(connection, tool, tool.name in reads) for tool in connection.tools]
    return make_world("McpWorld", external, tools)
