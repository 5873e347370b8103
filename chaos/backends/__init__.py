"""Backends: what a tool call finally reaches, and the record of what it really did."""
