"""Reads YAML as the JSON data that it stands for, within the limits on depth and aliases."""

import re
from typing import Any

import yaml

from chaos.core import input_limits

_CHARACTERS_PER_VALUE = 100  # Otherwise a few aliases of a long text could stand for gigabytes.

_KEYWORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)|0x[0-9a-fA-F]+|0o[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_OTHER_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map", "timestamp", "binary")}
_ALLOWED_TAGS = {None, "!", *_TYPED_TAGS, *_OTHER_TAGS}


class YamlError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def yaml_values(text: str) -> list[tuple[int, Any]]:
    """Return the first line and the value of each document that is not empty."""
    found = []
    try:
        loader: Any = _JsonLoader(text)
        while loader.check_node():
            node = loader.get_node()
            found.append((_line(node), loader.construct_document(node)))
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


class _JsonLoader(yaml.SafeLoader):
    """The safe loader, with limits and with JSON's types.

    PyYAML follows YAML 1.1, where `no` is false, `12:30` is 750 and a date is not a string.
    """

    def __init__(self, text: str) -> None:
        super().__init__("")
        # libyaml parses ten times as fast. Its own composer cannot be given limits.
        parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
        for name in ("check_event", "peek_event", "get_event"):
            setattr(self, name, getattr(parser, name))
        self._peek = parser.peek_event
        self._depth = self._deepest = self._values = self._aliased = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}
        """For each finished node with an anchor, how many values it holds and how deep it is."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self._peek()
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(event)
            return super().compose_node(parent, index)
        if event.tag not in _ALLOWED_TAGS:
            raise YamlError(_line(event), f"The tag {event.tag!r:.80} has no meaning in JSON.")
        self.anchors.pop(event.anchor, None)  # YAML lets an anchor be defined again.
        depth, deepest, values = self._depth, self._deepest, self._values
        is_scalar = isinstance(event, yaml.ScalarEvent)
        self._depth = self._deepest = depth + (not is_scalar)
        self._check_depth(event)
        self._values += 1 + (len(event.value) // _CHARACTERS_PER_VALUE if is_scalar else 0)
        node: Any = super().compose_node(parent, index)
        if event.anchor:
            self._extents[node] = self._values - values, self._deepest - depth
        self._depth, self._deepest = depth, max(deepest, self._deepest)
        if not is_scalar:
            node.tag = node.id
        elif event.tag in _TYPED_TAGS or not (event.style or event.tag):
            node.tag = "typed"
        else:
            node.tag = "text"
        return node

    def _count_alias(self, event: Any) -> None:
        node = self.anchors.get(event.anchor)
        if node not in self._extents:
            cause = f"The alias *{event.anchor} is not after the end of a value with that anchor."
            raise YamlError(_line(event), cause)
        values, height = self._extents[node]
        self._values += values
        self._aliased += values
        if self._aliased > (most := input_limits.ALIASED_VALUES):
            cause = f"Aliases repeat more than {most:,} values. Use $ref instead."
            raise YamlError(_line(event), cause)
        self._deepest = max(self._deepest, self._depth + height)
        self._check_depth(event)

    def _check_depth(self, event: Any) -> None:
        if self._deepest > (most := input_limits.DEPTH):
            raise YamlError(_line(event), f"The YAML is nested more than {most} deep.")


def _construct_mapping(loader: Any, node: yaml.MappingNode) -> dict[str, Any]:
    """Build a dict whose keys are text as written. Its own keys override those merged by `<<`."""
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, item in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise YamlError(_line(key), "A key must be text. Put quotes around it.")
        value = loader.construct_object(item)
        sources = value if isinstance(value, list) else [value]
        if key.value == "<<" and all(isinstance(source, dict) for source in sources):
            for source in sources:
                merged = source | merged
        elif own.setdefault(key.value, value) != value:
            raise YamlError(_line(key), f"There are two values for {key.value!r:.60}.")
    return merged | own


def _construct_typed(loader: Any, node: yaml.ScalarNode) -> Any:
    text = node.value
    if _INTEGER.fullmatch(text):
        try:
            return int(text, 0)
        except ValueError:
            raise YamlError(_line(node), f"A number has {len(text)} digits.") from None
    return float(text) if _FLOAT.fullmatch(text) else _KEYWORDS.get(text, text)


def _line(marked: Any) -> int:
    return int(marked.start_mark.line) + 1


_JsonLoader.yaml_implicit_resolvers = {}
_JsonLoader.yaml_constructors = {
    "mapping": _construct_mapping,
    "sequence": _JsonLoader.construct_sequence,
    "text": _JsonLoader.construct_scalar,
    "typed": _construct_typed,
}
