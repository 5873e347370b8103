"""Loads the faults that installed packages register under the entry point `chaos.faults`."""

import importlib.util
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")

OWN = "faults"
OWN_FILE = Path(__file__).parents[2] / OWN / "__init__.py"

_lock = threading.RLock()
_shadowed_modules: dict[str, ModuleType] = {}
"""Our catalogue's modules, kept here while a user's `faults` has their names in sys.modules."""


def load_catalogues(
    base: type[T], *, only: str | None = None
) -> tuple[dict[str, type[T]], list[str]]:
    """Return the subclasses of `base` by dotted name, and an error for each broken catalogue.

    Ours is loaded first, so a fault that another package re-exports keeps our name for it.
    """
    from importlib.metadata import entry_points

    names: dict[type[T], str] = {}
    errors = []
    for entry in sorted(entry_points(group="chaos.faults"), key=lambda each: each.module != OWN):
        if only not in (None, entry.module):
            continue
        try:
            with own_catalogue():
                loaded = entry.load()
            public = getattr(loaded, "__all__", None) or [n for n in dir(loaded) if n[0] != "_"]
            members = {name: getattr(loaded, name) for name in public}
        except Exception as error:
            errors.append(f"{entry.value} cannot be loaded: {error!r}")
            continue
        for name, kind in ({entry.attr: loaded} if isinstance(loaded, type) else members).items():
            if isinstance(kind, type) and issubclass(kind, base):
                names.setdefault(kind, f"{entry.module}.{name}")
    return {name: kind for kind, name in names.items()}, errors


@contextmanager
def own_catalogue() -> Iterator[None]:
    """Make `import faults` give our catalogue in the block, even if a user's module shadows it.

    After the block, the name is the user's again.
    """
    with _lock:
        if not _is_shadowed():
            yield
            return
        theirs = _remove_modules()
        try:
            sys.modules.update(_shadowed_modules)
            if not _shadowed_modules:
                _import_from_file()
                _shadowed_modules.update(_loaded_modules())
            yield
        finally:
            _remove_modules()
            sys.modules.update(theirs)


def _is_shadowed() -> bool:
    if OWN in sys.modules:
        file = getattr(sys.modules[OWN], "__file__", None)
    else:
        file = getattr(importlib.util.find_spec(OWN), "origin", None)
    return file is None or Path(file).resolve() != OWN_FILE.resolve()


def _import_from_file() -> None:
    spec = importlib.util.spec_from_file_location(OWN, OWN_FILE)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[OWN] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _loaded_modules() -> dict[str, ModuleType]:
    loaded = sys.modules.copy()
    return {name: module for name, module in loaded.items() if name.partition(".")[0] == OWN}


def _remove_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in _loaded_modules()}
