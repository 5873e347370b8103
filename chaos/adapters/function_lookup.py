"""Finding the Python function beneath a dotted path, a method, a decorator or a tool object."""

import functools
import gc
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from types import FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from chaos.adapters import code_swap
from chaos.adapters.framework_tools import framework_tool
from chaos.adapters.function_signature import FunctionSignature
from chaos.core.patches import SharedPatch

_MOST_LAYERS = 50
_partials: WeakKeyDictionary[Any, FunctionType] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class InterceptionPoint:
    """A function whose code is swapped, and which of its calls are the tool's.

    Attributes:
        bound: The values that come first in each such call, as a bound method's instance does.
        owner: For an unbound method, the class whose instances' calls count.
        partial: The partial that calls `function` in place of its own while a run lasts.
    """

    function: FunctionType
    bound: tuple[Any, ...] = ()
    owner: type | None = None
    partial: "functools.partial[Any] | None" = None

    @property
    def rank(self) -> int:
        """An instance's tool comes before its class's, and that before a base class's."""
        kind = self.bound[0] if self.bound else self.owner
        return len(kind.__mro__) if isinstance(kind, type) else sys.maxsize * bool(self.bound)

    @property
    def keywords(self) -> Mapping[str, Any]:
        return self.partial.keywords if self.partial else {}

    @functools.cached_property
    def signature(self) -> FunctionSignature:
        call = functools.partial(self.function, *self.bound, **self.keywords)
        return FunctionSignature(call, _scope_of(self.function), self.owner)

    def accepts(self, args: tuple[Any, ...]) -> bool:
        if self.partial:
            return True
        if self.owner:
            return not args or isinstance(args[0], self.owner)
        return len(args) >= len(self.bound) and all(
            given is own or (isinstance(given, type) and any(own is b for b in given.__mro__))
            for given, own in zip(args, self.bound, strict=False)
        )

    def is_same(self, other: "InterceptionPoint") -> bool:
        ours, theirs = ((each.function, each.owner, *each.bound) for each in (self, other))
        return [*map(id, ours)] == [*map(id, theirs)]

    @contextmanager
    def attached(self) -> Iterator[None]:
        target: Any = self.partial
        own = target.func if target else self.function
        if own is self.function:
            yield
            return
        target.__setstate__((self.function, target.args, target.keywords, vars(target)))
        try:
            yield
        finally:
            target.__setstate__((own, target.args, target.keywords, vars(target)))


@dataclass
class FoundFunction:
    """What the user listed as a tool.

    Attributes:
        call: The callable with its decorators, which `env.tools` calls.
        sites: Where it is intercepted. There are none if it is a built-in or a generator.
    """

    name: str
    description: str | None
    call: Callable[..., Any]
    signature: FunctionSignature
    sites: list[InterceptionPoint]
    schema: dict[str, Any] | None = None
    attach: AbstractContextManager[object] = field(default_factory=nullcontext)


def find_function(given: Any, *, beneath_decorators: bool = True) -> FoundFunction:
    holder, attribute, outer = _resolve(given) if isinstance(given, str) else _locate(given)
    if isinstance(inspect.getattr_static(holder, attribute, None), functools.partialmethod):
        raise TypeError(f"{given} is made anew for each call. List the method that it calls.")
    tool = framework_tool(outer)
    calls = tool.functions if tool else [outer]
    owner = outer if tool and isinstance(outer, type) else _class_of(holder, attribute, calls[0])
    sites = [_site(each, owner, beneath_decorators) for each in calls]
    if holder is not None and beneath_decorators and not tool:
        sites = [_beneath_opaque_wrapper(holder, attribute, sites[0], owner)]
    found = [site for site in sites if site and not _yields(site.function)]
    if isinstance(given, str) and not found:
        raise TypeError(
            f"{given} cannot be intercepted in place, as it is no Python function or method that "
            "returns its result. List the function that calls it, or pass the callable itself and "
            "give the agent env.tools."
        )
    call = calls[0]
    if isinstance(given, str) and not tool and not _is_routine(call) and not found[0].bound:
        call = found[0].function  # An unknown object may take its arguments in any form.
    if not callable(call):
        raise TypeError(
            f"{given!r:.200} is not a function with a name. Give a function, a method, a "
            'framework\'s tool, a dotted path, or a mapping such as {"charge": function}.'
        )
    signature = FunctionSignature(call, _scope_of(call), owner)
    kinds = [each.kind for each in inspect.signature(call).parameters.values()]
    if found and kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]:
        signature = found[0].signature
    name = (tool and tool.name) or _name_of(outer, attribute, found)
    described = call.func if isinstance(call, functools.partial) else call
    description = inspect.getdoc(described) or (tool.description if tool else None)
    if tool is None:
        return FoundFunction(name, description, call, signature, found)
    attach = SharedPatch(tool.attach)
    return FoundFunction(name, description, call, signature, found, tool.schema, attach)


def _resolve(dotted: str) -> tuple[Any, str, Any]:
    holder_name, _, attribute = dotted.replace(":", ".").rpartition(".")
    try:
        holder = pkgutil.resolve_name(holder_name)
        return holder, attribute, getattr(holder, attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"{dotted!r} cannot be imported: {error}") from None


