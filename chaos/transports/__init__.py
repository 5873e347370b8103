"""Transports: the ways in which an agent's tool calls reach a trial."""
