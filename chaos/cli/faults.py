"""List the faults, or show one fault's settings."""

import argparse
import dataclasses
import inspect
import sys
import textwrap
from collections import defaultdict

from chaos.core import validation
from chaos.core.fault import Fault, ModelFault, RepoFault, ToolFault
from chaos.core.fault_entry_points import load_catalogues
from chaos.core.fault_serialization import literal

_WIDTH = 100
_FAMILIES = ("writes", "queues", "errors", "data", "model", "repos")
_BASES = (Fault, ToolFault, ModelFault, RepoFault)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="a fault, such as SilentNoop")


def run(arguments: argparse.Namespace) -> int:
    kinds, warnings = load_catalogues(Fault)
    for warning in warnings:
        print(f"pytest-chaos: {warning}", file=sys.stderr)
    found = {name: kind for name, kind in kinds.items() if kind not in _BASES}
    if arguments.name is None:
        _list(found)
        return 0
    wanted = arguments.name.lower()
    named = [name for name in found if f".{name.lower()}".endswith(f".{wanted}")]
    if not named:
        hint = validation.nearest(arguments.name, [kind.__name__ for kind in found.values()])
        raise ValueError(f"There is no fault {arguments.name!r}. {hint}")
    print("\n\n".join(_describe(name, found[name]) for name in named))
    return 0


def _list(found: dict[str, type[Fault]]) -> None:
    families = defaultdict(list)
    for name, kind in sorted(found.items()):
        families[kind.family].append((name.removeprefix("faults."), _summary(kind)))
    column = max((len(name) for rows in families.values() for name, _ in rows), default=0)
    for family in dict.fromkeys([*(f for f in _FAMILIES if f in families), *sorted(families)]):
        print(family.capitalize())
        print(*(_row(name, about, column) for name, about in families[family]), "", sep="\n")
    print("For one fault's settings: pytest-chaos faults NAME")


def _describe(name: str, kind: type[Fault]) -> str:
    from docstring_parser import parse

    about: dict[str, str] = {}
    for each in reversed(kind.__mro__):
        about |= {p.arg_name: p.description or "" for p in parse(_doc(each)).params}
    fields = [field for field in dataclasses.fields(kind) if field.init]
    shared = {"on", "times", "probability", "where", "tier"}
    fields.sort(key=lambda field: (bool(field.kw_only), field.name in shared))
    rows = [(_setting(field), about.get(field.name, "")) for field in fields]
    column = min(max(len(setting) for setting, _ in rows), 30)
    doc = parse(_doc(kind))
    tier = kind.default_tier and f"Its default tier is {kind.default_tier}."
    if isinstance(inspect.getattr_static(kind, "default_tier"), property):
        tier = "Its default tier depends on its settings."
    parts = filter(None, [_summary(kind), doc.long_description, tier])
    text = [textwrap.fill(" ".join(part.split()), _WIDTH) for part in parts]
    table = "\n".join(_row(setting, words, column) for setting, words in rows)
    return "\n\n".join([f"{name} ({kind.family})", *text, table])


def _doc(kind: type) -> str:
    text = vars(kind).get("__doc__") or ""
    # For a class with no docstring, @dataclass makes one of its signature.
    return "" if text.startswith(f"{kind.__name__}(") else inspect.cleandoc(text)


def _summary(kind: type[Fault]) -> str:
    return _doc(kind).partition("\n")[0]


def _setting(field: "dataclasses.Field[object]") -> str:
    if field.default_factory is not dataclasses.MISSING:
        return f"{field.name}={literal(field.default_factory())}"
    required = field.default is dataclasses.MISSING
    return field.name if required else f"{field.name}={literal(field.default)}"


def _row(name: str, about: str, column: int) -> str:
    indent = " " * (column + 4)
    lines = textwrap.wrap(" ".join(about.split()), _WIDTH - len(indent))
    gap = "  " if len(name) <= column else f"\n{indent}"
    return (f"  {name:<{column}}{gap}" + f"\n{indent}".join(lines)).rstrip()
