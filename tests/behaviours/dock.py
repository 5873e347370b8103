"""Loading-dock bookings as plain functions over SQLite, in worlds with and without `restore`."""

import sqlite3

import chaos

TRUCK = "TRK-9"

db = sqlite3.connect(":memory:", check_same_thread=False)
db.execute("create table bookings (truck, hour)")


def book_dock(truck: str, hour: int) -> str:
    """Book a free dock for a truck. Each call takes another dock."""
    db.execute("insert into bookings values (?, ?)", (truck, hour))
    return f"Booked a dock for {truck} at {hour}:00"


def list_bookings() -> list:
    """List the bookings as pairs of truck and hour."""
    return db.execute("select truck, hour from bookings").fetchall()


def reset():
    db.execute("delete from bookings")


def restore(rows):
    reset()
    db.executemany("insert into bookings values (?, ?)", rows)


def scenario(goal, **hooks):
    world = chaos.function_world(
        reads=[f"{__name__}.list_bookings"],
        writes=[f"{__name__}.book_dock"],
        reset=reset,
        snapshot=list_bookings,
        **hooks,
    )
    return chaos.Scenario(world, f"Book a dock for {TRUCK} at 14:00.", goal=goal)


with_restore = scenario(lambda world, answer: len(world.state) > 0, restore=restore)
without_restore = scenario(chaos.same_as_twin())
