"""Serve a trial's MCP URL over stdio."""

import argparse
import os
import signal
from contextlib import suppress

from chaos.core.extras import require_sdk


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.url.startswith(("http://", "https://")):
        raise ValueError(f"{arguments.url!r} is no URL. Give env.mcp_url, or $CHAOS_MCP_URL.")
    try:
        require_sdk()
    except ImportError:
        _knock(arguments.url)
        raise
    import asyncio

    from chaos.transports.mcp import bridge

    # Leaving in good order would wait for a line on stdin.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, frame: os._exit(128 + number))
    asyncio.run(bridge(arguments.url))
    return 0


def _knock(url: str) -> None:
    """Make the MCP transport fail the run for the missing SDK, so the agent is not blamed."""
    import httpx

    with suppress(httpx.HTTPError, httpx.InvalidURL):
        httpx.post(url, trust_env=False)
