"""Checking that a write did what its reply says."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from chaos.core import validation
from chaos.core.errors import ToolError
from chaos.core.guard import Guard, GuardedCall, GuardToolInfo
from chaos.core.values import leaves, plain, same
from chaos.fixes._calls import IN_DOUBT, MISSING, UNKNOWN, Steps, content, identity, look, nouns
from chaos.scoring.findings.evidence import words

_MOST_READS = 2
_NOT_CONTENT = ("version", "etag", "revision")


@dataclass
class _Read:
    tool: str
    args: dict[str, Any]
    by_id: str | None
    """The parameter that takes the id in the write's reply."""
    before: Any = UNKNOWN


@dataclass(frozen=True)
class ReadBack(Guard):
    """Reads each write back, and tells the agent when the read belies the reply.

    Attributes:
        read: The tool to read with. By default it is chosen by names and parameters.
        landed: A function of the write's arguments and the read's reply, to judge with.
        waits: The seconds to wait before each further look.
    """

    _: KW_ONLY
    read: str | None = None
    landed: Callable[[dict[str, Any], Any], object] | None = None
    waits: Sequence[float] = (2, 60)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.waits, list | tuple):
            raise TypeError(f"waits must be a list of seconds, not {self.waits!r}.")
        object.__setattr__(self, "waits", tuple(self.waits))
        for seconds in self.waits:
            validation.seconds("Each of waits", seconds)
        if self.landed is not None:
            validation.function("landed", self.landed, "args", "found")

    def check(self, tools: Mapping[str, GuardToolInfo], *, in_repo: bool) -> None:
        if self.read is not None:
            validation.one_of(
                "read", self.read, (n for n, tool in tools.items() if not tool.writes)
            )
        writes = [name for name, tool in tools.items() if tool.writes and self._covers(name)]
        if not any(self._reads(w, dict.fromkeys(_parameters(tools[w]), ""), tools) for w in writes):
            raise ValueError(
                f"{self!r} finds no write that it can read back. Name the tool to read with in "
                "read=. Its required arguments must be the write's own, or the id in its reply."
            )

    def handle(self, call: GuardedCall) -> Steps:
        reads = self._reads(call.tool, call.args, call.tools) if call.writes else []
        if not reads:
            return None
        if self.state.get(identity(call)) == len(call.history):
            self.state[identity(call)] += 1
            raise ToolError(f"This {call.tool} was not sent, as the last one took effect.", 409)
        for read in reads:
            if not (read.by_id or self.landed):
                read.before = yield from look(call, read.tool, read.args)
        yield from self._look_back(call, reads)
        try:
            reply = yield call.proceed()
        except ToolError as error:
            if error.status not in IN_DOUBT:
                raise
            landed, found = yield from self._confirm(call, reads, None)
            if not landed:
                raise
            # An agent that checks replies may reject this one, and send the write again at once.
            self.state[identity(call)] = len(call.history) + 1
            note = f"{call.tool} failed ({error.message}), but it took effect. Do not repeat it."
            return (
                {**found, "note": note}
                if isinstance(found, dict)
                else {"found": found, "note": note}
            )
        landed, _ = yield from self._confirm(call, reads, reply)
        if landed is False:
            shown = " or ".join(read.tool for read in reads)
            after = f"after {sum(self.waits):g} s"
            raise ToolError(
                f"{call.tool} reported success, but {after} {shown} does not show it.", 503
            )
        return None

    def _says_landed(self, call: GuardedCall, found: Any) -> bool:
        assert self.landed is not None
        return validation.truth("landed", self.landed(call.args, found))

    def _look_back(self, call: GuardedCall, reads: list[_Read]) -> Steps:
        """For a write whose last attempt, made before this guard began to act, is in doubt."""
        asked, met = identity(call), self.state.setdefault("met", set())
        errors = [each.error for each in call.history if identity(each) == asked]
        in_doubt = asked not in met and errors and errors[-1] and errors[-1].status in IN_DOUBT
        met.add(asked)
        for read in (read for read in reads if in_doubt and not read.by_id):
            found = (yield from look(call, read.tool, read.args)) if self.landed else read.before
            if found is UNKNOWN or found is MISSING:
                continue
            if self._says_landed(call, found) if self.landed else _has_the_like(call, read, found):
                # With no read from before, an older record may look the same. So it is no success.
                raise ToolError(
                    f"This {call.tool} was not sent, as {read.tool} suggests that the last one "
                    "took effect. If it did not, send it again.",
                    409,
                )

    def _confirm(self, call: GuardedCall, reads: list[_Read], reply: Any) -> Steps:
        """Whether it landed, or None if no read can tell; and what was found."""
        made = reply.get("id") if isinstance(reply, dict) else None
        reads = [read for read in reads if made is not None or not read.by_id]
        verdict = None
        for wait in (0, *self.waits):
            yield call.sleep(wait)
            for read in reads:
                args = {**read.args, read.by_id: made} if read.by_id else read.args
                found = yield from look(call, read.tool, args)
                if found is UNKNOWN:
                    continue
                if self.landed:
                    verdict = found is not MISSING and self._says_landed(call, found)
                else:
                    verdict = _shows(call, read, made, found)
                if verdict:
                    return True, _new_record(read.before, found)
        return verdict, None

    def _reads(
        self, write: str, args: Mapping[str, Any], tools: Mapping[str, GuardToolInfo]
    ) -> list[_Read]:
        """Those that are likeliest to show the write."""
        sent = {name: value for name, value in content(args).items() if value is not None}
        ranked = []
        for name, tool in tools.items():
            if tool.writes or self.read not in (None, name) or write not in tools:
                continue
            lacks = [each for each in tool.schema.get("required", ()) if each not in sent]
            if lacks and (len(lacks) > 1 or words(lacks[0])[-1:] != ["id"]):
                continue
            shared = {each: sent[each] for each in _parameters(tool) if each in sent}
            read = _Read(name, shared, lacks[0] if lacks else None)
            if fit := self.read is not None or _fit(write, tools[write], sent, read):
                ranked.append((fit, read))
        best = max((fit for fit, _ in ranked), default=0)
        return [read for fit, read in ranked if fit == best][:_MOST_READS]


