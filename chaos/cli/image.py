"""Build the Docker sandbox's image, if it is missing."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    from chaos.sandbox.default_image import ensure_image

    print(ensure_image(lambda text: print(text, file=sys.stderr, flush=True)))
    return 0
