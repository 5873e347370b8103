"""`python -m benchmarks [name...]`. Each module here that has `measure()` is a benchmark."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable

import benchmarks
from benchmarks.comparison import Comparison, hardware, table
from chaos.core.errors import SandboxError


def find() -> dict[str, Callable[[], Iterable[Comparison]]]:
    names = (each.name for each in pkgutil.iter_modules(benchmarks.__path__))
    modules = {n: importlib.import_module(f"benchmarks.{n}") for n in names if n != "__main__"}
    return {name: each.measure for name, each in modules.items() if hasattr(each, "measure")}


def main() -> None:
    known = find()
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("name", nargs="*", help=f"any of {', '.join(known)}; by default, all")
    names = parser.parse_args().name or list(known)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"{unknown[0]!r} is no benchmark. Choose from {', '.join(known)}.")
    for name in names:
        try:
            print(f"## {name}\n\n{table(known[name]())}\n", flush=True)
        except SandboxError as error:
            sys.exit(f"{name} could not be measured. {error}")
    print(hardware())


if __name__ == "__main__":
    main()
