"""Coding tasks: sandboxes, the repo tools and grading."""
