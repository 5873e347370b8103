"""Reads the versions that uv.lock, poetry.lock and pylock.toml pin, without running any code."""
