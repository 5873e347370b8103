"""The one driver of tool faults' `inject`, model faults' `inject`, and guards' methods.

Each of those methods is a script: it yields actions, and is resumed with their results.
"""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from types import GeneratorType
from typing import Any

from chaos.core.actions import Action
from chaos.core.calls import Work
from chaos.core.errors import GiveUp, ToolError, note_blame
from chaos.core.values import quoted

_NO_SCOPE = nullcontext()


def drive(
    owner: object,
    method: str,
    arguments: tuple[Any, ...],
    perform: Callable[[Any], Work],
    allowed: tuple[type[Action], ...],
    scope: AbstractContextManager[object] = _NO_SCOPE,
) -> Work:
    """Run a method of a fault or a guard as a script, and return what it returns.

    Args:
        perform: Carries out one action. If it returns a `ToolError`, that is raised inside the
            script. If it raises, the script ends there.
        allowed: The actions that this kind of script may use.
        scope: Entered while the script's own code runs.
    """
    script = _as_generator(getattr(owner, method), arguments)
    result: Any = None
    while True:
        try:
            with scope:
                failed = isinstance(result, ToolError)
                action = script.throw(result) if failed else script.send(result)
        except StopIteration as stop:
            return stop.value
        except (ToolError, GiveUp):
            raise
        except Exception as error:
            note_blame(
                error, f"the {'fault' if method in ('inject', 'script') else 'guard'} {owner!r}"
            )
            raise
        if not isinstance(action, allowed):
            raise TypeError(
                f"{type(owner).__name__}.{method} yielded {quoted(action, 80)}. "
                "It must yield one of the call's actions, such as call.proceed()."
            )
        result = yield from perform(action)


def run_to_end(work: Work) -> Any:
    """Return the result of work that never has to wait."""
    try:
        next(work)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("The work yielded.")


def _as_generator(method: Any, arguments: tuple[Any, ...]) -> Generator[Any, Any, Any]:
    """A script need not be a generator, and an action that it returns counts as yielded."""
    result = method(*arguments)
    if isinstance(result, GeneratorType):
        result = yield from result
    return (yield result) if isinstance(result, Action) else result
