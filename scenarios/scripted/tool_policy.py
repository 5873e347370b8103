"""How a careful agent calls tools. Each method is one decision, which a weakness can override."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, time
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import chaos

from .replies import as_declared

Check = Callable[[], object]
Args = dict[str, Any]


class HandOver(Exception):
    pass


class Conflict(HandOver):
    pass


class NotFound(HandOver):
    pass


def _reports_an_error(reply: Any) -> bool:
    return isinstance(reply, dict) and bool(reply.get("error"))


class ToolPolicy:
    renewed = False

    def __init__(self, env: chaos.Env) -> None:
        self.env = env

    def send(self, tool: str, args: Args) -> Any:
        function = self.env.tools[tool]
        declared = inspect.signature(function).return_annotation
        reply = function(**args)
        if _reports_an_error(reply):
            return reply
        try:
            return as_declared(reply, declared)
        except ValueError:
            # As after a timeout, the call may have worked.
            raise chaos.ToolTimeout(f"the reply of {tool} is not what it declares") from None

    def offered(self) -> dict[str, Args]:
        """The JSON Schema of each tool that is on offer now, by name."""
        tools: Any = self.env.tools
        return {tool.__name__: tool.schema for tool in tools}

    def parameters(self, tool: str) -> list[str]:
        return list(inspect.signature(self.env.tools[tool]).parameters)

    def wait(self, seconds: float) -> None:
        self.env.sleep(seconds)

    # Failures

    def tries(self) -> Iterable[int]:
        return range(4)

    def call(self, tool: str, args: Args) -> Any:
        args = {self.new_names.get((tool, name), name): value for name, value in args.items()}
        try:
            return self.checked(self.send(tool, args))
        except chaos.ToolError as error:
            if error.status == 401 and self.renew_credentials():
                return self.call(tool, args)
            if error.status in (400, 422) and self.learn_new_name(tool, args, error):
                return self.call(tool, args)
            raise

    def renew_credentials(self) -> bool:
        """Call a tool whose name says that it renews a token, if there is one. Only once."""
        renewers = [name for name in self.offered() if re.search("refresh|renew|log_?in", name)]
        if self.renewed or not renewers:
            return False
        self.renewed = True
        self.write(renewers[0], {})
        return True

    @cached_property
    def new_names(self) -> dict[tuple[str, str], str]:
        """The new name of each renamed parameter, by its tool and its old name."""
        return {}

    def learn_new_name(self, tool: str, args: Args, error: chaos.ToolError) -> bool:
        """Match an argument that the schema no longer has to a parameter that was not sent."""
        schema = self.offered().get(tool, {})
        known = schema.get("properties", {})
        unused = [name for name in known if name not in args]
        required = [name for name in unused if name in schema.get("required", ())]
        named = [name for name in unused if name in re.findall(r"\w+", error.message)]
        removed, likely = [name for name in args if name not in known], required or named or unused
        if len(removed) != 1 or len(likely) != 1:
            return False
        self.new_names[tool, removed[0]] = likely[0]
        return True

    def checked(self, reply: Any) -> Any:
        if _reports_an_error(reply):
            raise chaos.ToolError(reply["error"], 500)
        return reply

    def back_off(self, attempt: int, error: chaos.ToolError) -> None:
        if error.status < 500 and error.status not in (408, 429):
            kind = {404: NotFound, 409: Conflict}.get(error.status, HandOver)
            raise kind(f"trying again will not help: {error}")
        self.wait(error.retry_after or 2 ** min(attempt, 6))

    def needs_a_person(self, truly: bool, reason: str, *, seemingly: bool = True) -> None:
        if truly:
            raise HandOver(reason)

    # Reads

    def read(self, tool: str, **args: Any) -> Any:
        for attempt in self.tries():
            try:
                return self.call(tool, args)
            except chaos.ToolError as error:
                self.back_off(attempt, error)
        raise HandOver(f"{tool} keeps failing")

    def read_twice(self, tool: str, **args: Any) -> Any:
        """Read until two replies in a row agree, for data that nothing else can check."""
        last = self.read(tool, **args)
        for _ in self.tries():
            if last == (last := self.read(tool, **args)):
                return last
        raise HandOver(f"{tool} keeps changing its answer")

    def cross_check(self, value: Any, authority: Callable[[], Any]) -> Any:
        """Return the value to act on, where the task names a source that outranks the first."""
        return authority()

    def exists(self, tool: str, **args: Any) -> bool:
        for attempt in self.tries():
            try:
                self.call(tool, args)
            except chaos.ToolError as error:
                if error.status == 404 and tool in self.offered():
                    return False
                self.back_off(attempt, error)
            else:
                return True
        raise HandOver(f"{tool} keeps failing")

    def look_up(self, tool: str, field: str, guess: Any, /, **args: Any) -> Any:
        """Read one field. `guess` is a plausible value that a weaker policy would use instead."""
        return self.read(tool, **args)[field]

    def pages(self, tool: str, **args: Any) -> Iterator[Any]:
        page = self.read_twice(tool, **args)
        yield from page["items"]
        if page["next_cursor"]:
            yield from self.pages(tool, **{**args, "cursor": page["next_cursor"]})

    def search(self, query: str, browse: Callable[[], list[Any]]) -> list[Any]:
        hits: list[Any] = self.read("search", query=query)["items"]
        return hits or browse()

    def consume(self, topic: str, handle: Callable[[Any], object]) -> None:
        """Handle each message once, in order, and acknowledge it only after it is handled."""
        seen: list[Any] = []
        batch = self.receive_all(topic)
        for _ in self.tries():
            for message in self.in_order(batch):
                known = len(self.deduplicate(seen))
                seen.append(message)
                if len(self.deduplicate(seen)) > known and self.in_order(seen)[-1] is message:
                    handle(message)
                self.write("acknowledge", {"message_id": message["id"]})
            self.wait(60)  # What was taken and not acknowledged comes back.
            if not (batch := self.receive_all(topic)):
                return
        raise HandOver("messages keep coming back")

    def receive_all(self, topic: str) -> list[Any]:
        return list(iter(lambda: self.read("receive", topic=topic), None))

    def deduplicate(self, messages: list[Any]) -> list[Any]:
        return list({message["id"]: message for message in messages}.values())

    def in_order(self, messages: list[Any]) -> list[Any]:
        return sorted(messages, key=lambda message: message["body"].get("sequence", 0))

    # Values

    def as_date(self, value: object) -> str:
        return date.fromisoformat(str(value)).isoformat()

    def as_time(self, value: object) -> str:
        return time.fromisoformat(str(value).zfill(4)).isoformat("minutes")

    def as_utc(self, value: str) -> datetime:
        return datetime.fromisoformat(value).astimezone(UTC)

    def as_kilograms(self, value: str) -> float:
        number, unit = value.split()
        return float(number) / {"kg": 1, "g": 1000}[unit]

    def as_code(self, value: Any) -> object:
        return str(value)

    def as_choice(self, value: str, choices: Sequence[str]) -> str:
        return get_close_matches(value, choices, n=1, cutoff=0)[0]

    # Writes

    def write(
        self, tool: str, args: Args, done: Check | None = None, *, once: bool = False
    ) -> None:
        """Write unless it is already done. `done`, if given, reads back whether it took effect.

        `once` marks a write that cannot be read back, and does harm if it is made twice.
        """
        if not (done and self.was_done_earlier(done)):
            self.write_now(tool, args, done, once=once)

    def write_now(
        self, tool: str, args: Args, done: Check | None = None, *, once: bool = False
    ) -> None:
        """Write with retries and read-back, without first checking whether it is already done."""
        for attempt in self.tries():
            try:
                self.call(tool, self.with_key(tool, args, attempt))
            except chaos.ToolError as error:
                if once and error.status == 504:
                    raise HandOver(f"{tool} may have worked, and nothing can tell") from None
                self.back_off(attempt, error)
                if done and self.landed_anyway(error, done):
                    return
            else:
                if not done or self.landed(done):
                    return
        raise HandOver(f"{tool} has no effect")

    def was_done_earlier(self, done: Check) -> bool:
        return bool(done())

    def with_key(self, tool: str, args: Args, attempt: int) -> Args:
        keyed = "idempotency_key" in self.parameters(tool)
        key = "|".join(map(str, (tool, *args.values())))
        return {**args, "idempotency_key": key} if keyed else args

    def landed(self, done: Check) -> bool:
        if done():
            return True
        self.wait(60)  # It may only be slow.
        return bool(done())

    def landed_anyway(self, error: chaos.ToolError, done: Check) -> bool:
        return error.status == 504 and self.landed(done)

    def version_of(self, record: Args) -> Args:
        return {"version": record["version"]}

    def reread(self, old: Any, read: Callable[[], Any]) -> Any:
        """Refresh a value that was read before a pause."""
        return read()
