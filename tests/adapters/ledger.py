"""A user's own tools on a real SQLite database, which know nothing of chaos."""

import functools
import sqlite3

from langchain_core.tools import tool

db = sqlite3.connect(":memory:", check_same_thread=False)
db.execute("create table entries (id integer primary key, account text not null, cents integer)")


def add_entry(account: str, cents: int) -> dict:
    """Book an amount."""
    if cents < 0:
        raise sqlite3.IntegrityError("no refunds")
    with db:
        made = db.execute("insert into entries (account, cents) values (?, ?)", (account, cents))
    return {"id": made.lastrowid}


def list_entries(account: str) -> list:
    """List an account's amounts."""
    return [cents for _, owner, cents in rows() if owner == account]


async def exchange_rate(currency: str) -> float:
    """Get a rate."""
    return 1.5


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@logged
def decorated(account: str) -> dict:
    return add_entry(account, 1)


@tool
def captured(account: str) -> dict:
    """Book one cent."""
    return add_entry(account, 1)


def rows():
    return db.execute("select * from entries").fetchall()


def reset():
    with db:
        db.execute("delete from entries")


def restore(state):
    reset()
    with db:
        db.executemany("insert into entries values (?, ?, ?)", state)
