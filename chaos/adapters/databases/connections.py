"""A connection to an engine's database that stays out of the application's way."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Engine, event
from sqlalchemy.pool import Pool, SingletonThreadPool, StaticPool
from sqlalchemy.util import greenlet_spawn

from chaos.adapters.databases.tables import LOCK_SECONDS, Query, quoted
from chaos.core import threads
from chaos.core.patches import SharedPatch

T = TypeVar("T")

_LOCKED = (
    "The database is locked by an open transaction, most likely of a session of the application "
    "or the test, so it cannot be copied or restored. Commit or close that session."
)


class Connections:
    """Uses a pool of its own, as the application's may be used up, or bound to an event loop.

    An in-memory database has one connection, so that is shared.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._is_sqlite = engine.dialect.name == "sqlite"
        self._pool: Pool | None = None
        self._checked_out: dict[object, Any] = {}
        self._lock = threading.Lock()
        self.opened = SharedPatch(self._open)

    @contextmanager
    def _open(self) -> Iterator[None]:
        engine = self._engine
        with ExitStack() as stack:
            if self._is_sqlite and isinstance(engine.pool, SingletonThreadPool):
                stack.enter_context(_shared_between_threads(engine))
            if not (self._is_sqlite and isinstance(engine.pool, StaticPool)):
                self._pool = pool = engine.pool.recreate()
                stack.callback(setattr, self, "_pool", None)
                stack.callback(self._call, pool.dispose)
                for name, listener in (("checkout", self._checkout), ("checkin", self._checkin)):
                    event.listen(engine.pool, name, listener)
                    stack.callback(event.remove, engine.pool, name, listener)
                stack.callback(self._checked_out.clear)
            self._call(partial(self._run, lambda query: None, True))
            yield

    def run(self, work: Callable[[Query], T], *, writes: bool) -> T:
        """Do some work in one transaction."""
        try:
            with self.opened, self._lock:
                return self._call(partial(self._run, work, writes))
        except Exception as error:
            code = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
            if code == "55P03" or "is locked" in str(error):
                raise RuntimeError(_LOCKED) from error
            raise

    def roll_back_leftovers(self) -> None:
        """End the transactions that a trial began and left open, as the end of a process would."""
        if self._pool is None:
            self._call(lambda: self._shared().rollback())
        elif not self._engine.dialect.is_async:  # Those belong to a loop that may be gone.
            for connection in list(self._checked_out.values()):
                with suppress(Exception):
                    connection.rollback()

    def _run(self, work: Callable[[Query], T], writes: bool) -> T:
        if self._pool is None:
            shared = self._shared()
            if writes and getattr(shared, "driver_connection", shared).in_transaction:
                raise RuntimeError(_LOCKED)
            return work(partial(_query, shared))
        with closing(self._pool.connect()) as connection:
            query = partial(_query, connection)
            if self._is_sqlite:
                query(f"pragma busy_timeout = {LOCK_SECONDS * 1000}")
            else:  # The engine may be set to commit each statement.
                self._engine.dialect.set_isolation_level(
                    connection.dbapi_connection,  # type: ignore[arg-type]
                    "READ COMMITTED",
                )
            result = work(query)
            connection.commit()
            return result

    def _shared(self) -> Any:
        """Checking it out of the pool and in again would roll back the application's work."""
        pool: Any = self._engine.pool
        return pool.connection.get_connection()

    def _call(self, work: Callable[[], T]) -> T:
        if self._engine.dialect.is_async:
            return threads.submit(greenlet_spawn(work)).result()
        return work()

    def _checkout(self, connection: Any, record: object, proxy: object) -> None:
        self._checked_out[record] = connection

    def _checkin(self, connection: Any, record: object) -> None:
        self._checked_out.pop(record, None)


def _query(connection: Any, statement: str, *parameters: Any) -> list[Any]:
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement, *parameters)
        return [tuple(row) for row in cursor.fetchall()] if cursor.description else []


@contextmanager
def _shared_between_threads(engine: Engine) -> Iterator[None]:
    """Give every thread one copy of an in-memory database, as agents run on threads of their own.

    SQLAlchemy's default would give each of those threads an empty database.
    """
    original = engine.pool
    with closing(original.connect()) as proxy:
        source: Any = proxy.dbapi_connection
        files = {name: file for _, name, file in _query(source, "pragma database_list")}
        files.pop("temp", None)
        if not files["main"]:
            engine.pool = _copy(engine, source, files)
    copy = engine.pool
    try:
        yield
    finally:
        if copy is not original:
            engine.pool = original
            copy.dispose()


def _copy(engine: Engine, source: sqlite3.Connection, files: dict[str, str]) -> Pool:
    if source.in_transaction:
        raise RuntimeError(_LOCKED)
    pool = StaticPool(
        lambda: sqlite3.connect(":memory:", check_same_thread=False),  # type: ignore[arg-type]
        dialect=engine.dialect,
        _dispatch=engine.pool.dispatch,  # It holds the application's "connect" listeners.
    )
    with closing(pool.connect()) as proxy:
        copy: Any = proxy.dbapi_connection
        attached = {name for _, name, _ in _query(copy, "pragma database_list")}
        for name, file in files.items():
            if name not in attached:
                _query(copy, f"attach ? as {quoted(name)}", (file or ":memory:",))
            if not file and _query(source, f"pragma {quoted(name)}.page_count") != [(0,)]:
                copy.deserialize(source.serialize(name=name), name=name)
        _query(copy, f"pragma foreign_keys = {_query(source, 'pragma foreign_keys')[0][0]}")
    return pool
