"""A tool's HTTP route, such as `GET /customers/{customer}`."""

import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

READING_METHODS = ("GET", "HEAD", "OPTIONS")
METHODS = (*READING_METHODS, "POST", "PUT", "PATCH", "DELETE")

_FORM = re.compile(r"(GET|POST|PUT|PATCH|DELETE) +(/[^\s?#]*)", re.IGNORECASE)
_FIELD = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Route:
    method: str
    path: str

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _FORM.fullmatch(text.strip()) if isinstance(text, str) else None
        if not found:
            raise ValueError(
                f"http={text!r} is not a route. Give a method and a path with no query, "
                'such as "POST /charges" or "GET /customers/{customer}".'
            )
        return cls(found[1].upper(), found[2])

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def fields(self) -> list[str]:
        return _FIELD.findall(self.path)

    @property
    def shape(self) -> str:
        """The route without its field names. It is equal for routes that match the same paths."""
        return _FIELD.sub("{}", str(self)).rstrip("/")

    def match(self, path: str) -> dict[str, str] | None:
        """Return the fields' values in a percent-encoded path, or None if it does not match."""
        literals = _FIELD.split(self.path.rstrip("/"))[::2]
        found = re.fullmatch("([^/]+)".join(map(re.escape, literals)) + "/?", path)
        return found and dict(zip(self.fields, map(unquote, found.groups()), strict=True))
