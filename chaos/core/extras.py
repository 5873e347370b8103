"""Checks that an optional dependency is installed, and says which extra provides it."""

import importlib.util
import sys


def require_hypothesis() -> None:
    if importlib.util.find_spec("hypothesis") is None:
        raise ImportError(
            "Generating inputs needs Hypothesis. Run: pip install 'pytest-chaos[fuzz]'"
        )


def require(extra: str, need: str) -> None:
    """Check for an extra that is named after its module."""
    if importlib.util.find_spec(extra) is None:
        raise ImportError(f"{need}. Run: pip install 'pytest-chaos[{extra}]'")


def is_instance(value: object, module: str, name: str) -> bool:
    """Check for a library's type without importing a library that the user does not use."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
