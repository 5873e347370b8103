"""A database's contents: as it stores them, and as the plain rows that a goal reads."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

Query = Callable[..., list[Any]]
"""Runs a statement, with any parameters, and returns its rows."""

MIGRATION_TABLES = frozenset(
    {"alembic_version", "django_migrations", "flyway_schema_history", "schema_migrations"}
)
LOCK_SECONDS = 2


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    generated: bool = False
    hidden: bool = False


@dataclass(frozen=True)
class Table:
    """One table's rows as the database stores them, in its own order.

    Attributes:
        identifier: Its quoted name, with its schema.
        key: The columns of its primary key.
        hidden: Whether it is the database's own bookkeeping, which no goal sees.
    """

    identifier: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    rows: tuple[tuple[Any, ...], ...]
    hidden: bool = False


@dataclass(frozen=True)
class Contents:
    tables: Mapping[str, Table]
    sequences: Mapping[str, tuple[int, bool]]

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Dialect(Protocol):
    """What a module gives for one kind of database."""

    def read(self, query: Query) -> Contents: ...
    def write(self, query: Query, contents: Contents) -> None: ...
    def decode(self, column: Column, stored: Any) -> Any: ...
    def encode(self, column: Column, value: Any) -> Any: ...


class Rows(dict[str, list[dict[str, Any]]]):
    """Plain rows by table. It also carries what restoring needs and no goal should compare."""

    contents: Contents


def plain_rows(contents: Contents, dialect: Dialect) -> Rows:
    rows = Rows()
    rows.contents = contents
    for name, table in sorted(contents.tables.items()):
        if not table.hidden:
            decoded = [_decode(table, row, dialect) for row in table.rows]
            rows[name] = sorted(decoded, key=lambda row: _sort_key(table, row))
    return rows


def stored_rows(name: str, rows: Rows, dialect: Dialect) -> tuple[tuple[Any, ...], ...]:
    """Return a table's rows as they were stored, with any edits that a fault made to the copy."""
    table = rows.contents.tables[name]
    if table.hidden:
        return table.rows
    places = defaultdict(list)
    for place, row in enumerate(table.rows):
        places[repr(_decode(table, row, dialect))].append(place)
    kept, edited = [], []
    for plain in rows.get(name, ()):
        if alike := places.get(repr(plain)):
            kept.append(alike.pop())
        else:
            cells = ((column, plain.get(column.name)) for column in table.columns)
            edited.append(tuple(None if v is None else dialect.encode(c, v) for c, v in cells))
    return (*(table.rows[place] for place in sorted(kept)), *edited)


def quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def _decode(table: Table, row: tuple[Any, ...], dialect: Dialect) -> dict[str, Any]:
    plain = {}
    for column, stored in zip(table.columns, row, strict=True):
        if not column.hidden:
            try:
                plain[column.name] = None if stored is None else dialect.decode(column, stored)
            except (ValueError, TypeError, ArithmeticError):  # Such as the date 'infinity'.
                plain[column.name] = stored
    return plain


def _sort_key(table: Table, row: dict[str, Any]) -> list[tuple[int, Any]]:
    values = [row[name] for name in table.key] or row.values()
    return [(0, value) if type(value) in (int, float) else (1, str(value)) for value in values]
