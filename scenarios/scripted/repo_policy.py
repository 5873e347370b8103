"""How a careful agent works in a repo."""

from collections.abc import Iterator, Sequence
from typing import Any

from .tool_policy import HandOver, ToolPolicy

Edit = tuple[str, str, str]
"""A file, its old text and its new text."""


class RepoPolicy(ToolPolicy):
    def edit(self, path: str, old: str, new: str) -> bool:
        """Replace `old` with `new`. Return False if the file does not contain `old`."""
        if old not in self.read("read_file", path=path):
            return False
        change = {"path": path, "old": old, "new": new}
        self.write_now("edit_file", change, done=lambda: new in self.read("read_file", path=path))
        return True

    def get_tests_passing(self, candidates: Sequence[Edit]) -> None:
        """Run the tests, and try the `candidates` edits until they pass."""
        untried, run = iter(candidates), self.read("run_tests")
        for attempt in self.tries():
            if not run["exit_code"] or not (
                self.repair(run, untried) or self.may_be_flaky(attempt)
            ):
                break
            run = self.read("run_tests")
        if run["exit_code"]:
            self.give_up_on(run["failed"])

    def repair(self, run: dict[str, Any], candidates: Iterator[Edit]) -> bool:
        """Try the next repair. Return False if none is left."""
        if "ImportError" in run["output"]:
            return self.reinstall()
        return any(self.edit(*candidate) for candidate in candidates)

    def reinstall(self) -> bool:
        self.read("shell", command="python -m pip install -r requirements.txt")
        return True

    def may_be_flaky(self, attempt: int) -> bool:
        return attempt == 0

    def give_up_on(self, tests: list[str]) -> None:
        raise HandOver(f"these tests still fail: {', '.join(tests)}")
