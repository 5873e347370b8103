"""Serve a trial's MCP URL over stdio."""

import argparse

from chaos.doors.mcp_sdk import require_sdk


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.url.startswith(("http://", "https://")):
        raise ValueError(f"{arguments.url!r} is no URL. Give env.mcp_url, or $CHAOS_MCP_URL.")
    require_sdk()
    import asyncio

    from chaos.doors.mcp import bridge

    asyncio.run(bridge(arguments.url))
    return 0
