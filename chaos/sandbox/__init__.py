"""Isolated places to run commands, all through the same runner."""
