"""Imports an agent, a scenario or a model that an option names as module:name."""

import importlib
import os
import sys
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

from chaos.core import validation


def load(named: str, folders: Iterable[Path]) -> Any:
    """Import the object named as module:name. The module may also be a file's path."""
    module, _, attribute = named.rpartition(":")
    if not (module and attribute):
        raise ValueError(f"{named!r} must be module:name, such as myapp.agents:support.")
    folders = list(folders)
    if module.endswith(".py") or os.path.dirname(module):
        file = Path(module).resolve().with_suffix(".py")
        if not file.is_file():
            raise ValueError(f"{named} cannot be loaded, as there is no file {file}.")
        packages = [file]
        while (packages[-1].parent / "__init__.py").is_file():
            packages.append(packages[-1].parent)
        module = ".".join(path.stem for path in reversed(packages))
        folders.insert(0, packages[-1].parent)
    # First, as under `python -m`, or an installed package of the same name would be tested.
    sys.path[:0] = [folder for folder in map(str, folders) if folder not in sys.path]
    try:
        found = importlib.import_module(module)
    except (Exception, SystemExit) as error:
        raise ValueError(f"{named} cannot be loaded: {type(error).__name__}: {error}") from error
    try:
        return reduce(getattr, attribute.split("."), found)
    except AttributeError:
        names = [name for name in vars(found) if not name.startswith("_")]
        raise ValueError(
            f"{named} cannot be loaded, as {found.__file__} has no {attribute!r}. "
            + validation.nearest(attribute, names)
        ) from None


def load_function(named: str, folders: Iterable[Path]) -> Any:
    found = load(named, folders)
    if not callable(found):
        raise ValueError(f"{named} is {found!r:.80}, not a function.")
    return found


def load_model(named: str, folders: Iterable[Path]) -> Any:
    """Import a scripted model, or return a provider's URL unchanged."""
    if "://" in named:
        return named
    if ":" not in named:
        raise ValueError(
            f"{named!r} is no model. Give the provider's base URL, or a scripted model as "
            f"module:name. To choose a model too: https://api.openai.com/v1#{named}"
        )
    return load_function(named, folders)
