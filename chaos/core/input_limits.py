"""The limits on what is read from outside. docs/limits.md states each of them."""

FILE_BYTES = 2**30
REQUEST_BYTES = 64 * 2**20
REPLY_BYTES = 256 * 2**20  # A stream spends some 300 bytes on each token.
STALL_SECONDS = 10
DEPTH = 100
ALIASED_VALUES = 2_000_000
REFERENCES = 10_000
SCHEMA_STEPS = 1_000_000
REFERENCE_CHAIN = 1_000
TOOL_PAGES = 1_000


class LimitExceeded(ValueError):
    """Input that is too large or too deep. The message names the limit."""


def in_words(size: int) -> str:
    return f"{size / 2**30:g} GiB" if size >= 2**30 else f"{size / 2**20:g} MiB"
