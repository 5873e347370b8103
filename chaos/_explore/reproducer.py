"""Generates the source of a pytest test that reproduces a finding, using the caller's names."""

import inspect
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from chaos.core.fault import Fault
from chaos.core.fault_serialization import literal
from chaos.core.guard import Fix
from chaos.engine.command import Command
from chaos.engine.preset import Preset


@dataclass(frozen=True)
class SourceSnippet:
    text: str
    prelude: str = ""
    """An import, or a comment that says what to define."""


def source_of(value: Any, role: str) -> SourceSnippet:
    """Return an expression for `value`: its importable name if it has one, or else `role`."""
    if isinstance(value, str):
        return SourceSnippet(literal(value))
    namespaces = list(_namespaces(value))
    for module, names in namespaces:
        name = next(
            (n for n, each in list(names.items()) if each is value and n.isidentifier()), ""
        )
        if name and module:
            return SourceSnippet(name, f"from {module} import {name}")
    for _, names in namespaces:
        if name := next((n for n, each in names.items() if each is value and n[0] not in "@_"), ""):
            return SourceSnippet(name, f"# It needs {name}, which cannot be imported.")
    if isinstance(value, Preset) and not value.has_own_env:
        return SourceSnippet(value.source)
    if isinstance(value, Command) and not value.env:
        options = ", on_host=True" * value.on_host + ", calls_model=False" * (not value.calls_model)
        return SourceSnippet(f"chaos.command({literal(list(value.argv))}{options})")
    return SourceSnippet(role, f"# It needs the {role}, under that name.")


def source_of_fixes(fixes: Sequence[Fix]) -> SourceSnippet:
    each = [_source_of_fix(fix) for fix in fixes]
    preludes = sorted({source.prelude for source in each} - {""})
    return SourceSnippet(f"[{', '.join(source.text for source in each)}]", "\n".join(preludes))


def _source_of_fix(fix: Fix) -> SourceSnippet:
    kind, named = type(fix), source_of(fix, "")
    if named.prelude.startswith("from "):
        return named
    if _is_chaos_module(kind.__module__):
        return SourceSnippet(f"chaos.fixes.{fix!r}")
    return SourceSnippet(repr(fix), source_of(kind, kind.__name__).prelude)


def write_test(
    parts: Sequence[SourceSnippet],
    faults: Sequence[Fault],
    options: Mapping[str, SourceSnippet],
    comment: str,
) -> str:
    kinds = [type(fault) for fault in faults]
    builtin = [kind.__module__.partition(".")[0] == "faults" for kind in kinds]
    custom = [
        source_of(kind, kind.__name__)
        for kind, is_builtin in zip(kinds, builtin, strict=True)
        if not is_builtin
    ]
    preludes = sorted({each.prelude for each in (*parts, *options.values(), *custom)} - {""})
    written = (
        re.sub(r"(?<==)ALWAYS\b", "faults.ALWAYS", "faults." * is_builtin + repr(fault))
        for fault, is_builtin in zip(faults, builtin, strict=True)
    )
    arguments = [*(each.text for each in parts), *written]
    arguments += (f"{name}={each.text}" for name, each in options.items())
    if len(faults) > 1:  # A mended agent may never make the call that a later fault is aimed at.
        arguments.append("min_share=0")
    aims = (f"{type(f).__name__} {getattr(f, 'tool', '')} {getattr(f, 'on', 1)}" for f in faults)
    name = "_then_".join(
        re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", aim).removesuffix("_1") for aim in aims
    )
    return "\n".join(
        [
            *("import chaos", "import faults", *preludes, "", ""),
            f"def test_{name.lower()}():",
            f"    # {comment}",
            "    result = chaos.run(",
            *(f"        {argument}," for argument in arguments),
            "    )",
            "",
            "    assert result.pass_rate == 1",
            "",
        ]
    )


def _namespaces(value: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield (module name, namespace) pairs to search for `value`, its own module first.

    The name is "" for a namespace that cannot be imported.
    """
    frames = [each.frame for each in inspect.stack(0)]
    frames = [f for f in frames if not _is_chaos_module(f.f_globals.get("__name__", ""))]
    own_module = getattr(getattr(value, "world", value), "__module__", "")
    callers = [frame.f_globals.get("__name__", "") for frame in frames[:3]]
    for name in dict.fromkeys([own_module, *callers, *sys.modules.copy()]):
        module = sys.modules.get(name)
        # Not isinstance, which a proxy can fool, nor vars(), which would load a lazy module.
        if issubclass(type(module), ModuleType) and not (
            name in ("__main__", "builtins") or _is_chaos_module(name)
        ):
            yield name, object.__getattribute__(module, "__dict__")
    for frame in frames[:3]:
        yield from (("", frame.f_locals), ("", frame.f_globals))


def _is_chaos_module(module: str) -> bool:
    return module.partition(".")[0] == "chaos" and not module.startswith("chaos.data")
