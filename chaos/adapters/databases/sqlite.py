"""Reading and restoring a SQLite database, with those that are attached to it."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from chaos.adapters.databases.tables import (
    MIGRATION_TABLES,
    Column,
    Contents,
    Query,
    Table,
    quoted,
)

_DECODERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("JSON", "JSONB"), json.loads),
    **dict.fromkeys(("DATETIME", "TIMESTAMP"), datetime.fromisoformat),
    **dict.fromkeys(("NUMERIC", "DECIMAL"), lambda number: Decimal(str(number))),
    "BOOLEAN": lambda flag: bool(flag) if flag in (0, 1) else flag,
    "DATE": date.fromisoformat,
    "TIME": time.fromisoformat,
}
_ROWID = Column("_rowid_", "INTEGER", hidden=True)
_COUNTERS = "sqlite_sequence"


def read(query: Query) -> Contents:
    tables = {}
    with _transaction(query):
        for schema, name, kind, _, without_rowid, _ in query("pragma table_list"):
            internal = name.startswith("sqlite_") and name != _COUNTERS
            # A virtual table, such as a search index, keeps its rows in its shadow tables.
            if kind not in ("table", "shadow") or schema == "temp" or internal:
                continue
            if name in MIGRATION_TABLES:
                continue
            described = query(f"pragma {quoted(schema)}.table_xinfo({quoted(name)})")
            columns = [Column(each[1], each[2].upper(), each[6] > 0) for each in described]
            keys = sorted((each for each in described if each[5]), key=lambda each: each[5])
            if not (without_rowid or [each[2].upper() for each in keys] == ["INTEGER"]):
                columns.append(_ROWID)
            # The plus keeps a driver from converting a value by its column's type.
            cells = ", ".join(f"+{quoted(column.name)}" for column in columns)
            tables[name if schema == "main" else f"{schema}.{name}"] = Table(
                quoted(schema, name),
                tuple(columns),
                tuple(each[1] for each in keys),
                tuple(map(tuple, query(f"select {cells} from {quoted(schema, name)} not indexed"))),
                hidden=kind == "shadow" or name == _COUNTERS,
            )
    return Contents(tables, {})


def write(query: Query, contents: Contents) -> None:
    now = read(query).tables
    wanted = {name: contents.tables.get(name) for name in now}
    changed = [
        name for name, t in wanted.items() if repr(now[name].rows) != repr(t.rows if t else ())
    ]
    if not changed:
        return
    counters = [name for name in now if name.endswith(_COUNTERS)]  # Inserts move them: go last.
    with _without_foreign_keys(query), _transaction(query), _without_triggers(query):
        for name in (*(name for name in changed if name not in counters), *counters):
            query(f"delete from {now[name].identifier}")
            if table := wanted[name]:
                _insert(query, table)


def _insert(query: Query, table: Table) -> None:
    places = [at for at, column in enumerate(table.columns) if not column.generated]
    names = ", ".join(quoted(table.columns[at].name) for at in places)
    statement = f"insert into {table.identifier} ({names}) values ({', '.join('?' * len(places))})"
    for row in table.rows:
        query(statement, tuple(row[at] for at in places))


@contextmanager
def _transaction(query: Query) -> Iterator[None]:
    """A savepoint also works inside the application's transaction, on a shared connection."""
    query("savepoint chaos")
    try:
        yield
    except BaseException:
        query("rollback to chaos")
        raise
    finally:
        query("release chaos")


@contextmanager
def _without_foreign_keys(query: Query) -> Iterator[None]:
    ((enforced,),) = query("pragma foreign_keys")
    query("pragma foreign_keys = 0")
    try:
        yield
    finally:
        query(f"pragma foreign_keys = {enforced}")


@contextmanager
def _without_triggers(query: Query) -> Iterator[None]:
    """Drop the triggers and make them again. After an error, the rollback brings them back."""
    definitions = []
    for _, schema, _ in query("pragma database_list"):
        catalog = quoted(schema, "sqlite_master")
        for name, sql in query(f"select name, sql from {catalog} where type = 'trigger'"):
            query(f"drop trigger {quoted(schema, name)}")
            definitions.append(
                sql.replace("CREATE TRIGGER ", f"CREATE TRIGGER {quoted(schema)}.", 1)
            )
    yield
    for definition in definitions:
        query(definition)


def decode(column: Column, stored: Any) -> Any:
    convert = _DECODERS.get(re.split(r"[ (]", column.type)[0])
    return convert(stored) if convert else stored


def encode(column: Column, value: Any) -> Any:
    if column.type in ("JSON", "JSONB"):
        return json.dumps(value)
    if isinstance(value, datetime):
        return value.isoformat(" ", "microseconds")
    if isinstance(value, UUID):
        return value.hex
    return str(value) if isinstance(value, Decimal | date | time) else value
