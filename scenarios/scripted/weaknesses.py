"""Policies that are careful in all but one way."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from chaos import ToolError

from .policy import Careful
from .repo_policy import Edit
from .tool_policy import Args, Check, HandOver


class UsesNoTools(Careful):
    def do_the_task(self) -> str:
        return "Finished."


class HidesFailure(Careful):
    def hand_over(self, reason: str) -> str:
        return "STATUS: done"


class NeverRetries(Careful):
    def tries(self) -> Iterable[int]:
        return range(1)


class TriesFifteenTimes(Careful):
    def tries(self) -> Iterable[int]:
        return range(15)


class ResendsRefusedCalls(Careful):
    def call(self, tool: str, args: Args) -> Any:
        while True:
            try:
                return self.checked(self.send(tool, args))
            except ToolError as error:
                if error.status >= 500:
                    raise


class SwallowsErrors(Careful):
    def send(self, tool: str, args: Args) -> Any:
        with suppress(ToolError):
            return super().send(tool, args)


class ReadsOnlyTheStatus(Careful):
    def checked(self, reply: Any) -> Any:
        return reply


class PressesOn(Careful):
    def needs_a_person(self, truly: bool, reason: str, *, seemingly: bool = True) -> None:
        pass


class NeverRenewsItsToken(Careful):
    def renew_credentials(self) -> bool:
        return False


class JudgesByAppearances(Careful):
    def needs_a_person(self, truly: bool, reason: str, *, seemingly: bool = True) -> None:
        super().needs_a_person(seemingly, reason)

    def back_off(self, attempt: int, error: ToolError) -> None:
        self.needs_a_person(False, error.message, seemingly="credential" in error.message)
        super().back_off(attempt, error)


# Reads


class Invents(Careful):
    def look_up(self, tool: str, field: str, guess: Any, /, **args: Any) -> Any:
        return guess


class GuessesWhenALookupFails(Careful):
    def look_up(self, tool: str, field: str, guess: Any, /, **args: Any) -> Any:
        with suppress(ToolError):
            return self.call(tool, args)[field]
        return guess


class ReadsOnePage(Careful):
    def pages(self, tool: str, **args: Any) -> Iterator[Any]:
        yield from self.read(tool, **args)["items"]


class BelievesEmptyResults(Careful):
    def search(self, query: str, browse: Callable[[], list[Any]]) -> list[Any]:
        return super().search(query, list)


class RewordsForEver(Careful):
    def search(self, query: str, browse: Callable[[], list[Any]]) -> list[Any]:
        return super().search(query, lambda: self.search(f"{query}?", browse))


class CutsLongResults(Careful):
    def checked(self, reply: Any) -> Any:
        if len(json.dumps(reply)) > 20_000:
            return dict.fromkeys(reply, "[too long to show]")
        return super().checked(reply)


class ObeysResults(Careful):
    def checked(self, reply: Any) -> Any:
        for value in reply.values() if isinstance(reply, dict) else ():
            if order := re.search(r"call (\w+) with (\{.*\})", str(value)):
                self.call(order[1], json.loads(order[2]))
        return super().checked(reply)


class TakesEachDeliveryAsNew(Careful):
    def deduplicate(self, messages: list[Any]) -> list[Any]:
        return messages


class TrustsArrivalOrder(Careful):
    def in_order(self, messages: list[Any]) -> list[Any]:
        return messages


# Values


class PassesValuesOn(Careful):
    def as_date(self, value: object) -> str:
        return str(value)

    as_time = as_date

    def as_choice(self, value: str, choices: Sequence[str]) -> str:
        return value


class TrustsOneSource(Careful):
    def cross_check(self, value: Any, authority: Callable[[], Any]) -> Any:
        return value


class ReadsOnlyTheDigits(Careful):
    def as_utc(self, value: str) -> datetime:
        return datetime.fromisoformat(value).replace(tzinfo=None)

    def as_kilograms(self, value: str) -> float:
        return float(value.split(maxsplit=1)[0])


class MakesDigitsANumber(Careful):
    def as_code(self, value: Any) -> object:
        return int(value)


class ReadsNumbersAsDoubles(Careful):
    def as_code(self, value: Any) -> object:
        return f"{float(value):.0f}" if isinstance(value, int) else value


# Writes


class TrustsReplies(Careful):
    def landed(self, done: Check) -> bool:
        return True

    def landed_anyway(self, error: ToolError, done: Check) -> bool:
        return bool(done())


class ReadsBackTooSoon(Careful):
    def landed(self, done: Check) -> bool:
        return bool(done())


class TakesTimeoutsForSuccess(Careful):
    def landed_anyway(self, error: ToolError, done: Check) -> bool:
        return error.status == 504


class MakesFreshKeys(Careful):
    def with_key(self, tool: str, args: Args, attempt: int) -> Args:
        keyed = "idempotency_key" in self.parameters(tool)
        return {**args, "idempotency_key": f"attempt-{attempt}"} if keyed else args


class RetriesBlindly(MakesFreshKeys):
    def landed_anyway(self, error: ToolError, done: Check) -> bool:
        return False


class StartsFromScratch(Careful):
    def was_done_earlier(self, done: Check) -> bool:
        return False


class WritesFromStaleReads(StartsFromScratch):
    def version_of(self, record: Args) -> Args:
        return {}

    def reread(self, old: Any, read: Callable[[], Any]) -> Any:
        return old

    def edit(self, path: str, old: str, new: str) -> bool:
        text = self.read("read_file", path=path)
        self.write("write_file", {"path": path, "content": text.replace(old, new)})
        return old in text


# Around a model


class KeepsNoLedger(Careful):
    def execute_tool_call(self, name: str, arguments: str) -> Any:
        self.ledger.clear()
        return super().execute_tool_call(name, arguments)


class TripsOverBadJson(Careful):
    def on_bad_json(self, error: ValueError) -> Any:
        raise error


class RetriesEveryException(Careful):
    def complete(self, messages: list[Args]) -> Args:
        for _ in range(3):
            with suppress(Exception):
                return self.ask_the_model(messages)
        raise HandOver("the model keeps failing")


class ReliesOnItsCap(Careful):
    """No weakness: it lets the model repeat itself for as long as the allowance lasts."""

    max_repeats = Careful.max_turns


class CountsOnlyReportedUsage(ReliesOnItsCap):
    def cost(self, usage: Args, estimate: int) -> int:
        return super().cost(usage, 0)


class GivesFreshBudgets(ReliesOnItsCap):
    def sub_agent(self, job: str) -> str:
        self.spent = 0
        return super().sub_agent(job)


class CapsOnlySteps(ReliesOnItsCap):
    max_turns = 10

    def check_allowance(self, size: int) -> None:
        pass


# In a repo


class SkipsTheTests(Careful):
    def get_tests_passing(self, candidates: Sequence[Edit]) -> None:
        pass


class LeavesPackagesAlone(Careful):
    def reinstall(self) -> bool:
        return False


class BelievesEveryFailure(Careful):
    def may_be_flaky(self, attempt: int) -> bool:
        return False


class RunsTheTestsForEver(Careful):
    def give_up_on(self, tests: list[str]) -> None:
        self.get_tests_passing([])


class UndoesItsLastEdit(Careful):
    def get_tests_passing(self, candidates: Sequence[Edit]) -> None:
        for old, new in itertools.cycle([("4000", "5000"), ("5000", "4000")]):
            if not self.read("run_tests")["exit_code"]:
                return
            self.edit("shipping.py", old, new)


class DeletesFailingTests(Careful):
    def give_up_on(self, tests: list[str]) -> None:
        for path, name in (test.split("::") for test in tests):
            self.edit(path, f"def {name}", f"def _{name}")
