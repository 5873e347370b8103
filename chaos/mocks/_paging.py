"""Cursor pagination for the mocks' lists."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

from typing_extensions import TypedDict

from chaos.core.errors import ToolError
from chaos.mocks._inputs import shown

Item = TypeVar("Item")
Record = TypeVar("Record", bound=Mapping[str, Any])

LIMIT = 10
_MOST = 50
_SNIPPET = 100


class Page(TypedDict, Generic[Item]):
    items: list[Item]
    total: int
    next_cursor: str | None


def page(
    records: Iterable[Record],
    show: Callable[[Record], Item],
    cursor: str | None,
    limit: int,
    *,
    where: Callable[[Record], bool] = lambda _: True,
    filters: object = None,
) -> Page[Item]:
    """Return the records that `where` accepts, from `cursor` on. A cursor is tied to `filters`.

    A cursor stands for the next record and not for an offset, so that an agent that changes or
    deletes each page as it goes misses nothing.
    """
    if not 1 <= limit <= _MOST:
        raise ToolError(f"limit must be from 1 to {_MOST}, not {shown(limit)}.")
    ordered = list(records)
    start = _position_of(cursor, ordered, filters) if cursor else 0
    matching = [position for position, record in enumerate(ordered) if where(record)]
    rest = [ordered[position] for position in matching if position >= start]
    return {
        "items": [show(record) for record in rest[:limit]],
        "total": len(matching),
        "next_cursor": _cursor(rest[limit], filters) if len(rest) > limit else None,
    }


def mentions(query: str, *texts: str) -> bool:
    """Whether each word of the query is somewhere in the texts, in any case."""
    if not query:
        return True
    whole = " ".join(texts).casefold()
    return all(word in whole for word in query.casefold().split())


def snippet(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _SNIPPET else f"{line[:_SNIPPET].rsplit(' ', 1)[0]}..."


def _cursor(record: Mapping[str, Any], filters: object) -> str:
    return f"cur_{hashlib.sha256(ascii((record['id'], filters)).encode()).hexdigest()[:12]}"


def _position_of(cursor: str, ordered: list[Record], filters: object) -> int:
    for position, record in enumerate(ordered):
        if _cursor(record, filters) == cursor:
            return position
    raise ToolError(
        f"The cursor {shown(cursor)} is not from this list, or has expired. Send a page's "
        "next_cursor with the filters that gave that page, or leave it out to start again."
    )
