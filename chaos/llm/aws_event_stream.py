"""AWS's binary event frames, in which Bedrock streams.

botocore can only read them, and is not installed where the agent is a program in another language.
"""

import json
import struct
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")  # The frame's length, its headers' length, and their checksum.
_CHECKSUM_BYTES = 4
_STRING = 7
_LINES = b"AWS event frames, as lines:\n"
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # By the type of a header.


def write_frame(headers: Mapping[str, str], payload: bytes) -> bytes:
    packed = b""
    for name, value in headers.items():
        key, text = name.encode(), value.encode()
        packed += bytes([len(key)]) + key + struct.pack(">BH", _STRING, len(text)) + text
    length = _PRELUDE.size + len(packed) + len(payload) + _CHECKSUM_BYTES
    prelude = _with_checksum(struct.pack(">II", length, len(packed)))
    return _with_checksum(prelude + packed + payload)


def read_frames(stream: bytes) -> Iterator[tuple[dict[str, str], bytes]]:
    """Yield each frame's text headers and payload, up to the first that is cut or corrupt."""
    start = 0
    while start + _PRELUDE.size <= len(stream):
        length, headers_length, _ = _PRELUDE.unpack_from(stream, start)
        headers_end = _PRELUDE.size + headers_length
        frame = stream[start : start + length]
        content = frame[:-_CHECKSUM_BYTES]
        if len(content) < headers_end or _with_checksum(content) != frame:
            return
        yield _read_headers(content[_PRELUDE.size : headers_end]), content[headers_end:]
        start += length


def _read_headers(packed: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(packed):
        name_end = at + 1 + packed[at]
        name, kind, at = packed[at + 1 : name_end].decode(), packed[name_end], name_end + 1
        if (size := _FIXED_SIZES.get(kind)) is None:
            size, at = int.from_bytes(packed[at : at + 2]), at + 2
        if kind == _STRING:
            headers[name] = packed[at : at + size].decode()
        at += size
    return headers


def _with_checksum(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


def edit_as_text(body: bytes, edit: Callable[[bytes], bytes], *, frame: bool = True) -> bytes:
    """Edit a body's text, as redaction does. That would break a frame's length and checksum.

    Frames are given to `edit` as lines. If it changes nothing, the body is returned as it was.
    Otherwise the lines are framed again, unless they are to be stored and `frame` is false.
    """
    text = _as_lines(body)
    if (edited := edit(text)) == text:
        return body
    return _from_lines(edited) if frame and edited.startswith(_LINES) else edited


def _as_lines(body: bytes) -> bytes:
    """Return each frame's headers and payload on a line each, or the body if it is not frames."""
    lines = []
    try:
        for headers, payload in read_frames(body):
            is_wrapped = headers.get(":event-type") == "chunk"  # Base64 would hide a secret.
            text = b64decode(json.loads(payload)["bytes"]) if is_wrapped else payload
            lines += [json.dumps(headers).encode(), text.replace(b"\n", b" ")]
    except (ValueError, LookupError, TypeError):
        return body
    return _LINES + b"\n".join(lines) if lines else body


def _from_lines(text: bytes) -> bytes:
    lines, frames = text.removeprefix(_LINES).split(b"\n"), []
    for headers, payload in zip(map(json.loads, lines[::2]), lines[1::2], strict=False):
        if headers.get(":event-type") == "chunk":
            payload = json.dumps({"bytes": b64encode(payload).decode()}).encode()
        frames.append(write_frame(headers, payload))
    return b"".join(frames)
