"""The base of all fixes."""

import re
from dataclasses import dataclass
from typing import Any

from chaos.core import fault_text

_FUNCTION = re.compile(r"<function (?:\S+\.)?(\S+) at 0x\w+>")


@dataclass(frozen=True, repr=False)
class Fix:
    """A small frozen value that keeps no state between trials. Its `repr` is its name."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # @dataclass leaves a class's own __repr__ alone, but would replace an inherited one.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return _FUNCTION.sub(r"\1", fault_text.source(self))
