"""The snapshot, restore and reset of a SQLAlchemy engine's database."""

from dataclasses import replace
from typing import Any

from chaos.adapters.databases import postgresql, sqlite
from chaos.adapters.databases.connections import Connections
from chaos.adapters.databases.tables import Dialect, Rows, plain_rows, stored_rows

_DIALECTS: dict[str, Dialect] = {"postgresql": postgresql, "sqlite": sqlite}


class Database:
    def __init__(self, engine: Any) -> None:
        engine = getattr(engine, "sync_engine", engine)
        if engine.dialect.name not in _DIALECTS:
            raise ValueError(
                f"state= knows SQLite and PostgreSQL, not {engine.dialect.name}. For that, give "
                "an object with snapshot() and restore(state)."
            )
        self._dialect = _DIALECTS[engine.dialect.name]
        self.connections = Connections(engine)

    def snapshot(self) -> Rows:
        return plain_rows(self.connections.run(self._dialect.read, writes=False), self._dialect)

    def restore(self, rows: Rows) -> None:
        tables = {
            name: replace(table, rows=stored_rows(name, rows, self._dialect))
            for name, table in rows.contents.tables.items()
        }
        contents = replace(rows.contents, tables=tables)
        self.connections.run(lambda query: self._dialect.write(query, contents), writes=True)
