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
        raise ValueError(f"{arguments.url!r} is not a URL. Give env.mcp_url, or $CHAOS_MCP_URL.")
    try:
        require_sdk()
    except ImportError:
        _report_missing_sdk(arguments.url)
        raise
    import asyncio

    from chaos.transports.mcp import bridge

    # An orderly shutdown would wait for a line on stdin.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, frame: os._exit(128 + number))
    asyncio.run(bridge(arguments.url))
    return 0


def _report_missing_sdk(url: str) -> None:
    """Make one request, so that the run fails for the missing SDK and the agent is not blamed."""
    import httpx

    with suppress(httpx.HTTPError, httpx.InvalidURL):
        httpx.post(url, trust_env=False)
