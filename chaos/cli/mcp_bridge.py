"""Serve a trial's MCP URL over stdio."""

import argparse
import os
import signal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.url.startswith(("http://", "https://")):
        raise ValueError(f"{arguments.url!r} is not a URL. Give env.mcp_url, or $CHAOS_MCP_URL.")
    from chaos.adapters.mcp_bridge import Bridge

    # An orderly shutdown would wait for the requests that are under way.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, frame: os._exit(128 + number))
    Bridge(arguments.url).serve()
    return 0