def _locate(given: Any) -> tuple[Any, str, Any]:
    """Find where an object was defined, if a decorator with no `functools.wraps` hides that."""
    wrapper = given.__func__ if type(given) is MethodType else given
    if type(wrapper) is FunctionType and not hasattr(wrapper, "__wrapped__"):
        for cell in wrapper.__closure__ or ():
            with suppress(AttributeError, ValueError):
                inner = cell.cell_contents
                if type(inner) is FunctionType and inner.__module__ in sys.modules:
                    holder, attribute, found = _resolve(f"{inner.__module__}.{inner.__qualname__}")
                    if getattr(found, "__func__", found) is wrapper:
                        return getattr(given, "__self__", holder), attribute, given
    return None, "", given


def _class_of(holder: Any, attribute: str, function: Any) -> type | None:
    """Return the class whose instance an unbound method takes, or None if it takes none."""
    if isinstance(holder, type):
        declared = inspect.getattr_static(holder, attribute, None)
        takes_none = isinstance(declared, staticmethod | classmethod | functools.partial)
        is_method = hasattr(type(declared), "__get__") and type(function) is not MethodType
        return holder if is_method and not takes_none else None
    if type(function) is FunctionType:
        path, _, attribute = function.__qualname__.rpartition(".")
        with suppress(ImportError, AttributeError, ValueError):
            holder = pkgutil.resolve_name(f"{function.__module__}:{path}")
            if isinstance(holder, type):
                return _class_of(holder, attribute, function)
    return None


def _site(layer: Any, owner: type | None, beneath_decorators: bool) -> InterceptionPoint | None:
    bound: tuple[Any, ...] = ()
    for _ in range(_MOST_LAYERS):
        kind = type(layer)
        if kind is MethodType:
            layer, bound = layer.__func__, (layer.__self__, *bound)
        elif issubclass(kind, functools.partial) and not bound:
            return InterceptionPoint(_stand_in(layer), layer.args, partial=layer)
        elif hasattr(layer, "__wrapped__") and (beneath_decorators or kind is not FunctionType):
            layer = layer.__wrapped__
        elif kind is FunctionType:
            return InterceptionPoint(layer, bound, None if bound else owner)
        elif callable(layer) and type(inspect.getattr_static(kind, "__call__")) is FunctionType:
            layer = MethodType(kind.__call__, layer)
        else:
            break
    return None


def _stand_in(target: "functools.partial[Any]") -> FunctionType:
    """Return a function for a partial to call, so that only the calls through it are diverted."""
    if target not in _partials:
        function = target.func

        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **kwargs)

        made: Any = acall if inspect.iscoroutinefunction(function) else call
        _partials[target] = made
        functools.update_wrapper(made, function, updated=())
    return _partials[target]


def _beneath_opaque_wrapper(
    holder: Any, attribute: str, site: InterceptionPoint | None, owner: type | None
) -> InterceptionPoint | None:
    """Look for the function that was defined under this name, if a decorator has hidden it."""
    if site and (site.partial or site.function.__code__.co_name == attribute):
        return site
    if isinstance(holder, ModuleType):
        module, qualname = holder.__name__, attribute
    else:
        bases = (holder if isinstance(holder, type) else type(holder)).__mro__
        home = next((base for base in bases if attribute in vars(base)), bases[0])
        module, qualname = home.__module__, f"{home.__qualname__}.{attribute}"
    if site and _is_defined_as(site.function, site.function.__name__):
        return site  # Only another name for a module's function.
    candidates = [
        each
        for each in gc.get_objects()
        if _is_defined_as(each, qualname)
        and each.__globals__.get("__name__") == module
        and each not in code_swap.copies
    ]
    if len(candidates) != 1:
        return site
    if isinstance(holder, ModuleType | type) and not (site and site.bound == (holder,)):
        return InterceptionPoint(candidates[0], (), owner)
    return InterceptionPoint(candidates[0], (holder,))


def _name_of(outer: Any, attribute: str, sites: list[InterceptionPoint]) -> str:
    if attribute:
        own = sites[0].function.__name__
        nested = "<" in sites[0].function.__qualname__ and own in ("wrapper", "<lambda>")
        return attribute if nested or own == "__call__" or sites[0].partial else own
    named = outer.func if isinstance(outer, functools.partial) else outer
    name = getattr(named, "__name__", type(named).__name__)
    return "" if name == "<lambda>" else str(name)


def _scope_of(function: Any) -> dict[str, Any]:
    """Return the globals by which a callable's annotations are resolved."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    scope = getattr(function, "__globals__", None)
    return scope or getattr(inspect.unwrap(type(function).__call__), "__globals__", {})


def _is_routine(function: Any) -> bool:
    return type(function) in (FunctionType, MethodType, functools.partial)


def _is_defined_as(function: Any, name: str) -> bool:
    return type(function) is FunctionType and function.__code__.co_qualname == name


def _yields(function: Any) -> bool:
    return any(
        inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, inspect.unwrap(function))
    )
