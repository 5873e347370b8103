"""The public API as text. `python -m tests.public_api` writes it to public_api.txt."""

import argparse
import ast
import enum
import functools
import inspect
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import types
import typing
from collections import Counter
from pathlib import Path

import chaos
import faults
from chaos.cli.main import COMMANDS
from chaos.core.conversation import Conversation
from chaos.llm.request import WIRES
from chaos.repo.fault_planting import PlantingRepo
from chaos.repo.standalone import Repo
from chaos.transports.python import Tools

FILE = Path(__file__).with_suffix(".txt")
HEADER = """\
# The public API, which tests/test_public_api.py compares with the code.
# Only additions are allowed: a name, a member, or a parameter that has a default.
# After one, run: python -m tests.public_api
"""
MODULES = (chaos, faults, chaos.mocks, chaos.fixes, chaos.strategies)
NOT_CONSTRUCTED = (chaos.Call, chaos.Env, chaos.Result, chaos.Trial)
# No annotation leads to these: env.tools, and what scripted models, chaos_repo and repo faults get.
UNANNOTATED = (Tools, Conversation, Repo, PlantingRepo)
PROTOCOLS = {
    *("__bool__", "__call__", "__contains__", "__float__", "__getattr__", "__getitem__"),
    *("__iter__", "__len__"),
}


def is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.partition(".")[0] in ("chaos", "faults")


class Listing:
    """It follows annotations, to find the types that users get back but cannot import."""

    def __init__(self):
        self.exported = {
            getattr(module, name): f"{module.__name__}.{name}"
            for module in MODULES
            for name in module.__all__
            if not inspect.ismodule(getattr(module, name))
        }
        self.reached = dict.fromkeys(UNANNOTATED)

    def lines(self):
        for value, name in self.exported.items():
            yield from self.entry(name, value)
        yield "\n## Types that are given to users, who do not construct them"
        listed = {}
        while waiting := [kind for kind in self.reached if kind not in listed]:
            for kind in waiting:
                listed[kind] = list(self.entry(kind.__name__, kind))
        names = Counter(kind.__name__ for kind in listed)
        for kind, lines in sorted(listed.items(), key=lambda item: item[1]):
            lines[1] += f"  # in {kind.__module__.split('.')[1]}" * (names[kind.__name__] > 1)
            yield from lines

    def entry(self, name, value):
        yield ""
        if inspect.isfunction(value):
            yield from self.signature(name, value)
        elif not inspect.isclass(value):
            yield f"{name}: {type(value).__name__}"
        else:
            bases = [self.hint(base, value) for base in self.bases(value)]
            yield f"class {name}" + f"({', '.join(bases)})" * bool(bases)
            yield from (f"    {line}" for line in self.members(value))

    def bases(self, kind):
        """Our own unexported bases may come and go, so their members count as the class's."""
        written = vars(kind).get("__orig_bases__", kind.__bases__)
        for base in kind.__bases__ if issubclass(kind, dict) else written:
            origin = typing.get_origin(base) or base
            if is_ours(origin) and origin not in self.exported:
                yield from self.bases(origin)
            elif origin not in (object, typing.Generic):
                yield base

    def members(self, kind):
        if issubclass(kind, enum.Enum):
            yield from (f"{member.name} = {member.value!r}" for member in kind)
            return
        constructed = kind in self.exported and kind not in NOT_CONSTRUCTED
        if constructed and inspect.isfunction(kind.__init__):
            yield from self.signature("__init__", kind.__init__)
        bases = [typing.get_origin(base) or base for base in self.bases(kind)]
        found = {}
        for owner in filter(is_ours, reversed(kind.__mro__)):
            found |= attributes(owner)
        ours = (owner for base in bases for owner in base.__mro__ if is_ours(owner))
        inherited = {name for owner in ours for name in attributes(owner)}
        for name, (owner, hint) in sorted(found.items()):
            if name not in inherited and (not name.startswith("_") or name in PROTOCOLS):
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
        """The same text on every Python. A hint in quotes is read in its owner's module."""
        text = functools.partial(self.hint, owner=owner)
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if isinstance(hint, typing.ForwardRef):
            return text(hint.__forward_arg__)
        if isinstance(hint, str):
            names = vars(sys.modules[owner.__module__])
            for word in re.findall(r"\w+", hint):
                if is_ours(names.get(word)):
                    text(names[word])
            return hint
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
        if is_ours(hint) and hint not in self.exported and hint.__name__[0] != "_":
            self.reached[hint] = None
        plain = {None: "None", type(None): "None", ...: "..."}
        return plain.get(hint) or getattr(hint, "__name__", None) or repr(hint)


@functools.cache
def attributes(kind):
    """Each name's class and annotation, also of those that a method sets on self."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(kind)))
    hints = dict.fromkeys(vars(kind))
    for node in ast.walk(tree):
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
