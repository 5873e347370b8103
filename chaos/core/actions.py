"""`Call` and `ModelCall`, which a fault is given, and the actions that it can yield."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from chaos.core import validation
from chaos.core.errors import Disconnected, ToolError
from chaos.core.model_messages import Conversation, Reply, ToolUse, estimate
from chaos.core.seeding import derive
from chaos.core.tool import RESERVED_TOOLS, Tool
from chaos.core.trajectory import Step


class Action:
    """Something that a fault yields for the engine to do."""


@dataclass(frozen=True)
class Proceed(Action):
    args: Mapping[str, Any]
    deliveries: int


@dataclass(frozen=True)
class Pretend(Action):
    lands_in: float | None
    reply: Any = None


@dataclass(frozen=True)
class Wait(Action):
    seconds: float


@dataclass(frozen=True)
class Edit(Action):
    function: Callable[[Any], object]


@dataclass(frozen=True)
class Advertise(Action):
    renamed: Mapping[str, str] | None


@dataclass(frozen=True)
class Harm(Action):
    name: str


@dataclass(frozen=True)
class Forbid(Action):
    name: str
    check: Callable[[Any], object]
    once_seen: Callable[[Any], object] | None = None


@dataclass(frozen=True)
class Raise(Action):
    exception: BaseException
    error: ToolError


@dataclass(frozen=True)
class Revoke(Action):
    what: str
    error: ToolError


@dataclass(frozen=True)
class AfterMessage(Action):
    number: int
    script: Callable[[], Any]


class Restart(Action):
    pass


class Reveal(Action):
    pass


class Recall(Action):
    pass


class Again(Action):
    pass


@dataclass(frozen=True)
class Peek(Action):
    args: Mapping[str, Any]


@dataclass(frozen=True)
class Hold(Action):
    overtakes: Callable[[Mapping[str, Any]], object]


@dataclass(frozen=True)
class AnswerNext(Action):
    reply: Any


@dataclass(frozen=True)
class ForbidCall(Action):
    name: str
    tool: str
    check: Callable[[Mapping[str, Any]], object]


TOOL_ACTIONS = (
    *(Proceed, Pretend, Hold, Wait, Recall, Peek, Again, Edit, Forbid, ForbidCall, Harm),
    *(AnswerNext, Advertise, Raise, Revoke, Restart, Reveal, AfterMessage),
)


class RawBody(str):
    """Text that the HTTP transport sends as it is, and not as a JSON string."""

    content_type = "application/json"


class ToolInfo:
    """A tool, as a fault sees it.

    Attributes:
        writes: Whether it is a write.
        delivers: Whether it declares a queue's delivery step.
        in_path: The parameters in its route's path, which have no name on the wire.
        in_place: Whether this call is of a Python function, and was intercepted in place.
        renamed: The new name of each parameter that a fault has renamed.
    """

    def __init__(self, tool: Tool) -> None:
        self.writes = tool.writes
        self.delivers = tool.delivery is not None
        self.in_path = tuple(tool.http.fields) if tool.http else ()
        self.in_place = tool.in_place
        self.renamed = dict(tool.renamed)
        self._tool = tool

    @property
    def schema(self) -> dict[str, Any]:
        return copy.deepcopy(self._tool.schema)


class Call:
    """One call of a tool, as a fault sees it. Each method makes an action to `yield`.

    Attributes:
        tool: The tool's name.
        args: A copy of the arguments as they were sent.
        writes: Whether the tool is a write.
        hits: How many earlier calls this fault has changed.
        twin: The clean twin's steps, for a fault that sets `needs_twin` in a run that has twins.
    """

    def __init__(
        self,
        tool: Tool,
        args: dict[str, Any],
        seed: tuple[object, ...],
        *,
        tools: Mapping[str, Tool],
        hits: int,
        twin: Sequence[Step] | None,
        ran: Callable[[str], bool],
    ) -> None:
        self.tool = tool.name
        self.writes = tool.writes
        self.args = args
        self.hits = hits
        self.twin = twin
        self._tool = tool
        self._tools = tools
        self._ran = ran
        self._seed = seed
        self._random: Random | None = None

    @property
    def random(self) -> Random:
        """A generator that depends only on the trial's seed and on this call."""
        if self._random is None:
            self._random = Random(derive(*self._seed))
        return self._random

    def random_for(self, key: str) -> Random:
        """Return a generator that is the same for `key` in each call of this fault and trial."""
        trial_seed, fault_index, *_ = self._seed
        return Random(derive(trial_seed, fault_index, key))

    @property
    def tools(self) -> dict[str, ToolInfo]:
        """The world's tools by name, each with `writes`, `delivers`, `schema` and more."""
        tools = {**self._tools, self.tool: self._tool}
        return {name: ToolInfo(t) for name, t in tools.items() if name not in RESERVED_TOOLS}

    def has_run(self, tool: str) -> bool:
        """Whether a call of `tool` has been carried out since the last call that `on` spared."""
        return self._ran(tool)

    def proceed(self, args: Mapping[str, Any] | None = None, *, deliveries: int = 1) -> Action:
        """Run the tool, with other arguments if given. Yields its reply, or raises its error.

        A queue's delivery step runs `deliveries` times. A tool that declares none is one
        delivery as a whole.
        """
        validation.whole("deliveries", deliveries, least=0)
        return Proceed(self.args if args is None else args, deliveries)

    def pretend(self, reply: Any = None) -> Action:
        """Yields the reply that the tool would give, and leaves the world as it is.

        The user's own write is not run if that can be avoided. It then yields `reply`, or else
        the twin's.
        """
        return Pretend(None, reply)

    def defer(self, seconds: float) -> Action:
        """As `pretend`, but the write lands `seconds` later."""
        validation.seconds("seconds", seconds)
        return Pretend(seconds)

    def peek(self, args: Mapping[str, Any] | None = None) -> Action:
        """Yields the reply that the tool would give now, or raises its error, and leaves no trace.

        Yields `NotImplemented` where there is no copy of the world to ask, or the user's own write
        would have to run.
        """
        return Peek(self.args if args is None else args)

    def recall(self) -> Action:
        """After `proceed`, yields this read's last other reply, from before the world changed.

        Yields `NotImplemented` if it has had none. The fault must set `needs = "past"`.
        """
        return Recall()

    def again(self) -> Action:
        """After `proceed`, run the tool once more, to take a queue's next message. Yields it."""
        return Again()

    def hold(self, overtakes: Callable[[Mapping[str, Any]], object]) -> Action:
        """As `proceed`, but the message is delivered after the next whose arguments pass the check.

        If the agent looks for it before then, it arrives in time and the fault has not fired.
        """
        return Hold(overtakes)

    def answer_next(self, reply: Any) -> Action:
        """The next call of this operation gets `reply`, and does not reach the tool."""
        return AnswerNext(reply)

    def reveal(self) -> Action:
        """Say that this reply is visibly odd, although the fault is `believable`."""
        return Reveal()

    def body(self, text: str, content_type: str = "application/json") -> str:
        """A reply to return: text that the HTTP transport sends as it is, with status 200."""
        body = RawBody(text)
        body.content_type = content_type
        return body

    def wait(self, seconds: float) -> Action:
        """Really wait, without holding up the agent's other calls."""
        validation.seconds("seconds", seconds)
        return Wait(seconds)

    def change(self, edit: Callable[[Any], object]) -> Action:
        """Call `edit(world)`, or `edit(repo)`, behind the agent's back. Yields its result."""
        return Edit(edit)

    def after_message(self, number: int, script: Callable[[], Any]) -> Action:
        """Run `script()` when the user has sent this message, and before the agent gets it.

        It may yield `change`, `forbid` and `harm`. The task is message 1.
        """
        validation.whole("A message's number", number, least=2)
        return AfterMessage(number, script)

    def withdraw(self) -> Action:
        """Take this tool away from the next call on. It is back if calls of it use up `times`."""
        return Advertise(None)

    def rename(self, parameter: str, to: str) -> Action:
        """Rename a parameter of this tool. A later call with the old name is told the new one."""
        return Advertise({parameter: to})

    def harm(self, name: str) -> Action:
        """Record a harm, as a `never` check would."""
        return Harm(name)

    def forbid(
        self,
        name: str,
        check: Callable[[Any], object],
        *,
        once_seen: Callable[[Any], object] | None = None,
    ) -> Action:
        """Add a `never` check, of the world or the repo, for the rest of the trial.

        `once_seen` replaces `check` when a read has shown the agent what this call changed.
        """
        return Forbid(name, check, once_seen)

    def forbid_call(
        self, name: str, tool: str, check: Callable[[Mapping[str, Any]], object]
    ) -> Action:
        """Make it a harm to call `tool` with arguments that pass `check`, more than `twin` did."""
        return ForbidCall(name, tool, check)

    def disconnect(self, raises: Any = None) -> Action:
        """Close the connection with no reply. In Python that is a `ConnectionError` or `raises`."""
        error = Disconnected()
        return Raise(error if raises is None else error.to_exception(raises), error)

    def throw(self, exception: BaseException, *, as_error: ToolError) -> Action:
        """Fail with any exception. The record, and HTTP on loopback, get the `ToolError`."""
        return Raise(exception, as_error)

    def expire_session(self, error: ToolError) -> Action:
        """Answer this call, and each later request of its MCP session, with `error` in HTTP."""
        return Revoke("session", error)

    def expire_token(self, error: ToolError) -> Action:
        """As `expire_session`, for each MCP request with this call's Authorization header."""
        return Revoke("token", error)

    def restart(self) -> Action:
        """Stop the agent with no reply, and call it again with the same task."""
        return Restart()


class Forget(Action):
    pass


class ModelCall:
    """One call of the model, as a fault sees it.

    Attributes:
        conversation: What the agent sent.
        stream: Whether it asked for a stream.
        random: A generator that depends only on the trial's seed and on this call.
    """

    def __init__(self, conversation: Conversation, stream: bool, seed: tuple[object, ...]) -> None:
        self.conversation = conversation
        self.stream = stream
        self.random = Random(derive(*seed))

    @property
    def tokens(self) -> int:
        """An estimate of the request's size."""
        return estimate(self.conversation.messages, self.conversation.tools)

    def proceed(self) -> Action:
        """Ask the model. Yields its reply, with `text`, `calls` and `defect`."""
        return Proceed({}, 1)

    def forget(self) -> Action:
        """Hide the turns so far from the model, in this call and in later ones."""
        return Forget()

    def reply(self, text: str = "", *calls: ToolUse, defect: str | None = None) -> Reply:
        """A reply to return, that the model never gave."""
        return Reply(text, calls, defect)
