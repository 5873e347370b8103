"""A lending library's tools, with twelve planted bugs that `MENDED=1` fixes. It needs no SDK."""

import json
import os
import time
from pathlib import Path

BUGGY = not os.environ.get("MENDED")
SHELF = {
    "books": {"bk_71c2": {"title": "Dune", "copies": 3}, "bk_09fe": {"title": "Emma", "copies": 1}},
    "notices": ["Closed on Monday"],
    "fines": [],
    "motto": "Read on",
    "record": 10,
    "lookups": 0,
}


def load():
    return json.loads(Path(os.environ["LIBRARY"]).read_text())


def save(state):
    Path(os.environ["LIBRARY"]).write_text(json.dumps(state))


def reset():
    save(SHELF)


def tools(refusal):
    """Return the reads and the writes, which refuse by raising `refusal`."""

    def book_in(state, book_id):
        if book_id not in state["books"]:
            raise refusal("No such book.")
        return state["books"][book_id]

    def list_books() -> dict[str, list[dict[str, str]]]:
        return {"books": [{"id": key} for key in load()["books"]]}

    def mean_rating(stars: list[bool]) -> float:
        if not stars and not BUGGY:
            raise refusal("There are no ratings.")
        return sum(stars) / len(stars)

    def count_words(text: str) -> int:
        if BUGGY and text[:1] in ("{", "["):
            try:
                return len(json.loads(text).split())
            except ValueError:
                pass
        return len(text.split())

    def opening_hours(holiday: bool) -> str:
        if holiday and BUGGY:
            time.sleep(60)
        return "9 to 5"

    def export(compressed: bool) -> str:
        if compressed and BUGGY:
            os._exit(1)
        return "Dune, Emma"

    def count_copies(book_id: str) -> int:
        copies = book_in(load(), book_id)["copies"]
        return "several" if BUGGY and copies > 1 else copies

    def get_title(book_id: str) -> str:
        state = load()
        if BUGGY and book_id not in state["books"]:
            return "Error: no such book"
        title = book_in(state, book_id)["title"]
        save({**state, "lookups": state["lookups"] + 1})
        return title

    def catalogue(full_text: bool) -> str:
        return "Dune " * (30_000 if BUGGY and full_text else 10)

    def card_number(number: int) -> str:
        return str(int(float(number)) if BUGGY else number)

    def peek_notice() -> str:
        state = load()
        notice = "".join(state["notices"][:1])
        if BUGGY:
            save({**state, "notices": state["notices"][1:]})
        return notice

    def last_import() -> dict[str, str]:
        return {"status": "failed", "message": "3 rows had no title"}

    def lend(book_id: str, copies: int) -> int:
        state = load()
        book = book_in(state, book_id)
        if copies < 1:
            raise refusal("Lend at least one.")
        book["copies"] -= copies
        if BUGGY or book["copies"] >= 0:
            save(state)
        if book["copies"] < 0:
            raise refusal("There are not so many.")
        return book["copies"]

    def set_motto(motto: str) -> str:
        if not BUGGY:
            save({**load(), "motto": motto.strip().capitalize()})
        return "Saved."

    def fine(idempotency_key: str) -> str:
        state = load()
        if BUGGY or idempotency_key not in state["fines"]:
            save({**state, "fines": [*state["fines"], idempotency_key]})
        return "Fined."

    def submit_pages(pages: int) -> int:
        state = load()
        save({**state, "record": max(state["record"], pages)})
        return load()["record"]

    reads = [list_books, mean_rating, count_words, opening_hours, export, count_copies]
    reads += [get_title, catalogue, card_number, peek_notice, last_import]
    return reads, [lend, set_motto, fine, submit_pages]
