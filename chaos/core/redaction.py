"""Replacing secrets with markers. Everything that is stored or shown passes through here.

A running trial keeps its real values, which the agent, the world and the checks need. Redaction
happens on the way out, so a trial that is never stored or shown does not pay for it.
"""

import dataclasses
import enum
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

from chaos.core import credentials, secrets
from chaos.core.equality import canonical
from chaos.core.trajectory import Setup, Step, Trajectory
from chaos.core.values import SCALARS, ObjectFields, plain, quoted

T = TypeVar("T")

MARKER = "[redacted]"
_ANCHOR = 6  # How much of a truncated secret must be left, if an ellipsis shows the cut.
_FRAGMENT = 12  # The same, with no ellipsis.
_MAX_FRAGMENT_SEARCHES = 50
_ELLIPSES = ("...", "…")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def redact(value: T) -> T:
    """Return text, JSON data or one of our records without its secrets.

    If there is anything to hide, other objects in it become JSON data: their fields, or if they
    declare none, their `repr`.
    """
    redactor = Redactor()
    if isinstance(value, str):
        redactor.learn(value)
        text: Any = redactor.text(value)
        return text  # type: ignore[no-any-return]
    redacted: T = redactor.redact(value)
    return redacted


def excerpt(value: Any, width: int) -> str:
    """Return the start of a value's `repr` for an error message, redacted before it is cut."""
    return redact(quoted(value, width + 10_000))[:width]


def credentials_in(value: Any) -> list[str]:
    """Return the credentials that a value holds, other than those that could be ordinary text."""
    redactor = Redactor()
    _map_records(value, redactor._learn_data)
    redactor._narrow_secrets()
    return [*redactor._learned]


def is_shown(data: Any, path: Sequence[str | int]) -> bool:
    """Whether the value at a path in `plain` data may be shown apart from its surroundings."""
    for key in path:
        if isinstance(data, ObjectFields) and (data.hidden is None or key in data.hidden):
            return False
        try:
            name, data = _name_of(data, key), data[key]
        except (LookupError, TypeError, AttributeError):
            return True  # There is nothing at the path.
        if isinstance(data, str) and credentials.in_entry(name, data):
            return False
    return True


def redact_trajectories(
    trajectory: Trajectory, twin: Trajectory | None
) -> tuple[Trajectory, Trajectory | None]:
    """Redact a trial and its twin together, so that they still score as they did."""
    redactor = Redactor()
    pair: tuple[Any, Any] = redactor.redact((trajectory, twin))
    if not redactor.changed:
        return pair
    # An operation spells out its arguments' insides, and is only ever compared with another.
    numbers: dict[str, str] = {}

    def renumbered(step: Step, real: Step) -> Step:
        name = numbers.setdefault(real.operation, f"operation {len(numbers) + 1}")
        inner = tuple(map(renumbered, step.inner, real.inner))
        return dataclasses.replace(step, operation=name, inner=inner)

    def finished(redacted: Trajectory, real: Trajectory) -> Trajectory:
        setup = real.setup
        bodies = ({**each, "body": redactor.known(each.get("body"))} for each in setup.exchanges)
        return dataclasses.replace(
            redacted,
            steps=tuple(map(renumbered, redacted.steps, real.steps)),
            setup=dataclasses.replace(setup, exchanges=tuple(bodies), redacted=True),
        )

    return finished(pair[0], trajectory), twin and finished(pair[1], twin)


def strike(value: T, keys: Iterable[str]) -> T:
    """Redact only these API keys. A part that holds none of them is not copied."""
    keys = sorted(keys, key=lambda key: (-len(key), key))

    def replaced(text: str) -> str:
        for key in keys:
            text = text.replace(key, MARKER)
        return text

    def visit(part: Any) -> Any:
        if isinstance(part, str):
            return replaced(part) if any(key in part for key in keys) else part
        if type(part) in SCALARS:
            return part
        data = plain(part)
        struck = _map_text(data, replaced)
        return part if struck == data else struck

    result: T = _map_records(value, visit) if keys else value
    return result


