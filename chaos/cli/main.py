"""The command line."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version

from chaos.core.errors import SandboxError
from chaos.doors.mcp_sdk import require_sdk


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pytest-chaos", description="Fault injection for agents.")
    parser.add_argument("--version", action="version", version=version("pytest-chaos"))
    commands = parser.add_subparsers(required=True, metavar="command")
    image = commands.add_parser("image", help="build the Docker sandbox's image, if it is missing")
    image.set_defaults(command=_image)
    bridge = commands.add_parser("mcp-bridge", help="serve a trial's MCP URL over stdio")
    bridge.add_argument("url")
    bridge.set_defaults(command=_bridge)
    arguments = vars(parser.parse_args(argv))
    try:
        arguments.pop("command")(**arguments)
    except (SandboxError, ImportError) as error:
        print(f"pytest-chaos: {error}", file=sys.stderr)
        return 1
    return 0


def _image() -> None:
    from chaos.repo.sandbox.image import ensure_image

    print(ensure_image(lambda text: print(text, file=sys.stderr, flush=True)))


def _bridge(url: str) -> None:
    require_sdk()
    import asyncio

    from chaos.doors.mcp import bridge

    asyncio.run(bridge(url))
