"""Rewinding a failed trial, to find out which fix helps."""
