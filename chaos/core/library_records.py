"""Reading and copying SQLAlchemy's mapped rows and stripe's objects, without importing either.

The copy protocol gets both wrong. A row's copy loses the columns that a commit expired, and a
stripe object's copy loses its client, so that its next page would come from the real API.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

_STATE = "_sa_instance_state"
_SESSION = "chaos_session_id"


@lru_cache(maxsize=1024)
def is_record(kind: Any) -> bool:
    return hasattr(kind, "_sa_class_manager") or any(
        base.__name__ == "StripeObject" and not issubclass(base, dict) for base in kind.__mro__
    )


def fields_of(record: Any) -> dict[str, Any]:
    if _STATE not in vars(record):
        return dict(record._data)
    state = vars(record)[_STATE]
    known = {name: value for name, value in vars(record).items() if not name.startswith("_sa_")}
    if expired := state.expired_attributes & {*state.mapper.column_attrs.keys()} - known.keys():
        stored = _stored_columns(record) or {}
        known |= {name: stored[name] for name in expired if name in stored}
    declared = {name: known[name] for name in state.mapper.column_attrs.keys() if name in known}  # noqa: SIM118
    return declared | known


def copy_record(record: Any, memo: dict[int, Any], copy: Callable[[Any, Any], Any]) -> Any:
    """Return a deep copy. That of a row belongs to no session."""
    if _STATE not in vars(record):
        memo[id(record)] = made = object.__new__(type(record))
        vars(made).update(vars(record), _data=copy(record._data, memo))
        vars(made).update({n: set(v) for n, v in vars(record).items() if type(v) is set})
        return made
    from sqlalchemy.orm import make_transient_to_detached
    from sqlalchemy.orm.attributes import set_committed_value

    state, fields = vars(record)[_STATE], fields_of(record)
    memo[id(fields)] = fields  # Kept alive, as the memo knows its values by their ids.
    memo[id(record)] = made = state.manager.new_instance()
    for name, value in fields.items():
        relationship = state.mapper.relationships.get(name)
        if relationship is None:
            vars(made)[name] = copy(value, memo)
        elif relationship.uselist:
            members = value.values() if isinstance(value, dict) else value
            set_committed_value(made, name, [copy(member, memo) for member in members])
        else:
            set_committed_value(made, name, copy(value, memo))
    if state.key:
        make_transient_to_detached(made)
        vars(made)[_STATE].key = state.key
        vars(made)[_STATE].info[_SESSION] = state.session_id or state.info.get(_SESSION)
    return made


def identity_of(record: Any) -> Any:
    """Return a row's primary key, or an API object's id."""
    return vars(record)[_STATE].identity if _STATE in vars(record) else record._data.get("id")


def holds_lost_row(reply: Any) -> bool:
    """Whether a reply holds a row of a session that its database no longer has."""
    return any(_stored_columns(row) == {} for row in _rows_in(reply))


def allow_lazy_loads(reply: Any, objects: Iterable[Any]) -> None:
    """Let copied rows load their relationships, by a session in `objects` or else by their own."""
    for row in _rows_in(reply):
        from sqlalchemy.orm import Session

        state = vars(row)[_STATE]
        given = (each.hash_key for each in objects if isinstance(each, Session))
        if state.detached:
            # Not `enable_relationship_loading`, which begins a transaction in the user's session.
            state.session_id = next(given, state.info.get(_SESSION))


def _rows_in(value: Any, depth: int = 4) -> Iterator[Any]:
    if hasattr(type(value), "_sa_class_manager"):
        yield value
    elif depth and isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _rows_in(member, depth - 1)


def _stored_columns(row: Any) -> dict[str, Any] | None:
    """Read a row again, leaving it and its session as they are. None if that cannot be done."""
    from sqlalchemy.orm import Session

    state = vars(row)[_STATE]
    if not state.persistent:
        return None
    with suppress(Exception):  # An async session cannot be used from here, for one.
        session, mapper = state.session, {"mapper": state.mapper}
        bind = (
            session.connection(mapper) if session.in_transaction() else session.get_bind(**mapper)
        )
        with Session(bind) as reader:
            stored = reader.get(type(row), state.identity)
            return {} if stored is None else dict(vars(stored))
    return None
