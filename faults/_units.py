"""Restates a reply's quantities in another unit, which is always named, so the meaning is kept."""

import re
from decimal import Decimal
from functools import partial
from typing import Any

from faults import _traversal as shapes

# The spellings of a unit, the unit that replaces it, and how many of that make one.
_TABLE = (
    ("kg kilogram kilograms", "g", "1000"),
    ("g gram grams", "kg", "0.001"),
    ("mg milligram milligrams", "g", "0.001"),
    ("lb lbs pounds", "oz", "16"),
    ("oz ounces", "lb", "0.0625"),
    ("km kilometers kilometres", "m", "1000"),
    ("m meters metres", "cm", "100"),
    ("cm centimeters centimetres", "mm", "10"),
    ("mm millimeters millimetres", "cm", "0.1"),
    ("mi mile miles", "km", "1.609344"),
    ("ft feet", "inches", "12"),
    ("l liters litres", "ml", "1000"),
    ("ml milliliters millilitres", "l", "0.001"),
    ("day days", "hours", "24"),
    ("h hour hours", "minutes", "60"),
    ("mins minute minutes", "seconds", "60"),
    ("s sec secs second seconds", "ms", "1000"),
    ("ms millis milliseconds", "seconds", "0.001"),
    ("cent cents", "dollars", "0.01"),
    ("usd dollar dollars", "cents", "100"),
    ("eur euro euros", "euro cents", "100"),
)
_UNITS = {name: (to, Decimal(factor)) for names, to, factor in _TABLE for name in names.split()}
# As a field's whole name or last word, these are a point in time or a label, and no quantity.
_NOT_IN_NAMES = ("day", "hour", "minute", "second", "s", "m", "l", "g", "h")
_QUANTITY = re.compile(r"(-?\d{1,3}(?:,\d{3})+(?:\.\d+)?|-?\d+(?:\.\d+)?)( ?)([A-Za-z]+)")


def in_other_units(reply: Any, field: str | None) -> Any:
    """Return the reply with each quantity at or below `field` in another unit."""
    return shapes.map_leaves(partial(_restated, field), reply)


def _restated(field: str | None, path: shapes.Path, value: Any, record: Any) -> Any:
    def is_meant(where: shapes.Path) -> bool:
        return field is None or shapes.is_within(where, field)

    fields = shapes.fields_of(record) or {}
    if (labelled := _labelled_number(fields)) and is_meant((*path[:-1], labelled[0])):
        key, label = labelled
        to, factor = _UNITS[fields[label].lower()]
        if path[-1] == label:
            return to
        if path[-1] == key:
            converted = Decimal(str(value)) * factor
            fits = type(value) is not int or converted == int(converted)
            return type(value)(converted) if fits else float(converted)
    if not is_meant(path):
        return None
    name = shapes.last_name(path)
    if isinstance(value, str) and (found := _QUANTITY.fullmatch(value)) and not shapes.is_id(name):
        # With no space, "5m" may be minutes or millions.
        unit = "" if found[3] in ("m", "M") and not found[2] else found[3].lower()
        return _as_text(found[1].replace(",", ""), unit, fields)
    unit = name.rpartition("_")[2]
    is_rate = "per" in name.split("_")
    if _is_number(value) and unit not in _NOT_IN_NAMES and not is_rate:
        return _as_text(str(value), unit, fields)
    return None


def _labelled_number(fields: dict[Any, Any]) -> tuple[Any, Any] | None:
    """Return the keys of a number and of its unit, as in {"weight": 2, "unit": "kg"}."""
    for label, unit in fields.items():
        if not (isinstance(unit, str) and unit.lower() in _UNITS):
            continue
        if found := re.fullmatch(r"(?:(\w+)_)?units?", shapes.snake_case(label)):
            keys = [
                key
                for key, value in fields.items()
                if _is_number(value)
                and (shapes.snake_case(key) == found[1] if found[1] else not shapes.is_id(key))
            ]
            if len(keys) == 1:
                return keys[0], label
    return None


def _is_number(value: Any) -> bool:
    is_finite = type(value) in (int, float, Decimal) and Decimal(value).is_finite()
    return is_finite and abs(value) < 10**18


def _as_text(number: str, unit: str, fields: dict[Any, Any]) -> str | None:
    if unit not in _UNITS:
        return None
    to, factor = _UNITS[unit]
    converted = (Decimal(number) * factor).normalize()
    if to != "dollars":
        return f"{converted:f} {to}"
    currency = fields.get("currency")
    amount = f"{converted:.2f}" if converted == round(converted, 2) else f"{converted:f}"
    return f"{amount} {currency.upper() if isinstance(currency, str) else to}"
