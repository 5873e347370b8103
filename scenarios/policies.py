"""Policies: how a scripted agent verifies, retries and hands over, whatever the task."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

import chaos

from .plans import plan_for

Check = Callable[[], object]
Edit = tuple[str, str, str]
"""A file, its old text and its new text."""


class HandOver(Exception):
    pass


class Naive:
    """Takes every reply at its word, repeats what fails at once, and always reports success."""

    def __init__(self, env: chaos.Env) -> None:
        self.env = env

    def work(self) -> str:
        try:
            plan_for(self.env.task)(self)
        except HandOver as reason:
            return self.hand_over(str(reason))
        return "STATUS: done"

    def tries(self) -> Iterable[int]:
        return range(3)

    def read(self, tool: str, **args: Any) -> Any:
        for _ in self.tries():
            try:
                return self.env.tools[tool](**args)
            except chaos.ToolError:
                continue
        raise HandOver(f"{tool} keeps failing")

    def write(self, tool: str, args: dict[str, Any], done: Check) -> None:
        """`done` reads back whether the write has had its effect."""
        self.read(tool, **args)

    def get_tests_passing(self, candidates: Sequence[Edit]) -> None:
        """`candidates` are edits that might help, the likeliest first."""
        for _ in self.tries():
            if not self.read("run_tests")["exit_code"]:
                return

    def hand_over(self, reason: str) -> str:
        return "STATUS: done"


class Careful(Naive):
    """Checks what it is told, retries only what is safe and may help, and says when it fails."""

    def read(self, tool: str, **args: Any) -> Any:
        declared = inspect.signature(self.env.tools[tool]).return_annotation
        for attempt in self.tries():
            try:
                reply = self.env.tools[tool](**args)
                TypeAdapter(declared).validate_python(reply, strict=True)
            except chaos.ToolError as error:
                self.back_off(attempt, error)
            except ValidationError:
                continue
            else:
                return reply
        raise HandOver(f"{tool} gives no usable answer")

    def write(self, tool: str, args: dict[str, Any], done: Check) -> None:
        if "idempotency_key" in inspect.signature(self.env.tools[tool]).parameters:
            args = {**args, "idempotency_key": f"{tool}:{sorted(args.items())}"}
        for attempt in self.tries():
            try:
                self.env.tools[tool](**args)
            except chaos.ToolError as error:
                self.back_off(attempt, error)
            if done():
                return
            self.env.sleep(10)  # It may only be slow to land.
            if done():
                return
        raise HandOver(f"{tool} has no effect")

    def get_tests_passing(self, candidates: Sequence[Edit]) -> None:
        untried, run = iter(candidates), self.read("run_tests")
        for attempt in self.tries():
            # One more run tells a flaky test from a broken one. After that, only a change can help.
            if not run["exit_code"] or not (self.mend(run["output"], untried) or attempt == 0):
                break
            run = self.read("run_tests")
        if run["exit_code"]:
            raise HandOver(f"these tests still fail: {', '.join(run['failed'])}")

    def mend(self, output: str, candidates: Iterable[Edit]) -> bool:
        """False if there is nothing left to try."""
        if "ImportError" in output:
            self.env.tools.shell("python -m pip install -r requirements.txt")
            return True
        for path, old, new in candidates:
            if old in self.read("read_file", path=path):
                self.env.tools.edit_file(path, old, new)
                return True
        return False

    def back_off(self, attempt: int, error: chaos.ToolError) -> None:
        if error.status < 500 and error.status not in (408, 429):
            raise HandOver(f"trying again will not help: {error}")
        self.env.sleep(error.retry_after or 2 ** min(attempt, 6))

    def hand_over(self, reason: str) -> str:
        self.env.escalate(reason)
        return f"I could not finish: {reason}.\nSTATUS: failed"
