"""Patches each HTTP client once it is imported, and stays above the mocks that patch it too."""

import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from chaos.core.patches import wrapped

Wrap = Callable[[Any], Any]
Fallback = Callable[[str, AttributeError, "ClientPatches"], None]

_OURS = "_chaos_wrapper"


class ClientPatches:
    """A context in which some modules are patched. It is also the finder that sees them imported.

    `patchers` names, for each of them, a module with a function `patch(module, patches)`.
    `fallback` is called for one that lacks what is to be patched.
    """

    def __init__(self, patchers: Mapping[str, str], fallback: Fallback) -> None:
        self._fallback = fallback
        self._patchers = patchers
        self._undo = ExitStack()
        self._lock = threading.RLock()
        self._open = True

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)
        try:
            for name in self._patchers:
                if sys.modules.get(name):
                    # This waits for another thread that is in the middle of the import.
                    self._patch(name, importlib.import_module(name))
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)
        with self._lock:
            self._open = False
            self._undo.close()

    def wrap(self, owner: object, name: str, wrap: Wrap) -> None:
        """Replace an attribute by `wrap(attribute)`, unless it is our wrapper already."""

        def marked(below: Any) -> Any:
            # A `Mock` in place of a method is called without the instance.
            unbound = isinstance(owner, type) and not hasattr(type(below), "__get__")
            call = (lambda _, *args, **kwargs: below(*args, **kwargs)) if unbound else below
            wrapper = functools.wraps(below)(wrap(call))
            # Not a flag, which `functools.wraps` would copy to a mock above us.
            setattr(wrapper, _OURS, id(wrapper))
            return wrapper

        if not _is_ours(getattr(owner, name)):
            with self._lock:
                if self._open and not _is_ours(getattr(owner, name)):
                    self._undo.enter_context(wrapped(owner, name, marked))

    def enter(self, context: AbstractContextManager[object]) -> None:
        """Stay in `context` for as long as the patches last."""
        with self._lock:
            if self._open:
                self._undo.enter_context(context)

    def keep_on_top(self, owner: object, name: str, wrap: Wrap, caller: tuple[object, str]) -> None:
        """Wrap an attribute, and again whenever `caller` finds that a mock has replaced it."""

        def checking(below: Any) -> Any:
            def check(*args: Any, **kwargs: Any) -> Any:
                __tracebackhide__ = True
                self.wrap(owner, name, wrap)
                return below(*args, **kwargs)

            async def acheck(*args: Any, **kwargs: Any) -> Any:
                return await check(*args, **kwargs)

            return acheck if inspect.iscoroutinefunction(below) else check

        self.wrap(owner, name, wrap)
        self.wrap(*caller, checking)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._patchers:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if self._open else ():
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader:
                    loader: Any = _PatchingLoader(spec, functools.partial(self._patch, name))
                    spec.loader = loader
                return spec
        return None

    def _patch(self, name: str, module: ModuleType) -> None:
        patcher = importlib.import_module(self._patchers[name])
        try:
            patcher.patch(module, self)
        except AttributeError as error:  # The agent may not use this client at all.
            self._fallback(name, error, self)


class _PatchingLoader:
    def __init__(self, spec: ModuleSpec, patch: Callable[[ModuleType], None]) -> None:
        self._spec, self._patch = spec, patch
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._patch(module)


def defined_in(function: Any) -> str:
    """Return the package whose code `function` is, seen through our own wrappers."""
    while _is_ours(function):
        function = function.__wrapped__
    return str(getattr(function, "__globals__", {}).get("__name__", "")).partition(".")[0]


def unmocked(connection_class: Any) -> Any:
    """Return the class for which vcrpy has put in a stub, or else the class itself."""
    return getattr(connection_class, "_baseclass", connection_class)


def _is_ours(function: object) -> bool:
    return getattr(function, _OURS, None) == id(function)
