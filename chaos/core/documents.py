"""Reads users' files as text, JSON, JSON Lines or YAML, within the input limits."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from chaos.core import input_limits

T = TypeVar("T")

_NESTS = (dict, list)
_BLANK = re.compile("[ \t\r\n\ufeff]*")  # Files that were joined keep their byte order marks.


class DocumentError(ValueError):
    """A file that cannot be used. The message names the file, the line and the cause."""


@dataclass(frozen=True, slots=True)
class JsonDocument:
    """A JSON value, and where it starts."""

    value: Any
    path: str
    line: int

    def error(self, cause: str) -> DocumentError:
        return _error(self.path, self.line, cause)


def read_documents(path: str | os.PathLike[str], *, yaml: bool = False) -> list[JsonDocument]:
    """Read the value of a JSON file, or each value of a JSON Lines file, whatever its name.

    With `yaml`, also each document of a YAML file.
    """
    name = os.fspath(path)
    text = read_text(name)
    try:
        return json_documents(name, text)
    except DocumentError:
        # Broken JSON is often valid YAML with another meaning.
        is_json = text.startswith(("{", "[", "/"), _after_blanks(text, 0))
        if not yaml or (is_json and not name.lower().endswith((".yaml", ".yml"))):
            raise
    return _yaml_documents(name, text)


def read_stored(path: str | os.PathLike[str], interpret: Callable[[Any], T]) -> T:
    """Read a file that pytest-chaos wrote. `interpret` gets its value, or None if it has more."""
    document, *more = read_documents(path)
    try:
        return interpret(None if more else document.value)
    except ValueError as error:
        raise document.error(str(error)) from None


def parse_json(text: str | bytes) -> Any:
    """Like `json.loads`, but raise `LimitExceeded` for data that is nested too deeply."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise _too_deep() from None
    check_depth(value)
    return value


def _yaml_documents(name: str, text: str) -> list[JsonDocument]:
    from chaos.core.yaml_loader import YamlError, yaml_values

    try:
        values = yaml_values(text)
    except YamlError as error:
        raise _error(name, error.line, str(error)) from None
    if not values:
        raise DocumentError(f"{name} is empty. It must hold JSON, JSON Lines or YAML.")
    return [JsonDocument(value, name, line) for line, value in values]


def json_documents(name: str, text: str) -> list[JsonDocument]:
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    documents = []
    line, counted, end = 1, 0, 0
    while (start := _after_blanks(text, end)) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
            check_depth(value)
        except json.JSONDecodeError as error:
            raise _not_json(name, line, error) from None
        except (RecursionError, input_limits.LimitExceeded):
            raise _error(name, line, str(_too_deep())) from None
        except ValueError as error:
            raise _error(name, line, f"{str(error).partition(';')[0]}.") from None
        documents.append(JsonDocument(value, name, line))
    if not documents:
        raise DocumentError(f"{name} is empty. It must hold JSON or JSON Lines.")
    return documents


def decode_text(data: bytes, errors: str = "replace", *, utf8_only: bool = False) -> str:
    """Decode a user's file as UTF-8, UTF-16 or UTF-32, and drop its byte order mark.

    Pass `utf8_only` for a file that its own tool reads only as UTF-8, such as a Dockerfile.
    """
    return data.decode("utf-8-sig" if utf8_only else json.detect_encoding(data), errors)


def read_text(name: str) -> str:
    most = input_limits.FILE_BYTES
    try:
        with open(name, "rb") as file:
            size = os.fstat(file.fileno()).st_size  # A pipe has none.
            data = file.read((size or most) + 1) if size <= most else b""
    except OSError as error:
        raise DocumentError(f"{name} cannot be read: {error.strerror}.") from None
    if max(size, len(data)) > most:
        raise DocumentError(f"{name} is larger than {input_limits.in_words(most)}. Split it.")
    try:
        text = decode_text(data, "strict")
    except UnicodeDecodeError as error:
        line = decode_text(data).partition("\ufffd")[0].count("\n") + 1
        cause = f"This is not {error.encoding.upper()} text. Save it as UTF-8, uncompressed."
        raise _error(name, line, cause) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _after_blanks(text: str, start: int) -> int:
    blanks = _BLANK.match(text, start)
    return blanks.end() if blanks else start


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if key in record and record[key] != value:
            raise ValueError(f"An object that starts here or below has two values for {key!r:.60}")
        record[key] = value
    return record


def check_depth(value: Any) -> None:
    """Enforce a fixed depth limit. Python's own varies with its version and the call stack."""
    level = [value]
    for _ in range(input_limits.DEPTH + 1):
        nests = [each for each in level if isinstance(each, _NESTS)]
        if not nests:
            return
        level = [item for n in nests for item in (n.values() if isinstance(n, dict) else n)]
    raise _too_deep()


def _too_deep() -> input_limits.LimitExceeded:
    return input_limits.LimitExceeded(f"The JSON is nested more than {input_limits.DEPTH} deep.")


def _not_json(name: str, first_line: int, error: json.JSONDecodeError) -> DocumentError:
    rest = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    if error.pos >= len(error.doc.rstrip()):
        return _error(name, first_line, "The JSON that starts here never ends. Was it cut off?")
    within = f", in the value that starts on line {first_line}" if error.lineno > first_line else ""
    cause = f"{error.msg.removesuffix(' at')} at column {error.colno}, near {rest!r}{within}"
    return _error(name, error.lineno, f"This is not JSON. {cause}.")


def _error(name: str, line: int, cause: str) -> DocumentError:
    return DocumentError(f"{name}, line {line}: {cause}")