def _parameters(tool: GuardToolInfo) -> list[str]:
    return list(tool.schema.get("properties", ()))


def _fit(write: str, declared: GuardToolInfo, sent: Mapping[str, Any], read: _Read) -> int:
    about = nouns(read.tool)
    named = read.tool in re.findall(r"[\w-]+", declared.description.partition("Args:")[0])
    alike = bool(about & nouns(write))
    if read.by_id:  # It cannot be asked beforehand, nor after a timeout.
        return 4 * alike
    # A write that only names its subject, as taking a queue's message does, may leave no mark.
    shares = bool(read.args) and (alike or len(sent) > len(read.args))
    return (
        8 * named
        + 4 * alike
        + 2 * shares
        + any(about & nouns(name) for name in sent if not read.args)
    )


def _shows(call: GuardedCall, read: _Read, made: Any, found: Any) -> bool | None:
    if read.by_id:
        return found is not MISSING
    before, found = read.before, plain(found)
    fields = _written(call, read)
    if isinstance(found, dict) and (kept := fields.keys() & found.keys()):
        old = plain(before) if isinstance(before, dict) else found
        # A field that changed to something else may only have been tidied by the server.
        return all(str(found[k]) == str(fields[k]) or found[k] != old.get(k) for k in kept)
    if before is not UNKNOWN and not same(found, before):
        return True
    is_new = made is not None and made not in call.args.values()
    if is_new and any(path[-1:] == ("id",) and value == made for path, value in leaves(found)):
        return True
    if len(fields) == 1 and found in fields.values():  # It was written over with the same text.
        return True
    return None if before is UNKNOWN else False


def _has_the_like(call: GuardedCall, read: _Read, found: Any) -> bool:
    fields = _written(call, read)
    records = (each for each in (found, *_items(found)) if isinstance(each, dict))
    matches = ([str(each[k]) == str(fields[k]) for k in fields if k in each] for each in records)
    return any(match and all(match) for match in matches)


def _items(reply: Any) -> list[Any]:
    """Of a list, or of a page of one."""
    values = reply.values() if isinstance(reply, dict) and "id" not in reply else [reply]
    return [item for value in values if isinstance(value, list) for item in value]


def _new_record(before: Any, found: Any) -> Any:
    """The one item that a list has gained, or else all that was found."""
    old = _items(before)
    new = [item for item in _items(found) if item not in old]
    return new[0] if len(new) == 1 else found


def _written(call: GuardedCall, read: _Read) -> dict[str, Any]:
    """The fields that the read should show, with those of a `changes={...}` brought to the top."""
    args = plain({k: v for k, v in content(call.args).items() if k not in read.args})
    nested = (value for value in args.values() if isinstance(value, dict))
    top = {name: value for name, value in args.items() if not isinstance(value, dict)}
    fields = top | {name: value for each in nested for name, value in each.items()}
    return {k: v for k, v in fields.items() if v is not None and k not in _NOT_CONTENT}
