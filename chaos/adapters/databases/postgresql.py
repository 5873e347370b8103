"""Reading and restoring a PostgreSQL database, as the owner of its tables.

Values travel as text, which loses nothing of any type and is the same through every driver.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from chaos.adapters.databases.tables import (
    LOCK_SECONDS,
    MIGRATION_TABLES,
    Column,
    Contents,
    Query,
    Table,
    quoted,
)

# With row_security off, a policy that would hide rows from the snapshot is an error.
_SETTINGS = f"""
select set_config('lock_timeout', '{LOCK_SECONDS}s', true), set_config('row_security', 'off', true),
  set_config('datestyle', 'ISO', true), set_config('timezone', 'UTC', true),
  set_config('bytea_output', 'hex', true), set_config('extra_float_digits', '3', true),
  set_config('standard_conforming_strings', 'on', true), set_config('jit', 'off', true)
"""
_RELATIONS = """
select n.nspname::text, c.relname::text, c.relkind::text, n.nspname = current_schema(),
  (select json_agg(json_build_array(attname, format_type(atttypid, atttypmod), attgenerated <> '')
     order by attnum) from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped
  )::text,
  (select json_agg(attname order by array_position(conkey, attnum))
     from pg_constraint join pg_attribute on attrelid = conrelid and attnum = any(conkey)
     where conrelid = c.oid and contype = 'p')::text
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where c.relkind in ('r', 'p', 'S') and not c.relispartition
  and n.nspname !~ '^(pg_|information_schema$)'
  and has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')
  and not exists (
    select from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e')
"""
_TRIGGERS_AND_FOREIGN_KEYS = """
with named as (
  select c.oid, c.relkind, n.nspname::text, c.relname::text
  from pg_class c join pg_namespace n on n.oid = c.relnamespace)
select t.nspname, t.relname, null, null, tgrelid::regclass::text, tgname::text, tgenabled::text
from pg_trigger join named t on t.oid = coalesce(pg_partition_root(tgrelid), tgrelid)
where not tgisinternal and tgenabled in ('O', 'A')
union all
select t.nspname, t.relname, r.nspname, r.relname, null, null, null
from pg_constraint
  join named t on t.oid = coalesce(pg_partition_root(confrelid), confrelid)
  join named r on r.oid = coalesce(pg_partition_root(conrelid), conrelid)
where contype = 'f'
"""
_DECODERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("smallint", "integer", "bigint"), int),
    **dict.fromkeys(("real", "double"), float),
    **dict.fromkeys(("json", "jsonb"), json.loads),
    "numeric": Decimal,
    "boolean": "true".__eq__,
    "uuid": UUID,
    "bytea": lambda text: bytes.fromhex(text[2:]),
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timestamp": datetime.fromisoformat,
}
_ARRAY_PART = re.compile(r'"((?:[^"\\]|\\.)*)"|[{}]|[^{},"]+', re.DOTALL)
_ONLY = "only "


def read(query: Query) -> Contents:
    query(_SETTINGS)
    tables, sequences, selects = {}, [], []
    for schema, name, kind, is_default, described, key in query(_RELATIONS):
        if kind == "S":
            sequences.append(quoted(schema, name))
        elif name not in MIGRATION_TABLES and described:
            columns = tuple(Column(*each) for each in json.loads(described))
            # A table's heirs are read by themselves, and its partitions through it.
            identifier = _ONLY * (kind == "r") + quoted(schema, name)
            label = name if is_default else f"{schema}.{name}"
            tables[label] = Table(identifier, columns, tuple(json.loads(key or "[]")), ())
            cells = ", ".join(f"{quoted(column.name)}::text" for column in columns)
            selects.append(f"select json_agg(array[{cells}])::text from {identifier}")
    selects += (f"select json_build_array(last_value, is_called)::text from {s}" for s in sequences)
    # One statement sees one moment.
    statement = " union all ".join(f"select {at}, ({each})" for at, each in enumerate(selects))
    found = (json.loads(text or "[]") for _, text in (sorted(query(statement)) if selects else ()))
    return Contents(
        {
            label: replace(table, rows=(*map(tuple, next(found)),))
            for label, table in tables.items()
        },
        {name: tuple(next(found)) for name in sequences},
    )


def write(query: Query, contents: Contents) -> None:
    now = read(query)
    wanted = {table.identifier: table for table in contents.tables.values()}
    changed = {
        _name(table)
        for table in now.tables.values()
        if table.rows != (wanted[table.identifier].rows if table.identifier in wanted else ())
    }
    if changed:
        _replace_rows(query, changed, now, wanted)
    for name, (value, is_called) in contents.sequences.items():
        if now.sequences.get(name, (value, is_called)) != (value, is_called):
            query(f"select setval({_literal(name)}, {value}, {is_called})")


def _replace_rows(query: Query, changed: set[str], now: Contents, wanted: dict[str, Table]) -> None:
    links = [(quoted(*row[:2]), *row[2:]) for row in query(_TRIGGERS_AND_FOREIGN_KEYS)]
    references = [(quoted(schema, name), to) for to, schema, name, *_ in links if name]
    # Deleting a row could cascade to the rows that refer to it, so those are replaced too.
    while referring := {table for table, to in references if to in changed} - changed:
        changed |= referring
    present = {_name(table): table.identifier for table in now.tables.values()}
    if unseen := changed - present.keys():
        raise PermissionError(
            f"The database cannot be restored: {min(unseen)} refers to a table that has changed, "
            "and is not in the snapshot. Connect as the owner of the tables."
        )
    identifiers = [present[name] for name in sorted(changed)]
    triggers = [link[3:] for link in links if link[0] in changed and link[3]]
    for table, trigger, _ in triggers:
        query(f"alter table only {table} disable trigger {quoted(trigger)}")
    # Foreign keys are checked at the end of a statement, so one statement may hold a cycle.
    _together(query, [f"delete from {each}" for each in identifiers])
    _together(query, [_insert(wanted[each]) for each in identifiers if each in wanted])
    query("set constraints all immediate")  # A table with pending checks cannot be altered.
    for table, trigger, mode in triggers:
        always = "always" if mode == "A" else ""
        query(f"alter table only {table} enable {always} trigger {quoted(trigger)}")


def _together(query: Query, statements: list[str]) -> None:
    if statements:
        parts = ", ".join(f"part_{at} as ({each})" for at, each in enumerate(statements))
        query(f"with {parts} select 1")


def _insert(table: Table) -> str:
    columns = [(at, column) for at, column in enumerate(table.columns) if not column.generated]
    names = ", ".join(quoted(column.name) for _, column in columns)
    cells = ", ".join(f"(cells ->> {at})::{column.type}" for at, column in columns)
    return (
        f"insert into {_name(table)} ({names}) overriding system value select {cells} "
        f"from json_array_elements({_literal(json.dumps(table.rows))}) as cells"
    )


def _name(table: Table) -> str:
    return table.identifier.removeprefix(_ONLY)


def _literal(text: str) -> str:
    """Quote text. Each driver has its own style of parameters."""
    return "'" + text.replace("'", "''") + "'"


def decode(column: Column, stored: str) -> Any:
    convert = _DECODERS.get(re.split(r"[ (\[]", column.type)[0], str)
    if not column.type.endswith("[]"):
        return convert(stored)
    if column.type == "boolean[]":
        convert = "t".__eq__
    lists: list[list[Any]] = [[]]
    for part in _ARRAY_PART.finditer(stored[stored.index("{") :]):
        if part[0] == "{":
            lists.append([])
        elif part[0] == "}":
            closed = lists.pop()
            lists[-1].append(closed)
        elif part[0] == "NULL":
            lists[-1].append(None)
        else:
            text = part[0] if part[1] is None else re.sub(r"(?s)\\(.)", r"\1", part[1])
            lists[-1].append(convert(text))
    return lists[0][0]


def encode(column: Column, value: Any) -> str:
    if column.type.endswith("[]") and isinstance(value, list):
        return _array(Column(column.name, column.type.removesuffix("[]")), value)
    if column.type in ("json", "jsonb"):
        return json.dumps(value)
    return f"\\x{value.hex()}" if isinstance(value, bytes) else str(value)


def _array(column: Column, value: Any) -> str:
    if isinstance(value, list):
        return "{" + ",".join(_array(column, each) for each in value) + "}"
    return (
        "NULL" if value is None else '"' + re.sub(r'["\\]', r"\\\g<0>", encode(column, value)) + '"'
    )
