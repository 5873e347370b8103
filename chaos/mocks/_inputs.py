"""Validating a mock's arguments. Each refusal names the field and what is allowed."""

import json
import re
from collections.abc import Collection, Mapping, ValuesView
from typing import TypeVar

from chaos.core.errors import ToolError

Id = TypeVar("Id")
Record = TypeVar("Record")

LINE = 200
TEXT = 20_000
_MOST_TEXTS = 10
_LONGEST_ITEM = 40
_DEEPEST = 20
_SHOWN = 60
_MANY = (list, tuple, ValuesView)
_SURROGATE = re.compile("[\ud800-\udfff]")


def shown(value: object) -> str:
    """Return a short form of an argument, to quote in a refusal."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    if isinstance(value, int) and abs(value) >= 10**_SHOWN:  # `repr` refuses the longest.
        return f"<a number of over {_SHOWN} digits>"
    text = repr(value)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def invalid(message: str) -> ToolError:
    return ToolError(message, 422)


def check_text(name: str, value: object, longest: int = LINE, *, blank: bool = False) -> str:
    if not isinstance(value, str):
        raise invalid(f"{name} must be text, not {shown(value)}.")
    if not blank and not value.strip():
        raise invalid(f"{name} cannot be empty.")
    if len(value) > longest:
        raise invalid(f"{name} may be at most {longest} characters long, and is {len(value)}.")
    if _SURROGATE.search(value):
        raise invalid(f"{name} is not valid Unicode: it holds half of a surrogate pair.")
    return value


def check_texts(name: str, value: object) -> None:
    if not isinstance(value, list):
        raise invalid(f"{name} must be a list of texts, not {shown(value)}.")
    if len(value) > _MOST_TEXTS:
        raise invalid(f"{name} may have at most {_MOST_TEXTS} items, and has {len(value)}.")
    for item in value:
        check_text(f"An item of {name}", item, _LONGEST_ITEM)


def check_json(name: str, value: object) -> None:
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        raise invalid(
            f"{name} must be plain JSON: text, finite numbers, booleans, null, lists and objects."
        ) from None
    check_text(name, text, TEXT)
    level = [value]
    for _ in range(_DEEPEST + 1):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for each in inner if isinstance(each, _MANY) for item in each]
    if level:
        raise invalid(f"{name} may be nested at most {_DEEPEST} deep.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise invalid(f"{name} cannot be {shown(value)}. Choose from: {', '.join(choices)}.")


def check_fields(changes: Mapping[str, object], editable: Collection[str]) -> None:
    for field in changes:
        if field not in editable:
            raise ToolError(
                f"{shown(field)} cannot be changed. Choose from: {', '.join(editable)}."
            )


def check_version(given: int | None, current: int) -> None:
    if given is not None and given != current:
        raise ToolError(
            f"The version is now {current}, not {shown(given)}, so nothing was changed. "
            "Read it again, and make your change to what it now holds.",
            409,
        )


def find(kind: str, wanted: Id, records: Mapping[Id, Record]) -> Record:
    if wanted not in records:
        raise ToolError(f"There is no {kind} with the id {shown(wanted)}.", 404)
    return records[wanted]
