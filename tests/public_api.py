"""The documented API as text. `python -m tests.public_api` writes it to public_api.txt."""

import argparse
import ast
import enum
import functools
import importlib
import inspect
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import types
import typing
from pathlib import Path

import chaos
import chaos.agentdojo
import chaos.types
import faults
from chaos.cli.main import COMMANDS
from chaos.llm.request import WIRES

FILE = Path(__file__).with_suffix(".txt")
HEADER = """\
# The API that the manual documents, which tests/test_public_api.py compares with the code.
# Only additions are allowed: a name, a documented member, or a parameter that has a default.
# After one, run: python -m tests.public_api
"""
DOCS = FILE.parents[1] / "docs"
MODULES = (
    chaos,
    faults,
    chaos.mocks,
    chaos.presets,
    chaos.fixes,
    chaos.strategies,
    chaos.agentdojo,
    chaos.types,
)
NOT_CONSTRUCTED = (
    "chaos.Call",
    "chaos.Env",
    "chaos.Result",
    "chaos.Trial",
    "chaos.types.",
    "chaos.agentdojo.",
)
PROTOCOLS = {
    *("__bool__", "__call__", "__contains__", "__float__", "__getattr__", "__getitem__"),
    *("__iter__", "__len__"),
}


def is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.partition(".")[0] in ("chaos", "faults")


