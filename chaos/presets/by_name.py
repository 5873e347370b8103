"""Finds the agent that an option names: a preset, or a function as module:name."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from chaos.engine.import_by_name import load_function
from chaos.presets.programs import aider, claude_code, codex, mini_swe_agent

_PRESETS = {
    "claude-code": claude_code,
    "codex": codex,
    "aider": aider,
    "mini-swe-agent": mini_swe_agent,
}


def find_agent(named: str, folders: Iterable[Path]) -> Any:
    """A preset's name may be followed by "#model"."""
    name, _, model = named.partition("#")
    if preset := _PRESETS.get(name.replace("_", "-")):
        return preset(model or None)
    if ":" not in named:
        raise ValueError(
            f"{named!r} must be module:name, such as myapp.agents:support, or one of the presets "
            f"{', '.join(_PRESETS)}."
        )
    return load_function(named, folders)
