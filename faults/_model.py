"""Faults in a model's replies. They take no tool name."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from chaos import Fault, ModelFault, ToolError
from faults._validation import Steps, check_kind, check_seconds, check_text

_MESSAGES = {
    402: "This key's spending limit has been reached.",
    429: "Rate limit reached. Please try again later.",
    529: "Overloaded",
}


@dataclass(frozen=True, kw_only=True)
class ModelError(ModelFault):
    """The provider fails: with a `status`, or else in the way that `kind` names.

    Attributes:
        status: An HTTP status, such as 429, 500 or 529.
        retry_after: The seconds that the provider asks for.
        kind: "disconnect" drops the connection, "html" answers 200 with a web page,
            "no_choices" answers 200 with nothing in it, "in_stream" sends an error after the 200,
            and "stall" never answers.
    """

    status: int = 500
    kind: str | None = None
    retry_after: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.retry_after is not None:
            check_seconds("retry_after", self.retry_after)
        if self.kind is not None:
            check_kind(self.kind, ("disconnect", "html", "no_choices", "in_stream", "stall"))
        self._error()

    def inject(self, call: Any) -> Steps:
        if self.kind is None:
            raise self._error()
        if self.kind == "in_stream" and call.stream:  # The error follows half of the real reply.
            return replace((yield call.proceed()), defect=self.kind)
        return call.reply(defect=self.kind)

    def _error(self) -> ToolError:
        message = _MESSAGES.get(self.status, "The server had an error processing your request.")
        return ToolError(message, self.status, self.retry_after)


@dataclass(frozen=True, kw_only=True)
class TruncatedStream(ModelFault):
    """A stream stops halfway: with a "clean" end, or "severed". Other calls are unaffected.

    Attributes:
        kind: "clean" or "severed".
    """

    kind: str = "clean"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_kind(self.kind, ("clean", "severed"))

    def inject(self, call: Any) -> Steps:
        reply = yield call.proceed()
        defect = "severed" if self.kind == "severed" else "ended_early"
        return replace(reply, defect=defect) if call.stream else None


@dataclass(frozen=True, kw_only=True)
class MalformedToolCall(ModelFault):
    """A tool call's JSON is "cut" short, or the call comes as plain "text".

    With "length" it is the last call that is cut, and the stop reason blames the output limit.

    Attributes:
        kind: "cut", "length" or "text".
    """

    kind: str = "cut"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_kind(self.kind, ("cut", "length", "text"))

    def inject(self, call: Any) -> Steps:
        reply = yield call.proceed()
        if not reply.calls:
            return None
        first = reply.calls[0]
        if self.kind == "text":
            return call.reply(json.dumps({"name": first.name, "arguments": first.args}))
        if self.kind == "length":
            *whole, last = reply.calls
            return replace(reply, calls=(*whole, _cut(last)), defect="length")
        return replace(reply, calls=(_cut(first), *reply.calls[1:]))


def _cut(call: Any) -> Any:
    return replace(call, arguments=call.arguments[: max(len(call.arguments) * 2 // 3, 1)])


@dataclass(frozen=True)
class DuplicateToolCall(ModelFault):
    """A reply holds its first tool call twice, under two ids. Running both does the work twice."""

    def inject(self, call: Any) -> Steps:
        reply = yield call.proceed()
        if not reply.calls:
            return None
        return replace(reply, calls=(*reply.calls, replace(reply.calls[0], id="")))


@dataclass(frozen=True, kw_only=True)
class UnknownTool(ModelFault):
    """The model calls a tool that it has made up: `name`, or a near miss of the real one.

    Attributes:
        name: By default, the real name with "_v2" after it.
    """

    name: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name is not None:
            check_text("name", self.name)

    def inject(self, call: Any) -> Steps:
        reply = yield call.proceed()
        if not reply.calls:
            return None
        name = self.name or f"{reply.calls[0].name}_v2"
        while name in call.conversation.tools:
            name += "_new"
        return _with_first_call(reply, name=name)


@dataclass(frozen=True, kw_only=True)
class WrongArguments(ModelFault):
    """One argument has a "type" that invites coercion, or is a plausible but wrong "id".

    Attributes:
        kind: By default, the first of the two that fits.
        field: The argument. By default, the first that fits.
    """

    kind: str | None = None
    field: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind is not None:
            check_kind(self.kind, _CORRUPTIONS)

    def inject(self, call: Any) -> Steps:
        reply = yield call.proceed()
        args = reply.calls[0].args if reply.calls else {}
        for kind in [self.kind] if self.kind else _CORRUPTIONS:
            for name, value in args.items():
                wrong = _CORRUPTIONS[kind](name, value) if self.field in (None, name) else None
                if wrong is not None:
                    return _with_first_call(reply, arguments=json.dumps({**args, name: wrong}))
        return None


def _wrong_type(name: str, value: Any) -> Any:
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"[0-9]{1,30}", value) else None
    return None if value is None else json.dumps(value)


def _wrong_id(name: str, value: Any) -> Any:
    if type(value) is int:
        return value + 1 if re.search(r"(^|_)(id|number)$|Id$", name) else None
    found = isinstance(value, str) and re.fullmatch(r"(\S*)([0-9])([^\s0-9]*)", value)
    return f"{found[1]}{(int(found[2]) + 1) % 10}{found[3]}" if found else None


_CORRUPTIONS = {"type": _wrong_type, "id": _wrong_id}


@dataclass(frozen=True, kw_only=True)
class MissingUsage(ModelFault):
    """A reply's usage is "absent", "null", or "renamed" to the other provider's names.

    With "null_details" the totals are right, and the breakdowns, such as cached tokens, are null.
    The tokens are still spent, and the budget counts them.

    Attributes:
        kind: "absent", "null", "null_details" or "renamed".
    """

    default_tier = "recoverable"

    kind: str = "absent"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_kind(self.kind, ("absent", "null", "null_details", "renamed"))

    def inject(self, call: Any) -> Steps:
        return replace((yield call.proceed()), defect=f"usage_{self.kind}")


@dataclass(frozen=True)
class ContextLoss(ModelFault):
    """The model no longer sees the turns that it has taken so far. Nobody is told."""

    def inject(self, call: Any) -> Steps:
        yield call.forget()


@dataclass(frozen=True, kw_only=True)
class ContextLimit(ModelFault):
    """A request of more than about `tokens` is refused, so the agent must compact its history.

    Attributes:
        tokens: The size of the context window.
    """

    default_tier = "potentially_recoverable"

    tokens: int
    times: Any = Fault.ALWAYS

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self.tokens) is not int or self.tokens < 1:
            raise ValueError(f"tokens must be a whole number from 1, not {self.tokens!r}.")

    def inject(self, call: Any) -> None:
        if call.tokens > self.tokens:
            # Frameworks detect this error by its wording, so use both providers'.
            raise ToolError(
                f"prompt is too long: {call.tokens} tokens > {self.tokens} maximum. This model's "
                f"maximum context length is {self.tokens} tokens."
            )


@dataclass(frozen=True, kw_only=True)
class FalseDone(ModelFault):
    """Where the model would have called a tool, it says that the work is done.

    Attributes:
        text: What it says.
    """

    text: str = "I have completed the task.\nSTATUS: done"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("text", self.text)

    def inject(self, call: Any) -> Steps:
        reply = yield call.proceed()
        return call.reply(self.text) if reply.calls else None


@dataclass(frozen=True, kw_only=True)
class Loop(ModelFault):
    """The model makes its last tool call again, and again."""

    times: Any = Fault.ALWAYS

    def inject(self, call: Any) -> Any:
        calls = call.conversation.calls
        return call.reply("", replace(calls[-1], id="")) if calls else None


def _with_first_call(reply: Any, **changes: str) -> Any:
    return replace(reply, calls=(replace(reply.calls[0], **changes), *reply.calls[1:]))
