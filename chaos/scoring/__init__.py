"""Verdicts and metrics, as pure functions of trajectories."""
