"""Making a tool of a function or method, and steps of the calls that are already made to it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from chaos.adapters.code_swap import DECLINED, diverting, is_awaited_at_once
from chaos.adapters.context_parameters import is_data
from chaos.adapters.effect_watching import FunctionWatcher
from chaos.adapters.external_world import function_method
from chaos.adapters.function_lookup import InterceptionPoint, find_function
from chaos.adapters.function_replies import reply_for_caller, reply_for_record
from chaos.adapters.function_signature import FunctionSignature, Named
from chaos.backends.outside_effects import EFFECT_WATCHER
from chaos.core import library_records
from chaos.core.calls import CallTarget, ToolRequest
from chaos.core.equality import canonical
from chaos.core.passed_objects import NEEDED_OBJECTS, MissingObject, PassedObjects
from chaos.core.tool import MAKES_REQUESTS, Tool
from chaos.transports.python import asend, named_request, send
from chaos.transports.thread_attribution import caller, following_threads


@dataclass
class _DivertedCall:
    """An intercepted call.

    Attributes:
        function: The function with its own code, and with what the site binds.
        replies: What it has returned, each time that it was run for this call.
    """

    function: Callable[..., Any]
    signature: FunctionSignature
    args: tuple[Any, ...]
    kwargs: Named
    is_async: bool
    objects: Named = field(default_factory=dict)
    replies: list[Any] = field(default_factory=list)


class FunctionInterceptor:
    """Declare `method` on an external world, and enter `intercepting()` while a run lasts."""

    def __init__(
        self,
        function: Any,
        name: str | None,
        *,
        objects: PassedObjects,
        beneath_decorators: bool = True,
    ) -> None:
        """Find the function, which may be anything that `function_world` takes.

        Args:
            objects: Where the objects that calls pass through are shared with the other tools.
        """
        self._found = found = find_function(function, beneath_decorators=beneath_decorators)
        self.name = name or found.name
        self.sites = found.sites
        self.schema = found.schema
        self._objects = objects
        self._variants: dict[Any, Tool] = {}
        self._is_async = _is_async(found.call)
        self._gives_coroutines = _is_async(found.call) and not hasattr(found.call, "__wrapped__")
        body = _as_body(partial(self._call_for_world, {}), self._is_async)
        self.method = function_method(self.name, body, found.signature.of_tool, found.description)
        setattr(self.method, EFFECT_WATCHER, FunctionWatcher(self.sites, self._objects))
        setattr(self.method, MAKES_REQUESTS, self._request_from_env)
        setattr(
            self.method, NEEDED_OBJECTS, [*filter(found.signature.needs, found.signature.context)]
        )

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        with ExitStack() as stack:
            for site in self.sites:
                stack.enter_context(following_threads)
                stack.enter_context(site.attached())
                stack.enter_context(
                    diverting(site.function, partial(self._handle, site), site.rank)
                )
            stack.enter_context(self._found.attach)
            yield

    def _handle(
        self, site: InterceptionPoint, original: FunctionType, args: tuple[Any, ...], kwargs: Named
    ) -> Any:
        if not site.accepts(args):
            return DECLINED
        sender = caller()
        # A read that is repeated on a write's account has that write as its step.
        if sender.tool and sender.tool.step.name == self.name and not sender.tool.is_repetition:
            return original(*args, **kwargs)  # Nor is it a call of a tool of a lower rank.
        if (trial := sender.target(self.name)) is None:
            return DECLINED
        if (tool := trial.tools.get(self.name) or trial.withdrawn.get(self.name)) is None:
            return DECLINED
        head, args = args[: len(site.bound)], args[len(site.bound) :]
        kwargs = {n: v for n, v in kwargs.items() if v is not site.keywords.get(n, DECLINED)}
        is_async = inspect.iscoroutinefunction(original) or self._gives_coroutines
        is_async = is_async or is_awaited_at_once()
        function = partial(original, *head, **site.keywords)
        call = _DivertedCall(function, site.signature, args, kwargs, is_async)
        make_request = partial(self._request, tool, call)
        if is_async:
            return self._asend(trial, make_request, call)
        reply = reply_for_caller(send(trial, make_request), call.replies, call.objects)
        if any(map(inspect.iscoroutine, call.replies)):  # A sync function that is awaited.
            self._gives_coroutines = True
            return _awaitable(reply)
        return reply

    async def _asend(
        self, trial: CallTarget, make_request: Callable[[], ToolRequest], call: _DivertedCall
    ) -> Any:
        return reply_for_caller(await asend(trial, make_request), call.replies, call.objects)

    def _request(self, tool: Tool, call: _DivertedCall) -> ToolRequest:
        """Build an intercepted call's request. What no fault changed is passed on by identity."""
        sent, call.objects = call.signature.split(call.signature.bind(call.args, call.kwargs))
        self._objects.note(self.name, call.objects)
        as_sent = {name: canonical(value) for name, value in sent.items()}

        def run(given: Named) -> Any:
            kept = {n: sent[n] for n, v in given.items() if canonical(v) == as_sent.get(n)}
            if len(kept) == len(given) == len(sent):
                return call.function(*call.args, **call.kwargs)
            args, kwargs = call.signature.join(given | kept, call.objects)
            return call.function(*args, **kwargs)

        body = _as_body(run, call.is_async, call.replies)
        direct = self._for_one_call(tool, body, call.objects, in_place=True)
        return ToolRequest(self.name, sent, ad_hoc=direct)

    def _request_from_env(self, tool: Tool, args: tuple[Any, ...], kwargs: Named) -> ToolRequest:
        """Build the request of a call through `env.tools`, which may give objects too."""
        signature = self._found.signature
        args, lifted = signature.lift_objects(args)
        request = named_request(tool.name, tool, args, lifted | kwargs)
        request.args, objects = signature.split(request.args, validated=True)
        if objects:
            self._objects.note(self.name, objects)
            body = _as_body(partial(self._call_for_world, objects), self._is_async)
            request.ad_hoc = self._for_one_call(tool, body, objects, in_place=False)
        return request

    def _call_for_world(self, given: Named, arguments: Named) -> Any:
        """Make a call that did not come from the agent's own code, lending it what it lacks."""
        function, signature, lent = self._found.call, self._found.signature, {}
        for name, kind in signature.context.items():
            found = given.get(name, self._objects.find(self.name, name, kind))
            if found is NotImplemented and signature.needs(name):
                raise MissingObject(self._explain_missing(name))
            if found is not NotImplemented and name not in given:
                lent[name] = found
        if lent.keys() - {signature.receiver} and self.sites and not self.sites[0].partial:
            # The objects were seen beneath the decorators, one of which may have supplied them.
            function = partial(self.sites[0].function, *self.sites[0].bound)
        args, kwargs = signature.join(signature.without_stand_in_defaults(arguments), given | lent)
        return function(*args, **kwargs)

    def _explain_missing(self, name: str) -> str:
        fix = f"functools.partial(function, {name}=...)"
        if name == self._found.signature.receiver:
            fix = "the method of an instance"
        return (
            f"{self.name} needs an object for {name!r}, and no call in this trial has given one. "
            f"Pass it in the call, or list {fix} in function_world."
        )

    def _for_one_call(
        self, tool: Tool, body: Callable[..., Any], objects: Named, *, in_place: bool
    ) -> Tool:
        """Return the tool as it is for one call: with that call's body, and without its objects."""
        signature = self._found.signature.of_tool
        dropped = tuple(name for name in objects if name in signature.parameters)
        kept = [each for name, each in signature.parameters.items() if name not in dropped]
        method = function_method(
            self.name, body, signature.replace(parameters=kept), self._found.description
        )
        direct = replace(
            tool,
            function=method,
            validates=not in_place,
            in_place=in_place,
            subject=_subject(objects),
        )
        key = (dropped, *tool.renamed.items())
        if key not in self._variants:  # Its signature is slow to build. It holds no call's objects.
            idle = function_method(self.name, len, signature.replace(parameters=kept), None)
            self._variants[key] = replace(tool, function=idle)
        known = self._variants[key]
        vars(direct).update(signature=known.signature, parameters=known.parameters)
        return direct


