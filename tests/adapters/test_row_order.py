"""`same_as_twin` on a database, whose rows a retry numbers in another order."""

import sqlite3

import chaos
import faults
from tests.core.test_write_order import outcome


def test_rows_of_a_database_may_be_numbered_in_another_order(tmp_path):
    db = sqlite3.connect(tmp_path / "shop.db", check_same_thread=False)
    db.execute("create table refunds (id integer primary key, name text)")

    def refund(name: str) -> None:
        with db:
            db.execute("insert into refunds (name) values (?)", [name])

    def is_done(name: str) -> bool:
        return bool(db.execute("select 1 from refunds where name = ?", [name]).fetchall())

    world = chaos.function_world(
        reads=[is_done], writes=[refund], state=f"sqlite:///{tmp_path}/shop.db"
    )
    found = outcome(lambda t, name, _: t.refund(name), faults.SilentNoop("refund"), world=world)
    db.close()
    assert found == "recovered"
