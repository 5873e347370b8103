"""Fuzzes the library on one SDK, and says which of its planted bugs should be found."""

from pathlib import Path

import chaos
from tests.fuzz.environments import python_with
from tests.fuzz.planted import library

SDKS = {"sdk2": "mcp>=2.3,<3", "sdk1": "mcp>=1.30,<2", "fastmcp": "fastmcp>=4.2,<5"}
WRITES = ("lend", "set_motto", "fine", "submit_pages")


def bugs(sdk):
    return {
        ("mean_rating", "crash"),
        ("count_words", "crash"),
        ("export", "crash"),
        ("opening_hours", "hang"),
        # SDK 2 reports a reply of the wrong type as it does an uncaught exception.
        ("count_copies", "crash" if sdk == "sdk2" else "wrong_reply"),
        ("get_title", "hidden_error"),
        ("catalogue", "huge_reply"),
        ("card_number", "near_miss"),
        ("peek_notice", "read_changes_state"),
        ("lend", "refusal_changes_state"),
        ("set_motto", "write_changes_nothing"),
        ("fine", "idempotency"),
    }


def fuzz_library(sdk, folder, monkeypatch, *, mended, writes=WRITES, **options):
    monkeypatch.setenv("LIBRARY", state := str(folder / "library.json"))
    return chaos.fuzz(
        [python_with(SDKS[sdk]), str(Path(__file__).with_name(f"on_{sdk}.py"))],
        writes=writes,
        reset=library.reset,
        snapshot=library.load,
        env={"LIBRARY": state, "MENDED": "1" * mended, "FASTMCP_CHECK_FOR_UPDATES": "off"},
        **options,
    )
