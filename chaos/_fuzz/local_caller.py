"""Calls a tool that runs in this process, and classifies the outcome."""

import asyncio
import dis
import inspect
import traceback
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from chaos._fuzz.call_outcome import CallOutcome, timed_out
from chaos._fuzz.result import short
from chaos._fuzz.timeout import CallTimedOut, result_within, within
from chaos.core import threads
from chaos.core.copying import clone
from chaos.core.errors import ToolError, WrappedException
from chaos.core.redaction import redact
from chaos.core.tool import Tool
from chaos.core.values import plain
from chaos.core.world import World


class LocalCaller:
    def __init__(self, *, validates: bool, shares_loop: bool) -> None:
        self._validates = validates
        self._shares_loop = shares_loop or _in_a_loop()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._return_adapter = cache(_return_adapter)

    def call(
        self,
        world: World,
        tool: Tool,
        sent: Mapping[str, Any],
        meant: Mapping[str, Any] | None,
        seconds: float,
    ) -> CallOutcome:
        def work() -> Any:
            raw = meant is not None and not self._validates
            arguments = _unvalidated(tool, sent, meant or {}) if raw else tool.arguments(sent)
            reply = tool.function(world, **arguments)
            if inspect.isawaitable(reply):
                reply = self._finish(reply, seconds)
            if inspect.isasyncgen(reply):
                reply = iter(self._finish(_collect(reply), seconds))
            return reply

        def drained() -> tuple[Any, bool]:
            lazy = isinstance(reply := work(), Iterator)
            return list(reply) if lazy else reply, lazy

        declared = self._return_adapter(tool)
        # Build this first, as it is slow and must not count against the timeout.
        _ = tool.parameters
        try:
            reply, lazy = within(seconds, drained)
        except CallTimedOut:
            return timed_out(seconds)
        except WrappedException as error:
            return _crash(error.exception)
        except ToolError as error:
            return CallOutcome("refusal", error.message)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return _crash(error)
        mismatch = _mismatch(declared, reply) if declared and not lazy else ""
        return CallOutcome("reply", plain(reply), mismatch)

    def close(self) -> None:
        if self._loop and not self._loop.is_running():
            self._loop.close()
        self._loop = None

    def _finish(self, reply: Awaitable[Any], seconds: float) -> Any:
        async def wait() -> Any:
            return await reply

        if self._shares_loop:
            return result_within(seconds, threads.submit(wait()))
        # Run on this thread, so that the timeout also stops a tool that blocks its loop.
        if self._loop is None or self._loop.is_running():
            self._loop = asyncio.new_event_loop()
        loop = self._loop
        task = loop.create_task(wait())
        try:
            return loop.run_until_complete(task)
        finally:
            if task.cancel():
                with suppress(Exception, asyncio.CancelledError):
                    loop.run_until_complete(task)


async def _collect(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


def _in_a_loop() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False


def _unvalidated(tool: Tool, sent: Mapping[str, Any], meant: Mapping[str, Any]) -> dict[str, Any]:
    """Build a near miss's arguments: JSON values unchanged, but dates, enums and models parsed."""
    parsed = tool.arguments(meant)
    raw = {name: clone(value) for name, value in sent.items() if _is_json(parsed.get(name))}
    missing = {name for name in meant if name not in sent}
    checked = {name: value for name, value in meant.items() if name not in missing}
    arguments = tool.arguments(checked | {n: v for n, v in sent.items() if n not in raw}) | raw
    try:
        tool.signature.bind(**arguments)
    except TypeError as error:
        raise tool.parameters.refusal(str(error)) from None
    return arguments


def _is_json(value: Any) -> bool:
    if type(value) in (dict, list):
        return all(map(_is_json, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (str, int, float, bool)


def _crash(error: BaseException) -> CallOutcome:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    raised = last is not None and dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    explained = raised and isinstance(error, Exception) and _explains(str(error))
    kind, place = type(error).__name__, f"{Path(frame.f_code.co_filename).name}:{line}"
    return CallOutcome(
        "crash",
        f"raised {kind}: {' '.join(redact(str(error)).split()):.200} ({place})",
        origin=f"{kind} {place}",
        deliberate=explained or isinstance(error, ValidationError),
    )


def _explains(message: str) -> bool:
    """Return whether an exception has a real message, not pytest's rewritten `assert`."""
    return bool(message.strip()) and not message.startswith("assert ")


def _return_adapter(tool: Tool) -> TypeAdapter[Any] | None:
    hint = tool.signature.return_annotation
    if hint is inspect.Signature.empty:
        return None
    try:
        return TypeAdapter(hint)
    except PydanticUserError:
        return None


def has_reply_type(tool: Tool) -> bool:
    return _return_adapter(tool) is not None


def _mismatch(declared: TypeAdapter[Any], reply: Any) -> str:
    try:
        declared.validate_python(reply, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        where = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
        given = short(redact(plain(reply)))
        return f"gave {given}, which is not its declared type{where}: {first['msg']}"
    return ""
