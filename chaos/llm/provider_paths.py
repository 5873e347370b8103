"""Joins the path of a call to `env.model_url` to the path of the provider's base URL."""

import re

VERTEX_SUFFIX = "/aiplatform.googleapis.com"
"""google-genai ignores the environment's project and location unless its base URL ends so."""

_VERSION = re.compile(r"v[0-9]+((alpha|beta)[0-9]*)?")
# The first segments of the paths that the SDKs of Azure and Bedrock write in full.
_ROOTS = ("openai", "model")
_VERTEX = ("projects", "publishers")


def provider_path(base: str, path: str, *, anthropic: bool) -> str:
    """Return the path that the client would have used with `base` as its base URL.

    `env.model_url` may have been given to the client with "/v1" after it, or without.
    """
    start, rest = base.split("/")[1:], path.removeprefix(VERTEX_SUFFIX).split("/")[1:]
    while rest[:1] == ["v1"] and rest[1:] and (rest[1] in _ROOTS or _VERSION.fullmatch(rest[1])):
        del rest[0]
    if rest[:1] == ["v1"] and not _is_googles(rest[1:]):
        del rest[0]
    first = rest[0] if rest else ""
    versioned = bool(start and _VERSION.fullmatch(start[-1]))
    if first in _ROOTS and first in start:  # The base repeats a part of the client's own path.
        start = start[: len(start) - 1 - start[::-1].index(first)]
    elif first in _ROOTS or _VERSION.fullmatch(first):
        start = _without_overlap(start, rest)
        start = start[:-1] if versioned and start == base.split("/")[1:] else start
    elif not start:
        start = ["v1beta" if first == "models" and _is_googles(rest) else "v1"]
    elif (anthropic or first == "messages") and not versioned and first not in _VERTEX:
        start.append("v1")  # Anthropic's base URLs leave the version out, and OpenAI's hold it.
    else:
        start = _without_overlap(start, rest)
    return "/" + "/".join(start + rest)


def _is_googles(segments: list[str]) -> bool:
    """Return whether a path is Gemini's or Vertex's, before which "v1" is the client's choice."""
    method = segments and re.search(r"(:|%3A)[a-z]+[A-Z]\w+$", segments[-1])
    return bool(segments) and (segments[0] in _VERTEX or bool(method))


def _without_overlap(start: list[str], rest: list[str]) -> list[str]:
    """Return `start` without any last segments that `rest` begins with."""
    return next(
        (start[:i] for i in range(len(start)) if start[i:] == rest[: len(start) - i]), start
    )
