"""The requests that Gemini answers with a 400, in its words. Only a scripted model runs these."""

import re
from itertools import groupby

from chaos.llm.gemini_parts import SIGNATURE, each, field, is_call, listed, parts_of
from chaos.llm.wire_format import Json, Refusal

_NAME = re.compile(r"[A-Za-z_][\w.:-]{0,127}", re.ASCII)
_SIGNS_CALLS = re.compile(r"gemini-([3-9]|\d\d)\b")


def signs_calls(model: str) -> bool:
    """Whether a model gives its calls ids, and requires their signatures back."""
    return bool(_SIGNS_CALLS.search(model))


def check_contents(body: Json) -> None:
    contents = listed(body.get("contents"))
    if not contents:
        raise Refusal("* GenerateContentRequest.contents: contents is not specified\n")
    for index, content in enumerate(contents):
        _check_content(content, index)
    _check_results(contents)
    names = set()
    for tool in listed(body.get("tools")):
        for declaration in listed(field(tool, "functionDeclarations")):
            if not _NAME.fullmatch(name := declaration["name"]):
                raise Refusal(
                    f"Invalid function name {name!r}. Must start with a letter or an underscore. "
                    "Must be alphameric (a-z, A-Z, 0-9), underscores (_), dots (.), colons (:), or "
                    "dashes (-), with a maximum length of 128."
                )
            if name in names:
                raise Refusal(f"Duplicate function declaration found: {name}")
            names.add(name)


def check_signatures(body: Json) -> None:
    """The first call of each step since the user last spoke must come back with its signature."""
    contents = listed(body.get("contents"))
    spoken = (
        index
        for index, content in enumerate(contents)
        if not _is_model(content) and not each(parts_of(content), "functionResponse")
    )
    current = list(enumerate(contents))[max(spoken, default=-1) + 1 :]
    for _, step in groupby(current, key=lambda each: _is_model(each[1])):
        calls = [(i, part) for i, content in step for part in parts_of(content) if is_call(part)]
        if calls and not field(calls[0][1], SIGNATURE):
            raise Refusal(
                "Function call is missing a thought_signature in functionCall parts. This is "
                "required for tools to work correctly. Additional data, function call "
                f"`default_api:{field(calls[0][1], 'functionCall')['name']}` , position "
                f"{calls[0][0] + 1}."
            )


def _is_model(content: Json) -> bool:
    return content.get("role") in ("model", "assistant")


def _check_content(content: Json, index: int) -> None:
    if content.get("role") == "system":
        raise Refusal("Content with system role is not supported.")
    if not (parts := parts_of(content)):
        raise Refusal(
            f"* GenerateContentRequest.contents[{index}].parts: contents.parts must not be empty.\n"
        )
    for kind, name, key in (
        ("functionCall", "function_call", "args"),
        ("functionResponse", "function_response", "response"),
    ):
        if any(not isinstance(value.get(key), dict | None) for value in each(parts, kind)):
            raise Refusal(
                f"Invalid value at 'contents[{index}].parts.{name}.{key}' "
                "(type.googleapis.com/google.protobuf.Struct)"
            )


def _check_results(contents: list[Json]) -> None:
    """Neighbouring contents of one side are one turn."""
    made = 0
    for is_model, turn in groupby(contents, key=_is_model):
        parts = [part for content in turn for part in parts_of(content)]
        answered = len(each(parts, "functionResponse"))
        if answered and not made and not is_model:
            raise Refusal(
                "Please ensure that function response turn comes immediately after a function "
                "call turn."
            )
        if answered != made and not is_model:
            raise Refusal(
                "Please ensure that the number of function response parts is equal to the number "
                "of function call parts of the function call turn."
            )
        made = len(each(parts, "functionCall"))