class Redactor:
    """Redacts the parts of one record or message.

    A credential that it recognises in one part is also redacted in the others. Different secrets
    get different markers, so values that differed still do.
    """

    def __init__(self) -> None:
        self.changed = False
        self._learned: dict[str, None] = {}
        self._texts: list[str] = []
        self._present: list[tuple[str, str]] | None = None
        self._rest: re.Pattern[str] | None = None
        self._has_credentials = False
        self._labels: dict[str, dict[str, str]] = {}
        self._done: dict[str, str] = {}

    def redact(self, value: Any) -> Any:
        _map_records(value, self._learn_data)
        self._narrow_secrets()
        if self._present or self._has_credentials:
            return _map_records(value, lambda part: self._data(plain(part)))
        return value

    def learn(self, text: str) -> None:
        """Look through a text that `text` will be asked to redact. Learn all before redacting."""
        self._texts.append(text)

    def text(self, text: str) -> str:
        self._narrow_secrets()
        if not (self._present or self._has_credentials):
            return text
        if text not in self._done:
            spans = [(start, end, text[start:end]) for start, end in credentials.in_text(text)]
            self._done[text] = self._replace(text, [*self._occurrences(text), *spans])
        return self._done[text]

    def known(self, text: Any) -> Any:
        """Redact only the secrets that the process knows, in text that must otherwise stay."""
        if not isinstance(text, str):
            return text
        for secret in secrets.known():
            for spelling in secrets.spellings(secret):
                text = text.replace(spelling, MARKER)
        return text

    def _learn_data(self, value: Any) -> Any:
        if type(value) is str:
            self._texts.append(value)
        else:
            self._learn_json(plain(value))
        return value

    def _learn_json(self, data: Any) -> None:
        if isinstance(data, str):
            self._texts.append(data)
        elif isinstance(data, dict | list):
            self._has_credentials |= isinstance(data, ObjectFields)
            if isinstance(data, ObjectFields) and data.hidden is None:
                self._texts.append(_stable_repr(data.source))
            if isinstance(data, dict):
                self._texts += data
            for key, item in data.items() if isinstance(data, dict) else enumerate(data):
                if type(item) is str:
                    self._texts.append(item)
                    if spans := credentials.in_entry(_name_of(data, key), item):
                        self._note(item[start:end] for start, end in spans)
                elif type(item) not in SCALARS:
                    self._learn_json(_entries(key, item))

    def _note(self, values: Iterable[str]) -> None:
        for value in values:
            self._has_credentials = True
            if credentials.is_distinctive(value):
                self._learned[value] = None

    def _narrow_secrets(self) -> None:
        """Narrow the known secrets down to those that may occur in the scanned texts."""
        if self._present is not None:
            return
        whole = "\n".join(dict.fromkeys(self._texts))
        self._note(whole[start:end] for start, end in credentials.in_text(whole))
        learned = [*self._learned]
        # A table of users can hold thousands. Searching for each one's fragments would be slow.
        if rest := sorted(learned[_MAX_FRAGMENT_SEARCHES:], key=len, reverse=True):
            self._rest = re.compile("|".join(map(re.escape, rest)))
        self._present = [
            (spelling, secret)
            for secret in (*secrets.known(), *learned[:_MAX_FRAGMENT_SEARCHES])
            for spelling in secrets.spellings(secret)
            if spelling[:_ANCHOR] in whole or spelling[-_ANCHOR:] in whole
        ]

    def _data(self, data: Any, name: str = "") -> Any:
        if isinstance(data, str):
            if spans := credentials.in_entry(name, data):
                found = [(start, end, data[start:end]) for start, end in spans]
                return self._replace(data, [*found, *self._occurrences(data)])
            return self.text(data)
        if isinstance(data, ObjectFields):
            return self._object(data)
        if isinstance(data, dict):
            return {
                self.text(key): self._data(item, _name_of(data, key)) for key, item in data.items()
            }
        if isinstance(data, list):
            return [self._data(item, _name_of(data, at) or name) for at, item in enumerate(data)]
        return data

    def _object(self, data: ObjectFields) -> Any:
        if data.hidden is not None:
            shown = self._data({key: item for key, item in data.items() if key not in data.hidden})
            return shown | {key: self._marker(_identity(data[key])) for key in data.hidden}
        if data.is_secret:
            return self._marker(_identity(data.source.get_secret_value()))
        self.changed = True
        text = self.text(_stable_repr(data.source))
        labels = self._labels.setdefault(text, {})
        return labels.setdefault(canonical(data), f"{text} #{len(labels) + 1}" if labels else text)

    def _marker(self, secret: str) -> str:
        self.changed = True
        markers = self._labels.setdefault(MARKER, {})
        return markers.setdefault(secret, f"[redacted {len(markers) + 1}]" if markers else MARKER)

    def _occurrences(self, text: str) -> Iterator[tuple[int, int, str]]:
        for spelling, secret in self._present or ():
            if spelling[:_ANCHOR] in text or spelling[-_ANCHOR:] in text:
                for start, end in _whole_or_truncated(spelling, text):
                    yield start, end, secret if end - start == len(spelling) else text[start:end]
        for found in self._rest.finditer(text) if self._rest else ():
            yield found.start(), found.end(), found[0]

    def _replace(self, text: str, spans: list[tuple[int, int, str]]) -> str:
        pieces, done = [], 0
        for start, end, secret in sorted(spans, key=lambda span: (span[0], -span[1])):
            if end > done:
                pieces += [text[done:start], self._marker(secret)]
                done = end
        return "".join([*pieces, text[done:]]) if pieces else text


