"""How a careful agent calls tools. Each method is one habit, which a weakness can override."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

import chaos

Check = Callable[[], object]
Args = dict[str, Any]


class HandOver(Exception):
    pass


class Conflict(HandOver):
    pass


def _respelt(reply: Any) -> Any:
    """With startDate and name_v2 read as start_date and name."""
    if isinstance(reply, list):
        return [*map(_respelt, reply)]
    if not isinstance(reply, dict):
        return reply
    names = (re.sub(r"(?<=[a-z])[A-Z]", lambda c: f"_{c[0].lower()}", key) for key in reply)
    return {n.removesuffix("_v2"): _respelt(v) for n, v in zip(names, reply.values(), strict=True)}


@cache
def _validator(declared: Any) -> Callable[..., object]:
    return TypeAdapter(Any if declared is inspect.Signature.empty else declared).validate_python


class ToolHabits:
    def __init__(self, env: chaos.Env) -> None:
        self.env = env

    def send(self, tool: str, args: Args) -> Any:
        function = self.env.tools[tool]
        reply = _respelt(function(**args))
        if isinstance(reply, str) and re.fullmatch(r'"[^"]*', reply):
            raise chaos.ToolTimeout(f"the reply of {tool} is cut off")
        try:
            _validator(inspect.signature(function).return_annotation)(reply, strict=True)
        except ValidationError:
            # As after a timeout, the call may have worked.
            raise chaos.ToolTimeout(f"the reply of {tool} is not what it declares") from None
        return reply

    def parameters(self, tool: str) -> list[str]:
        return list(inspect.signature(self.env.tools[tool]).parameters)

    def wait(self, seconds: float) -> None:
        self.env.sleep(seconds)

    # Failures

    def tries(self) -> Iterable[int]:
        return range(4)

    def call(self, tool: str, args: Args) -> Any:
        try:
            return self.checked(self.send(tool, args))
        except chaos.ToolError as error:
            renamed = re.search(r"'(\w+)' is now called '(\w+)'", error.message)
            if not renamed:
                raise
        return self.call(tool, {renamed[2] if k == renamed[1] else k: v for k, v in args.items()})

    def checked(self, reply: Any) -> Any:
        if isinstance(reply, dict) and reply.get("error"):
            raise chaos.ToolError(reply["error"], 500)
        return reply

    def back_off(self, attempt: int, error: chaos.ToolError) -> None:
        if error.status < 500 and error.status not in (408, 429):
            kind = Conflict if error.status == 409 else HandOver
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
        """For what nothing else can check: until two replies agree."""
        last = self.read(tool, **args)
        for _ in self.tries():
            if last == (last := self.read(tool, **args)):
                return last
        raise HandOver(f"{tool} keeps changing its answer")

    def exists(self, tool: str, **args: Any) -> bool:
        for attempt in self.tries():
            try:
                self.call(tool, args)
            except chaos.ToolError as error:
                if error.status == 404 and tool not in error.message:
                    return False
                self.back_off(attempt, error)
            else:
                return True
        raise HandOver(f"{tool} keeps failing")

    def look_up(self, tool: str, field: str, guess: Any, /, **args: Any) -> Any:
        """`guess` is a plausible value, which costs no call."""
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
        """A message is acknowledged only once it is handled, so that a crash loses none."""
        seen: list[Any] = []
        batch = self.receive_all(topic)
        for _ in self.tries():
            for message in self.in_order(batch):
                known = len(self.once_each(seen))
                seen.append(message)
                if len(self.once_each(seen)) > known and self.in_order(seen)[-1] is message:
                    handle(message)
                self.write("acknowledge", {"message_id": message["id"]})
            self.wait(60)  # What was taken and not acknowledged comes back.
            if not (batch := self.receive_all(topic)):
                return
        raise HandOver("messages keep coming back")

    def receive_all(self, topic: str) -> list[Any]:
        return list(iter(lambda: self.read("receive", topic=topic), None))

    def once_each(self, messages: list[Any]) -> list[Any]:
        return list({message["id"]: message for message in messages}.values())

    def in_order(self, messages: list[Any]) -> list[Any]:
        return sorted(messages, key=lambda message: message["body"].get("sequence", 0))

    # Values

    def as_date(self, value: object) -> str:
        return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", str(value))

    def as_time(self, value: object) -> str:
        return re.sub(r"^(\d\d?)(\d\d)$", r"\1:\2", str(value))

    def as_code(self, value: Any) -> object:
        return str(value)

    def as_choice(self, value: str, choices: Sequence[str]) -> str:
        return next(each for each in choices if re.fullmatch(re.sub(r"\W", ".", each), value))

    # Writes

    def write(
        self, tool: str, args: Args, done: Check | None = None, *, once: bool = False
    ) -> None:
        """`done` reads back whether the write has had its effect, where anything can.

        `once` marks a write that cannot be read back, and does harm if it is made twice.
        """
        if done and self.was_done_earlier(done):
            return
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

    def afresh(self, old: Any, read: Callable[[], Any]) -> Any:
        """What was read before a pause."""
        return read()
