"""Writing a failure as a test, with the names under which the caller knows its parts."""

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


@dataclass(frozen=True)
class SourceSnippet:
    text: str
    prelude: str = ""
    """An import, or a comment that says what to define."""


def source_of(value: Any, role: str) -> SourceSnippet:
    if isinstance(value, str):
        return SourceSnippet(literal(value))
    spaces = list(_namespaces(value))
    for module, names in spaces:
        name = next(
            (n for n, each in list(names.items()) if each is value and n.isidentifier()), ""
        )
        if name and module:
            return SourceSnippet(name, f"from {module} import {name}")
    for _, names in spaces:
        if name := next((n for n, each in names.items() if each is value and n[0] not in "@_"), ""):
            return SourceSnippet(name, f"# It needs {name}, which cannot be imported.")
    if isinstance(value, Command) and not value.env:
        return SourceSnippet(
            f"chaos.command({literal(list(value.argv))}{', on_host=True' * value.on_host})"
        )
    return SourceSnippet(role, f"# It needs the {role}, under that name.")


def source_of_fixes(fixes: Sequence[Fix]) -> SourceSnippet:
    each = [_source_of_fix(fix) for fix in fixes]
    preludes = sorted({source.prelude for source in each} - {""})
    return SourceSnippet(f"[{', '.join(source.text for source in each)}]", "\n".join(preludes))


def _source_of_fix(fix: Fix) -> SourceSnippet:
    kind, named = type(fix), source_of(fix, "")
    if named.prelude.startswith("from "):
        return named
    if _is_ours(kind.__module__):
        return SourceSnippet(f"chaos.fixes.{fix!r}")
    return SourceSnippet(repr(fix), source_of(kind, kind.__name__).prelude)


def write_test(
    parts: Sequence[SourceSnippet],
    faults: Sequence[Fault],
    options: Mapping[str, SourceSnippet],
    about: str,
) -> str:
    kinds = [type(fault) for fault in faults]
    ours = [kind.__module__.partition(".")[0] == "faults" for kind in kinds]
    own = [
        source_of(kind, kind.__name__) for kind, known in zip(kinds, ours, strict=True) if not known
    ]
    preludes = sorted({each.prelude for each in (*parts, *options.values(), *own)} - {""})
    written = (
        re.sub(r"(?<==)ALWAYS\b", "faults.ALWAYS", "faults." * known + repr(fault))
        for fault, known in zip(faults, ours, strict=True)
    )
    arguments = [*(each.text for each in parts), *written]
    arguments += (f"{name}={each.text}" for name, each in options.items())
    aims = (f"{type(f).__name__} {getattr(f, 'tool', '')} {getattr(f, 'on', 1)}" for f in faults)
    name = "_then_".join(
        re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", aim).removesuffix("_1") for aim in aims
    )
    return "\n".join(
        [
            *("import chaos", "import faults", *preludes, "", ""),
            f"def test_{name.lower()}():",
            f"    # {about}",
            "    result = chaos.run(",
            *(f"        {argument}," for argument in arguments),
            "    )",
            "",
            "    assert result.pass_rate == 1",
            "",
        ]
    )


def _namespaces(value: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each with its module's name, if it can be imported. The value's own module comes first."""
    frames = [each.frame for each in inspect.stack(0)]
    frames = [f for f in frames if not _is_ours(f.f_globals.get("__name__", ""))]
    home = getattr(getattr(value, "world", value), "__module__", "")
    callers = [frame.f_globals.get("__name__", "") for frame in frames[:3]]
    for name in dict.fromkeys([home, *callers, *sys.modules.copy()]):
        module = sys.modules.get(name)
        # Not isinstance, which a proxy can fool, nor vars(), which would load a lazy module.
        if issubclass(type(module), ModuleType) and not (
            name in ("__main__", "builtins") or _is_ours(name)
        ):
            yield name, object.__getattribute__(module, "__dict__")
    for frame in frames[:3]:
        yield from (("", frame.f_locals), ("", frame.f_globals))


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "chaos" and not module.startswith("chaos.data")
