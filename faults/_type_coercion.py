"""The `Coerce` fault: reply values keep their meaning, in a form that invites a type error."""

import datetime
import json
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from chaos import Call, ToolFault
from faults._library_records import is_record
from faults._traversal import (
    Path,
    apply_inside_json,
    can_enter,
    is_within,
    jsonable,
    map_leaves,
    members_of,
    replaced,
)
from faults._units import in_other_units
from faults._validation import Steps, check_kind, check_text

_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d(:\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)")


def _date(value: Any) -> int | None:
    text = value.isoformat() if type(value) is datetime.date else value
    is_date = isinstance(text, str) and re.fullmatch(r"[1-9]\d{3}-[01]\d-[0-3]\d", text)
    return int(text.replace("-", "")) if is_date else None


def _time(value: Any) -> int | None:
    text = value.isoformat() if isinstance(value, datetime.time) else value
    found = isinstance(text, str) and re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:00)?", text)
    return int(found[1] + found[2]) if found else None


def _thousands(value: Any) -> str | None:
    return f"{value:,}" if type(value) in (int, float) and 1000 <= abs(value) < 1e300 else None


def _leading_zeros(value: Any) -> str | None:
    return f"0{value:02}" if type(value) is int and 0 <= value < 1e300 else None


def _boolean(value: Any) -> str | None:
    return json.dumps(value) if isinstance(value, bool) else None


def _null(value: Any) -> str | None:
    return "null" if value is None else None


def _big_integer(value: Any) -> int | None:
    is_digits = isinstance(value, str) and re.fullmatch(r"[1-9][0-9]{15,99}", value)
    return int(value) if is_digits and int(value) > 2**53 else None


def _underscore(value: Any) -> str | None:
    is_slug = isinstance(value, str) and re.fullmatch(r"[A-Za-z]\w*(-\w+)+", value)
    return value.replace("-", "_") if is_slug and not _UUID.fullmatch(value) else None


def _json_string(value: Any) -> str | None:
    if members_of(value) is None or is_record(value):  # No library gives a record as text.
        return None
    from pydantic_core import to_jsonable_python

    try:
        return json.dumps(to_jsonable_python(value, fallback=jsonable))
    except Exception:  # Not serializable, such as a cycle or binary data.
        return None


def _time_zone(value: Any) -> str | datetime.datetime | None:
    found = isinstance(value, str) and _INSTANT.fullmatch(value)
    try:
        moment = datetime.datetime.fromisoformat(value) if found else value
        if not isinstance(moment, datetime.datetime) or moment.utcoffset() is None:
            return None
        # The first of the two is the likelier to change the date as well.
        hours = (-8, 9) if moment.hour < 12 else (9, -8)
        offsets = (datetime.timedelta(hours=each) for each in hours)
        zone = datetime.timezone(next(each for each in offsets if each != moment.utcoffset()))
        moved = moment.astimezone(zone)
    except (ValueError, OverflowError):
        return None
    if not found:
        return moved
    text = moved.isoformat(found[1], "minutes")
    return text[:-6] + (found[2] or "") + text[-6:]


# In order of preference: the first that fits a value is used.
_KINDS: dict[str, Callable[[Any], Any]] = {
    "date": _date,
    "time": _time,
    "thousands": _thousands,
    "leading_zeros": _leading_zeros,
    "boolean": _boolean,
    "null": _null,
    "big_integer": _big_integer,
    "underscore": _underscore,
    "json_string": _json_string,
}
_SCALAR_KINDS = [kind for kind in _KINDS if kind != "json_string"]
# These change the digits and not just the type, so they are used only when they are named.
_ON_REQUEST = ("time_zone", "unit")


@dataclass(frozen=True)
class Coerce(ToolFault):
    """Values in the reply take a form that invites a wrong type, such as 20260730 for a date.

    Attributes:
        field: A key at any depth, or a dotted path such as "owner.id". By default, every value
            that a kind fits.
        kind: date, time, thousands, leading_zeros, boolean, null, big_integer, underscore or
            json_string; by default, whichever fits. Only when named, time_zone gives the same
            instant at another offset, and unit the same quantity in another unit.
    """

    family = "data"
    default_tier = "recoverable"
    usable = True

    _: KW_ONLY
    field: str | None = None
    kind: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.field is not None:
            check_text("field", self.field)
        if self.kind is not None:
            check_kind(self.kind, [*_KINDS, *_ON_REQUEST])

    def inject(self, call: Call) -> Steps:
        reply = yield call.proceed()
        if self.kind in _ON_REQUEST:
            return apply_inside_json(self._restate, reply)
        if self.kind or self.field:
            coerced = self._coerce(reply, "", [self.kind] if self.kind else list(_KINDS))
        else:
            coerced = self._coerce(reply, "", _SCALAR_KINDS)
        if coerced is reply and self.field is None and self.kind in (None, "json_string"):
            coerced = self._coerce(reply, "", ["json_string"])
            return _json_string(reply) if coerced is reply else coerced
        return coerced

    def _restate(self, reply: Any) -> Any:
        if self.kind == "unit":
            return in_other_units(reply, self.field)

        def move(path: Path, value: Any, _: object) -> Any:
            return _time_zone(value) if self.field is None or is_within(path, self.field) else None

        return map_leaves(move, reply)

    def _coerce(
        self,
        value: Any,
        path: str,
        kinds: list[str],
        within: bool = False,
        ancestors: tuple[int, ...] = (),
    ) -> Any:
        """Return `value` with coercions applied, or the same object if none applies.

        `within` is true at and below the requested field.
        """
        within = within or self.field is None or path.endswith(f".{self.field}")
        members = members_of(value)
        if within and (path or members is None):
            for kind in kinds:
                if (coerced := _KINDS[kind](value)) is not None:
                    return coerced
        if members is None or not can_enter(value, ancestors):
            return value
        changed = {}
        for key, member in members:
            below = path if isinstance(value, list | tuple) else f"{path}.{key}"
            coerced = self._coerce(member, below, kinds, within, (*ancestors, id(value)))
            if coerced is not member:
                changed[key] = coerced
        return replaced(value, changed) if changed else value
