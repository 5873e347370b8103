"""Lets pydantic read date and datetime annotations while freezegun has replaced those classes."""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from chaos.core.patches import wrapped


def real_class(hint: Any) -> Any:
    """Return the class that one of freezegun's stands for, and any other hint as it is."""
    is_fake = isinstance(hint, type) and hint.__module__ == "freezegun.api"
    return hint.__bases__[0] if is_fake else hint


@contextmanager
def real_datetime_module() -> Iterator[None]:
    """Put the real classes back. pydantic finds them there, and keeps those of its first import."""
    with wrapped(datetime, "date", real_class), wrapped(datetime, "datetime", real_class):
        yield
