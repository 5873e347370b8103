"""The MCP SDK is optional."""

import importlib.util


def has_sdk() -> bool:
    return importlib.util.find_spec("mcp") is not None


def require_sdk() -> None:
    if not has_sdk():
        raise ImportError("MCP needs its SDK. Run: pip install 'pytest-chaos[mcp]'")
