"""The options of `fuzz`, and their validation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chaos._fuzz.given_values import check_values
from chaos._fuzz.result import CHECKS
from chaos.core import validation
from chaos.engine.import_by_name import load

Invariant = Callable[[Any], object]
Invariants = Mapping[str, Invariant] | Sequence[Invariant] | Invariant | str
Hook = Callable[[], Any] | str

EXAMPLES = 100
SECONDS = 5.0
MAX_REPLY = 100_000


@dataclass(frozen=True)
class FuzzOptions:
    examples: int
    seed: int | None
    tools: tuple[str, ...] | None
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    skip: tuple[str, ...]
    invariants: Mapping[str, Invariant]
    seconds: float
    max_reply: int
    values: Mapping[str, list[Any]]
    hooks: Mapping[str, Any]
    """Those of `reset` and `snapshot` that were given."""
    connection: Mapping[str, Any]
    """Those of `env` and `headers` that were given."""


def make_options(
    *,
    examples: int = EXAMPLES,
    seed: int | None = None,
    tools: Sequence[str] | None = None,
    reads: Sequence[str] = (),
    writes: Sequence[str] = (),
    skip: Sequence[str] = (),
    invariants: Invariants = (),
    seconds: float = SECONDS,
    max_reply: int = MAX_REPLY,
    values: Mapping[str, Sequence[Any]] | None = None,
    reset: Hook | None = None,
    snapshot: Hook | None = None,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> FuzzOptions:
    validation.whole("examples", examples, least=1)
    if seed is not None:
        validation.whole("seed", seed, least=0)
    validation.positive("seconds", seconds)
    validation.whole("max_reply", max_reply, least=1)
    skipped = validation.texts("skip", skip)
    for name in skipped:
        validation.one_of("A name in skip", name, CHECKS)
    if set(skipped) == set(CHECKS):
        raise ValueError("skip names every check, so nothing could be found. Leave one on.")
    return FuzzOptions(
        examples,
        seed,
        None if tools is None else validation.texts("tools", tools),
        validation.texts("reads", reads),
        validation.texts("writes", writes),
        skipped,
        _by_name(invariants),
        seconds,
        max_reply,
        check_values({} if values is None else values),
        {
            name: load(hook, [Path.cwd()]) if isinstance(hook, str) else hook
            for name, hook in (("reset", reset), ("snapshot", snapshot))
            if hook is not None
        },
        {name: given for name, given in (("env", env), ("headers", headers)) if given},
    )


def _by_name(given: Any) -> dict[str, Invariant]:
    if isinstance(given, str):
        given = load(given, [Path.cwd()])
    if not isinstance(given, Mapping):
        listed = list(given) if isinstance(given, Iterable) else [given]
        names = [getattr(each, "__name__", "") for each in listed]
        given = {
            name if name.isidentifier() and names.count(name) == 1 else f"number {number}": each
            for number, (name, each) in enumerate(zip(names, listed, strict=True), 1)
        }
    for name, each in given.items():
        validation.function(f"The invariant {name!r}", each, "world")
    return dict(given)
