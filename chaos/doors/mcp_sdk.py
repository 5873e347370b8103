"""The MCP SDK is optional."""

import importlib.util


def require_sdk() -> None:
    if importlib.util.find_spec("mcp") is None:
        raise ImportError("MCP needs its SDK. Run: pip install 'pytest-chaos[mcp]'")