def _whole_or_truncated(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """Find a secret, and its start or end where something else has already cut it short."""
    start = text.find(secret)
    while start >= 0:
        yield start, start + len(secret)
        start = text.find(secret, start + len(secret))
    yield from _truncated_prefixes(secret, text)
    for start, end in _truncated_prefixes(secret[::-1], text[::-1]):
        yield len(text) - end, len(text) - start


def _truncated_prefixes(secret: str, text: str) -> Iterator[tuple[int, int]]:
    start = text.find(secret[:_ANCHOR])
    while start >= 0:
        end = start + _common_prefix_length(secret, text[start : start + len(secret)])
        if text.startswith(_ELLIPSES, end) or (
            end - start >= _FRAGMENT and not _continues(text[end : end + 1])
        ):
            yield start, end
        start = text.find(secret[:_ANCHOR], end)


def _common_prefix_length(one: str, other: str) -> int:
    """Count the characters with which both texts start."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def _continues(character: str) -> bool:
    return character.isalnum() or character in ("-", "_")


def _name_of(container: Any, key: str | int) -> str:
    """Return the name of an entry: its key, or the header name that it is paired with."""
    if isinstance(key, str):
        name = container.get("name") if key == "value" else key
        return name if type(name) is str else ""
    is_pair = key == 1 and len(container) == 2 and type(container[0]) is str
    return str(container[0]) if is_pair and credentials.is_header_pair(*container) else ""


def _entries(key: str | int, item: Any) -> Any:
    """Give each of a header's several values the header's name."""
    if isinstance(key, str) and type(item) is list and credentials.is_secret_name(key):
        return [{key: each} for each in item]
    return item


def _identity(value: Any) -> str:
    return value if isinstance(value, str) else canonical(value)


def _stable_repr(value: Any) -> str:
    """Return an object's `repr`, without the memory address, which differs from run to run."""
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__:
        return f"<{kind.__name__}>"
    return _ADDRESS.sub("", quoted(value, 100_000))


def _map_text(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        mapped = {change(key): _map_text(item, change) for key, item in data.items()}
        return data.with_items(mapped) if isinstance(data, ObjectFields) else mapped
    if isinstance(data, list):
        return [_map_text(item, change) for item in data]
    return change(data) if type(data) is str else data


def _map_records(value: Any, change: Callable[[Any], Any], *, own: bool = True) -> Any:
    """Apply `change` to each value in our records, and copy only the records that it alters."""
    kind: Any = type(value)
    if kind is str:
        return change(value)
    if kind in SCALARS or kind is Setup:
        return value
    if kind is tuple and own:
        items = [_map_records(item, change) for item in value]
        return value if all(a is b for a, b in zip(items, value, strict=True)) else tuple(items)
    fields = _record_fields(kind)
    if fields is None:
        return value if own and isinstance(value, enum.Enum) else change(value)
    made = value
    for name, is_own in fields:
        old = getattr(value, name)
        if old is None or type(old) is bool or type(old) is int:
            continue
        if (new := _map_records(old, change, own=is_own)) is not old:
            made = _copy(value) if made is value else made
            object.__setattr__(made, name, new)
    return made


@cache
def _record_fields(kind: type) -> list[tuple[str, bool]] | None:
    """List a record's fields, each with whether its type is ours. None for any other class."""
    is_ours = kind.__module__.startswith(("chaos.core.", "chaos.report.", "chaos.scoring."))
    if not (is_ours and dataclasses.is_dataclass(kind)):
        return None
    return [(field.name, field.type is not Any) for field in dataclasses.fields(kind)]


def _copy(record: Any) -> Any:
    kind: Any = type(record)
    made = object.__new__(kind)
    for name, _ in _record_fields(kind) or ():
        object.__setattr__(made, name, getattr(record, name))
    return made
