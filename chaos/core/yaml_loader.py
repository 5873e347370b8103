"""YAML, read as the JSON that it stands for.

PyYAML's own loaders follow YAML 1.1, where `no` is false, `12:30` is 750 and a date is no string,
and they set no limit on aliases or depth. So only its parser is used.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from chaos.core import input_limits

_CHARACTERS_A_VALUE = 100  # Or a few aliases of a long text would stand for gigabytes.

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]*)|0x[0-9a-fA-F]+|0o[0-7]+")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TYPED = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_PLAIN = {
    None,
    "!",
    *(f"tag:yaml.org,2002:{n}" for n in ("str", "seq", "map", "timestamp", "binary")),
}


class YamlError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class _Node(NamedTuple):
    value: Any
    size: int = 1
    height: int = 0
    # A scalar as it was written, which is what it means as a key.
    text: str | None = None


def yaml_values(text: str) -> list[tuple[int, Any]]:
    """The line and value of each document that is not empty."""
    events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    reader, found = _Reader(events), []
    try:
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                found.append((_line(event), reader.node(event, 0).value))
    except yaml.MarkedYAMLError as error:
        cause = " ".join(filter(None, (error.problem, error.context)))
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        shown = "".join(text.split("\n")[line - 1 : line])[:60]
        raise YamlError(line, f"This is neither JSON nor YAML: {cause}, in {shown!r}.") from None
    except yaml.reader.ReaderError as error:
        line = text.partition(chr(error.character))[0].count("\n") + 1
        raise YamlError(
            line, f"YAML does not allow the character {chr(error.character)!a}."
        ) from None
    return [(line, value) for line, value in found if value is not None]


class _Reader:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, _Node] = {}
        self._repeated = 0

    def node(self, event: Any, depth: int) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            node = self._alias(event)
        elif event.tag not in _PLAIN | _TYPED:
            raise YamlError(_line(event), f"The tag {event.tag!r:.80} has no meaning in JSON.")
        elif isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // _CHARACTERS_A_VALUE
            node = _Node(_scalar(event), size, text=event.value)
        else:
            node = (
                self._collection(event, depth) if depth < input_limits.DEPTH else _Node(None, 1, 1)
            )
        if depth + node.height > input_limits.DEPTH:
            raise YamlError(
                _line(event), f"The YAML is nested more than {input_limits.DEPTH} deep."
            )
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, event: Any) -> _Node:
        if event.anchor not in self._anchors:
            cause = f"The alias *{event.anchor} is not after the end of a value with that anchor."
            raise YamlError(_line(event), cause)
        node = self._anchors[event.anchor]
        self._repeated += node.size
        if self._repeated > input_limits.ALIASED_VALUES:
            cause = (
                f"Aliases repeat more than "
                f"{input_limits.ALIASED_VALUES:,} values. Use $ref instead."
            )
            raise YamlError(_line(event), cause)
        return node

    def _collection(self, start: Any, depth: int) -> _Node:
        nodes, lines = [], []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            nodes.append(self.node(event, depth + 1))
            lines.append(_line(event))
        listed = isinstance(start, yaml.SequenceStartEvent)
        return _Node(
            [node.value for node in nodes] if listed else _record(nodes, lines),
            1 + sum(node.size for node in nodes),
            1 + max((node.height for node in nodes), default=0),
        )


def _record(nodes: list[_Node], lines: list[int]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for line, key, (value, *_) in zip(lines[::2], nodes[::2], nodes[1::2], strict=True):
        sources = value if isinstance(value, list) else [value]
        if key.text is None:
            raise YamlError(line, "A key must be text. Put quotes around it.")
        if key.text == "<<" and all(isinstance(source, dict) for source in sources):
            for source in sources:
                merged = source | merged
        elif own.setdefault(key.text, value) != value:
            raise YamlError(line, f"There are two values for {key.text!r:.60}.")
    return merged | own


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag not in _TYPED and (event.style or event.tag):
        return text
    if _WHOLE.fullmatch(text):
        try:
            return int(text, 0)
        except ValueError:
            raise YamlError(_line(event), f"A number has {len(text)} digits.") from None
    return float(text) if _DECIMAL.fullmatch(text) else _WORDS.get(text, text)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
