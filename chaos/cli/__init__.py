"""The `pytest-chaos` command."""
