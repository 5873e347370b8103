"""Serve a trial's MCP URL over stdio."""

import argparse

from chaos.doors.mcp_sdk import require_sdk


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url")


def run(arguments: argparse.Namespace) -> int:
    require_sdk()
    import asyncio

    from chaos.doors.mcp import bridge

    asyncio.run(bridge(arguments.url))
    return 0
