"""Worlds that put a real server behind the faults."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from chaos.adapters.external_world import make_world
from chaos.core import validation
from chaos.core.external_state import ExternalState
from chaos.core.world import World


def http_world(
    url: str,
    *,
    reset: Callable[[], object] | None = None,
    snapshot: Callable[[], Any] | None = None,
    restore: Callable[[Any], object] | None = None,
) -> type[World]:
    """A real HTTP server. Each route is a tool, named like "POST /charges"; GET and HEAD read.

    The agent's httpx calls to `url` are intercepted, and other clients use `env.http_url`. The
    other arguments are those of `function_world`.
    """
    parts = urlsplit(url) if isinstance(url, str) else None
    if parts is None or parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(
            f'http_world needs a base URL, such as "http://127.0.0.1:8000", not {url!r}.'
        )
    external = ExternalState(reset, snapshot, restore, upstream=url.rstrip("/"))
    return make_world("HttpWorld", external, {"base_url": url})


def mcp_world(
    command_or_url: str | Sequence[str],
    *,
    reads: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    reset: Callable[[], object] | None = None,
    snapshot: Callable[[], Any] | None = None,
    restore: Callable[[Any], object] | None = None,
) -> type[World]:
    """A real MCP server, which is started or reached now, and kept until Python exits.

    Args:
        command_or_url: A command for a stdio server, or a streamable HTTP URL.
        reads: Tools that change nothing, besides those with the read-only hint.
        env: Variables for a stdio server, which inherits almost none.
        reset: As for `function_world`, like `snapshot` and `restore`.
    """
    from chaos.core.extras import require_sdk

    require_sdk()
    from chaos.adapters.mcp_client import McpConnection, tool_method

    external = ExternalState(reset, snapshot, restore)
    connection = McpConnection(command_or_url, env)
    names = [tool.name for tool in connection.tools]
    reads = validation.texts("reads", reads)
    for name in reads:
        validation.one_of("A name in reads", name, names)
    members = {
        f"tool_{i}": tool_method(connection, tool, tool.name in reads)
        for i, tool in enumerate(connection.tools)
    }
    return make_world("McpWorld", external, members)
