"""Tells, before a test has run, whether it uses chaos. It can miss one that does."""

import inspect
from typing import Any

import pytest


def uses_chaos(item: pytest.Item) -> bool:
    return bool(item.get_closest_marker("chaos")) or _names_chaos(getattr(item, "function", None))


def _names_chaos(function: Any, depth: int = 2) -> bool:
    """Whether a function, or a helper that it calls, names chaos or one of its functions."""
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not inspect.isfunction(function):
        return False
    names = function.__code__.co_names
    if "chaos" in names or function.__globals__.get("__name__", "").startswith("chaos."):
        return True
    helpers = filter(inspect.isfunction, map(function.__globals__.get, names))
    return depth > 0 and any(_names_chaos(each, depth - 1) for each in helpers)