def _as_body(
    run: Callable[[Named], Any], is_async: bool, replies: list[Any] | None = None
) -> Callable[..., Any]:
    """Return a function of the arguments by keyword, which adds each result to `replies`."""

    def note(reply: Any) -> Any:
        if replies is None:
            return reply
        replies.append(reply)
        return reply_for_record(reply)

    def body(**given: Any) -> Any:
        return note(run(given))

    async def abody(**given: Any) -> Any:
        reply = run(given)
        return note(await reply if inspect.isawaitable(reply) else reply)

    return abody if is_async else body


def _is_async(function: Any) -> bool:
    if isinstance(function, type):
        return False
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


async def _awaitable(value: Any) -> Any:
    return value


def _subject(objects: Mapping[str, Any]) -> str:
    """Name the records and functions among a call's objects: `order.cancel()` has no arguments."""
    names = [_identity(each) for value in objects.values() for each in _spread(value)]
    return ", ".join(filter(None, names))


def _spread(value: Any) -> Any:
    return value if type(value) in (list, tuple) else [value]


def _identity(value: Any) -> str:
    kind: Any = type(value)
    if kind in (FunctionType, MethodType):
        return str(value.__qualname__)
    if library_records.is_record(kind):
        key = library_records.identity_of(value)
    else:
        key = getattr(value, "__dict__", {}).get("id")
    return f"{kind.__name__} {canonical(key)}" if key is not None and is_data(key) else ""
