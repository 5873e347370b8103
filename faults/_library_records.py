"""Editing SQLAlchemy's mapped rows and stripe's objects as records, keeping their types."""

import copy
from typing import Any

_STATE = "_sa_instance_state"


def is_record(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "_sa_class_manager") or any(
        base.__name__ == "StripeObject" and not issubclass(base, dict) for base in kind.__mro__
    )


def record_fields(record: Any) -> dict[str, Any]:
    """Return an API object's fields, or a row's columns without its relationships."""
    if _STATE not in vars(record):
        return dict(record._data)
    related = vars(record)[_STATE].mapper.relationships
    return {n: v for n, v in vars(record).items() if not (n.startswith("_sa_") or n in related)}


def with_fields(record: Any, fields: dict[str, Any]) -> Any:
    """Return a copy of the record that has these fields in place of its own."""
    if _STATE not in vars(record):
        made = object.__new__(type(record))  # Its own `__copy__` would lose its client.
        vars(made).update(vars(record), _data=fields)
        return made
    made = copy.deepcopy(record)
    for name in record_fields(record).keys() - fields.keys():
        del vars(made)[name]
    vars(made).update(fields)  # Not setattr, after which a commit would save the false values.
    return made


def blank_record(record: Any) -> Any:
    return with_fields(record, dict.fromkeys(record_fields(record)))