def code_words(pages):
    """Return the words that these pages set as code, and the attributes that their examples use."""
    found = set()
    for page in pages:
        parts = page.read_text(encoding="utf-8").split("```")
        found.update(re.findall(r"(?:\.|def )(\w+)", " ".join(parts[1::2])))
        found.update(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", " ".join(parts[::2])))))
    return found


def documented_words():
    """Map each type to the code words of the pages that its row in the table of types links to.

    Under None are those of the whole manual, for the classes that have no row.
    """
    manual = [page for page in DOCS.rglob("*.md") if page.name != "architecture.md"]
    words = {None: code_words(manual)}
    agents = DOCS / "reference" / "agents.md"
    table = agents.read_text(encoding="utf-8").split("\n## Type annotations\n")[1]
    for names, links in re.findall(r"^\| ([^|]+) \|.*\| ([^|]+) \|$", table, re.M):
        paths = re.findall(r"\]\(([\w./-]*)", links)
        pages = {agents.parent / (path or agents.name) for path in paths}
        words |= dict.fromkeys(re.findall(r"`(\w+)`", names), code_words(pages))
    return words


class Listing:
    """The exported names, with those of their members that the manual documents.

    Attributes:
        unexported: The classes of ours that an annotation names and no public module exports.
    """

    def __init__(self):
        self.exported = {
            getattr(module, name): f"{module.__name__}.{name}"
            for module in MODULES
            for name in module.__all__
            if not inspect.ismodule(getattr(module, name))
        }
        self.words = documented_words()
        self.unexported = set()

    def lines(self):
        for value, name in self.exported.items():
            yield from self.entry(name, value)

    def short_name(self, kind):
        return self.exported[kind].rpartition(".")[2]

    def documented(self, kind):
        """Return the documented attributes of an exported class, each with its owner and hint."""
        found = {}
        for owner in filter(is_ours, reversed(kind.__mro__)):
            found |= attributes(owner)
        words = self.words.get(self.short_name(kind), self.words[None])
        is_data = issubclass(kind, dict)  # Every key of a mock's record reaches the agent.
        return {
            name: each
            for name, each in sorted(found.items())
            if name in PROTOCOLS or (not name.startswith("_") and (is_data or name in words))
        }

    def entry(self, name, value):
        yield ""
        if inspect.isfunction(value):
            yield from self.signature(name, value)
        elif not inspect.isclass(value):
            yield f"{name}: {self.hint(value if typing.get_origin(value) else type(value), None)}"
        else:
            bases = [self.hint(base, value) for base in self.bases(value)]
            yield f"class {name}" + f"({', '.join(bases)})" * bool(bases)
            yield from (f"    {line}" for line in self.members(value))

    def bases(self, kind):
        """Yield the public bases. The members of an unexported base count as the class's own."""
        written = vars(kind).get("__orig_bases__", kind.__bases__)
        for base in kind.__bases__ if issubclass(kind, dict) else written:
            origin = typing.get_origin(base) or base
            if is_ours(origin) and origin not in self.exported:
                yield from self.bases(origin)
            elif origin not in (object, typing.Generic, typing.Protocol):
                yield base

    def members(self, kind):
        if issubclass(kind, enum.Enum):
            yield from (f"{member.name} = {member.value!r}" for member in kind)
            return
        constructed = not self.exported[kind].startswith(NOT_CONSTRUCTED)
        if constructed and inspect.isfunction(kind.__init__):
            yield from self.signature("__init__", kind.__init__)
        parents = filter(self.exported.__contains__, kind.__mro__[1:])
        inherited = {name for parent in parents for name in self.documented(parent)}
        for name, (owner, hint) in self.documented(kind).items():
            if name not in inherited:
                yield from self.member(name, owner, hint)

    def member(self, name, owner, hint):
        value = vars(owner).get(name)
        if isinstance(value, property | functools.cached_property):
            getter = value.fget if isinstance(value, property) else value.func
            hint = inspect.get_annotations(getter).get("return") if callable(getter) else None
        elif inspect.isfunction(function := getattr(value, "__func__", value)) and not hint:
            yield from self.signature(name, function)
            return
        yield name + (f": {self.hint(hint, owner)}" if hint else "")

    def signature(self, name, function):
        signature, parts, starred = inspect.signature(function), [], False
        for each in signature.parameters.values():
            if each.name in ("self", "cls") or each.name.startswith("_"):
                continue
            stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
            parts += ["*"] * (each.kind is each.KEYWORD_ONLY and not starred)
            starred = starred or stars == "*" or each.kind is each.KEYWORD_ONLY
            text = stars + each.name
            if each.annotation is not each.empty:
                text += f": {self.hint(each.annotation, function)}"
            parts.append(text + ("" if each.default is each.empty else f" = {shown(each.default)}"))
            parts += ["/"] * (each.kind is each.POSITIONAL_ONLY)
        start = f"{'async ' * inspect.iscoroutinefunction(function)}def {name}("
        returns = signature.return_annotation
        end = ")" if returns in (None, signature.empty) else f") -> {self.hint(returns, function)}"
        if len(line := start + ", ".join(parts) + end) <= 96:
            return [line]
        return [start, *(f"    {part}," for part in parts), end]

    def hint(self, hint, owner):
        """Return an annotation as text that is the same on every version of Python."""
        text = functools.partial(self.hint, owner=owner)
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if isinstance(hint, typing.ForwardRef):
            return text(hint.__forward_arg__)
        if isinstance(hint, str):
            names = namespace(owner.__module__)
            return re.sub(
                r"\w+", lambda w: text(k) if is_ours(k := names.get(w[0])) else w[0], hint
            )
        if isinstance(hint, list):
            return f"[{', '.join(map(text, hint))}]"
        if origin in (typing.Union, types.UnionType):
            return " | ".join(map(text, arguments))
        if origin is typing.Annotated:
            return text(arguments[0])
        if origin is typing.Literal:
            return f"Literal[{', '.join(map(repr, arguments))}]"
        if origin:
            return f"{text(origin)}[{', '.join(map(text, arguments))}]"
        if is_ours(hint) and hint in self.exported:
            return self.short_name(hint)
        if is_ours(hint) and not getattr(hint, "_is_protocol", False):  # Any object may fit one.
            self.unexported.add(hint)
        plain = {None: "None", type(None): "None", ...: "..."}
        return plain.get(hint) or getattr(hint, "__name__", None) or repr(hint)


@functools.cache
def syntax(source):
    return ast.parse(textwrap.dedent(inspect.getsource(source)))


@functools.cache
def namespace(name):
    """Return a module's globals, and what it imports from chaos for type checkers only."""
    module = sys.modules[name]
    imported = {
        each.asname or each.name: getattr(importlib.import_module(node.module), each.name)
        for block in syntax(module).body
        if isinstance(block, ast.If)
        for node in block.body
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "chaos"
        for each in node.names
    }
    return imported | vars(module)


def attributes(kind):
    """Return the class and annotation of each attribute, also those that a method sets on self."""
    hints = dict.fromkeys(vars(kind))
    for node in ast.walk(syntax(kind)):
        match node:
            case ast.AnnAssign(ast.Attribute(ast.Name("self"), name), annotation):
                hints[name] = ast.unparse(annotation)
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                hints.setdefault(name)
    return {name: (kind, hint) for name, hint in (hints | inspect.get_annotations(kind)).items()}


def shown(value):
    if inspect.isfunction(value) or inspect.isclass(value):
        return value.__name__
    return re.sub(r" at 0x\w+", "", repr(value))


def flags(parser):
    for action in parser._actions:
        facts = {"nargs": action.nargs, "choices": action.choices, "default": action.default}
        told = [
            f"{name}={value}" for name, value in facts.items() if value not in (None, False, [], ())
        ]
        told += ["required"] * (action.required and bool(action.option_strings))
        told += ["repeatable"] * isinstance(action, argparse._AppendAction)
        name = " ".join(action.option_strings) or action.dest.upper()
        value = " VALUE" if action.option_strings and action.nargs != 0 else ""
        yield f"    {name}{value}" + f"  ({', '.join(told)})" * bool(told)


def commands():
    for name, command in sorted(COMMANDS.items()):
        command.add_arguments(parser := argparse.ArgumentParser(add_help=False))
        yield f"\npytest-chaos {name}"
        yield from flags(parser)


def plugin():
    def printed(option):
        command = [sys.executable, "-m", "pytest", "-p", "pytest_chaos", option]
        env = os.environ | {
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        with tempfile.TemporaryDirectory() as empty:
            return subprocess.check_output(command, cwd=empty, env=env, text=True)

    usage = printed("--help")
    yield from (f"option {name}" for name in re.findall(r"^  (--chaos[\w-]*)", usage, re.M))
    yield from (f"setting {name}" for name in re.findall(r"^  (chaos\w*) \(", usage, re.M))
    yield from (f"fixture {name}" for name in re.findall(r"^chaos\w*", printed("--fixtures"), re.M))
    yield from re.findall(r"^@pytest.mark.chaos.*?\)", printed("--markers"), re.M)


def routes():
    yield from (f"model: POST {wire.endpoint}" for wire in WIRES)
    for world in chaos.mocks.__all__:
        for name, tool in sorted(getattr(chaos.mocks, world)._chaos_tools.items()):
            yield f"{world}.{name}: {tool.http or f'POST /tools/{name}'}"


def text():
    sections = {
        "Names": Listing().lines(),
        "In pytest": ["", *plugin()],
        "Commands": commands(),
        "HTTP routes": ["", *routes()],
    }
    return HEADER + "".join(
        "\n".join([f"\n## {title}", *lines, ""]) for title, lines in sections.items()
    )


if __name__ == "__main__":
    FILE.write_text(text(), encoding="utf-8")
