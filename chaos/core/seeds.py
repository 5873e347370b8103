"""Seeds that depend only on what they are for, never on the order in which they are drawn."""

import hashlib


def derive(*parts: object) -> int:
    """A 32-bit seed, the same in every process for the same parts."""
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=4).digest())
