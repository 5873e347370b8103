"""Checks that an optional dependency is installed, and says which extra provides it."""

import importlib.util


def require_sdk() -> None:
    if importlib.util.find_spec("mcp") is None:
        raise ImportError("MCP needs its SDK. Run: pip install 'pytest-chaos[mcp]'")


def require_hypothesis() -> None:
    if importlib.util.find_spec("hypothesis") is None:
        raise ImportError(
            "Generating inputs needs Hypothesis. Run: pip install 'pytest-chaos[fuzz]'"
        )
