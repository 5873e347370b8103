"""Searching for the faults that break an agent."""
