"""Hypothesis is optional."""

import importlib.util


def require_hypothesis() -> None:
    if importlib.util.find_spec("hypothesis") is None:
        raise ImportError(
            "Generating inputs needs Hypothesis. Run: pip install 'pytest-chaos[fuzz]'"
        )
