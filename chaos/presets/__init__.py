"""Coding agents as their makers ship them, ready to run on a `RepoScenario`."""

from chaos.presets.programs import aider, claude_code, codex, mini_swe_agent

__all__ = ["aider", "claude_code", "codex", "mini_swe_agent"]
