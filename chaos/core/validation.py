"""Early checks of what a user passes in, with messages that name the fix."""

import difflib
import inspect
import math
from collections.abc import Iterable, Iterator


def nearest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `known`, and lists them."""
    names = list(known)
    if not names:
        return "There are none."
    close = difflib.get_close_matches(name, names, n=1, cutoff=0.5)
    listed = ", ".join(names[:30]) + (f" and {len(names) - 30} more" if len(names) > 30 else "")
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from: {listed}."


def is_near(name: str, known: Iterable[str]) -> bool:
    """Whether a name is one of `known`, or looks like a typing error for one."""
    return bool(difflib.get_close_matches(name, list(known), n=1, cutoff=0.8))


def whole(name: str, value: object, *, least: int | None = None, most: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if least is not None and value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    if most is not None and value > most:
        raise ValueError(f"{name} must be at most {most}, not {value}.")


def flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}.")


def number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}.")
    return value


def positive(name: str, value: object) -> None:
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, not {value}.")


def seconds(name: str, value: object) -> None:
    if number(name, value) < 0:
        raise ValueError(f"{name} must be 0 or more seconds, not {value}.")


def share(name: str, value: object) -> None:
    if not 0 <= number(name, value) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}.")


def one_of(name: str, value: object, allowed: Iterable[str]) -> None:
    names = list(allowed)
    if value not in names:
        raise ValueError(f"{name} cannot be {value!r}. {nearest(str(value), names)}")


def texts(name: str, value: object) -> tuple[str, ...]:
    """Return one string or several as a tuple."""
    if isinstance(value, str):
        return (value,)
    if isinstance(value, Iterable):
        items = tuple(value)
        if all(isinstance(item, str) for item in items):
            return items
    raise TypeError(f"{name} must be a string or a list of strings, not {value!r}.")


def function(name: str, value: object, *parameters: str, allow_async: bool = False) -> None:
    """Refuse what cannot be called with `parameters`."""
    wanted = f"{name} must be a function of ({', '.join(parameters)})"
    if not callable(value):
        raise TypeError(f"{wanted}, not {value!r}.")
    if not allow_async and inspect.iscoroutinefunction(value):
        raise TypeError(f"{wanted} that is not async.")
    try:
        signature = inspect.signature(value)
    except ValueError:  # Some built-ins have no signature to check.
        return
    try:
        signature.bind(*parameters)
    except TypeError:
        raise TypeError(f"{wanted}, but it takes {signature}.") from None


def truth(what: str, value: object) -> bool:
    """Return the result of a user's check as a bool, refusing a value that is always true."""
    if type(value) is bool:
        return value
    unread = inspect.isawaitable(value) or isinstance(value, Iterator) or callable(value)
    # Such as `(met, reason)`, or a list of conditions that lacks its `all`.
    wrapped = isinstance(value, tuple | list) and any(
        isinstance(first, bool) for first in value[:1]
    )
    if unread or wrapped:
        raise TypeError(
            f"{what} gave {value!r:.200}, which is always true. It must give True or False."
        )
    return bool(value)
