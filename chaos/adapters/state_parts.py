"""Turns a world's `state=` into its `reset`, `snapshot` and `restore` hooks."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from chaos.adapters.containers import CONTAINERS, LiveContainer, is_dict_of_containers
from chaos.adapters.state_file import AroundReset, StateFile
from chaos.core import threads
from chaos.core.external_state import ExternalState
from chaos.core.extras import is_instance, require
from chaos.core.patches import SharedPatch
from chaos.core.world_copy import detached


@dataclass(frozen=True)
class StatePart:
    """One place that holds state. It has `restore`, or else `reset`."""

    snapshot: Callable[[], Any]
    restore: Callable[[Any], object] | None
    reset: Callable[[], object] = lambda: None
    opened: AbstractContextManager[object] = nullcontext()  # noqa: RUF009


def with_state(
    external: ExternalState, state: object, around_file_reset: AroundReset = nullcontext
) -> ExternalState:
    """Return `external` with hooks for `state`. Its own `reset` runs after that of the state."""
    if state is None:
        return external
    if external.snapshot:
        raise TypeError(
            "state= takes the place of snapshot= and restore=. To keep those, make them a part of "
            'it: state={"db": engine, "other": SimpleNamespace(snapshot=..., restore=...)}.'
        )
    named = _named_parts(state)
    is_named = named is not None
    given = {"": state} if named is None else named
    parts = {name: _part(name, each, around_file_reset) for name, each in given.items()}
    initial: dict[str, Any] = {}

    def snapshot() -> Any:
        taken = {name: _awaited(part.snapshot()) for name, part in parts.items()}
        return taken if is_named else taken[""]

    def restore(taken: Any) -> None:
        for name, part in parts.items():
            assert part.restore is not None
            _awaited(part.restore(detached(taken[name] if is_named else taken)))

    def put_back(name: str) -> None:
        part = parts[name]
        _awaited(part.reset())
        if part.restore and name in initial:
            _awaited(part.restore(detached(initial[name])))

    def reset() -> object:
        for name in parts:
            put_back(name)
        return external.reset() if external.reset else None

    @contextmanager
    def saving() -> Iterator[None]:
        with ExitStack() as stack:  # Each part is put back, even if another cannot be.
            stack.callback(initial.clear)
            for name, part in parts.items():
                stack.enter_context(part.opened)
                initial[name] = detached(_awaited(part.snapshot()))
                stack.callback(put_back, name)
            yield

    saved = SharedPatch(saving)

    @contextmanager
    def attach() -> Iterator[None]:
        with saved, external.attach():
            yield

    restorable = all(part.restore for part in parts.values())
    return replace(
        external,
        reset=reset,
        snapshot=snapshot,
        restore=restore if restorable else None,
        attach=attach,
    )


def _named_parts(state: object) -> Mapping[str, Any] | None:
    """Return `state` if it names several parts, or None if it is one part.

    A dict of containers may be the application's own, whose keys come and go. Taking it as one
    part is right then, and also if it only names the containers.
    """
    if not isinstance(state, Mapping):
        return None
    has_hooks = any(callable(getattr(each, "snapshot", None)) for each in state.values())
    return state if state and (has_hooks or not is_dict_of_containers(state)) else None


def _part(name: str, given: Any, around_file_reset: AroundReset) -> StatePart:
    if _is_engine(given):
        from chaos.adapters.databases.database import Database

        database = Database(given)
        connections = database.connections
        return StatePart(
            database.snapshot, database.restore, connections.roll_back_leftovers, connections.opened
        )
    if isinstance(given, str) and "://" in given:
        require("sqlalchemy", "A database needs SQLAlchemy")
        import sqlalchemy

        return _part(name, sqlalchemy.create_engine(given), around_file_reset)
    if isinstance(given, Path):
        file = StateFile(given, around_file_reset)
        return StatePart(file.snapshot, None, file.reset, SharedPatch(file.opened))
    if callable(getattr(given, "snapshot", None)):
        if callable(getattr(given, "restore", None)):
            return StatePart(given.snapshot, given.restore)
        if callable(getattr(given, "reset", None)):
            return StatePart(given.snapshot, None, given.reset)
    if isinstance(given, CONTAINERS):
        live = LiveContainer(given)
        return StatePart(live.snapshot, live.restore, live.reset, SharedPatch(live.opened))
    raise TypeError(
        f"state{'=' if name == '' else f'[{name!r}]'} must be a SQLAlchemy engine or URL, a "
        "file's pathlib.Path, a list, dict or set, or an object with snapshot() and "
        f"restore(state) or reset(), not a {type(given).__name__}."
        + (' If this dict is itself the state, name it: state={"data": the_dict}.' * (name != ""))
    )


def _is_engine(given: object) -> bool:
    return is_instance(getattr(given, "sync_engine", given), "sqlalchemy", "Engine")


def _awaited(result: Any) -> Any:
    return threads.run_user_coroutine(result) if inspect.iscoroutine(result) else result
