"""Write a starter test."""

import argparse
import shlex
from importlib.resources import files
from pathlib import Path

_NAME = "test_agent_chaos.py"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = f"a file or folder; by default {_NAME}, in tests/ if there is one"
    parser.add_argument("path", nargs="?", type=Path, help=about)


def run(arguments: argparse.Namespace) -> int:
    path = arguments.path or Path("tests" if Path("tests").is_dir() else ".")
    path = path if path.suffix == ".py" else path / _NAME
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(files("chaos.cli").joinpath("starter.txt").read_text(encoding="utf-8"))
    except OSError as error:
        raise ValueError(
            f"{path} was not written: {error.strerror}. Name another: pytest-chaos init FILE.py"
        ) from None
    print(f"Wrote {path}. Put your agent in it, and run: pytest {shlex.quote(str(path))}")
    return 0
