"""The command line."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version

from chaos.core.errors import SandboxError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pytest-chaos", description="Fault injection for agents.")
    parser.add_argument("--version", action="version", version=version("pytest-chaos"))
    commands = parser.add_subparsers(required=True, metavar="command")
    image = commands.add_parser("image", help="build the Docker sandbox's image, if it is missing")
    image.set_defaults(command=_image)
    try:
        parser.parse_args(argv).command()
    except SandboxError as error:
        print(f"pytest-chaos: {error}", file=sys.stderr)
        return 1
    return 0


def _image() -> None:
    from chaos.repo.sandbox.image import ensure_image

    print(ensure_image(lambda text: print(text, file=sys.stderr, flush=True)))
