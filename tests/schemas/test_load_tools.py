import json
import socket

import pytest
import yaml
from jsonschema import Draft202012Validator

import chaos

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
NAMED = {"name": "weather", "description": "Now."}
MCP, PLAIN = {**NAMED, "inputSchema": SCHEMA}, {**NAMED, "parameters": SCHEMA}
CHAT = {"type": "function", "function": PLAIN}


@pytest.fixture
def load(tmp_path):
    def load(content):
        file = tmp_path / "tools"
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        return chaos.load_tools(file)

    return load


def lines(*values):
    return "\n".join(map(json.dumps, values))


@pytest.mark.parametrize(
    "content",
    [
        MCP,
        [MCP],
        {"tools": [MCP], "nextCursor": "2"},
        {"tools": {"weather": {"description": "Now.", "inputSchema": SCHEMA}}},
        lines(
            {"jsonrpc": "2.0", "result": {"capabilities": {"tools": {}}}},
            {"jsonrpc": "2.0", "result": {"tools": [MCP]}},
        ),
        [CHAT],
        {
            "messages": [{"tool_calls": [{"type": "function", "function": {"name": "x"}}]}],
            "tools": [CHAT],
        },
        [{"type": "function", **PLAIN}],
        [{"type": "namespace", "name": "sky", "tools": [{"type": "function", **PLAIN}]}],
        [{**NAMED, "input_schema": SCHEMA}],
        [{**NAMED, "parameters": json.dumps(SCHEMA)}],
        {"tools": [{"functionDeclarations": [PLAIN]}]},
        {"toolConfig": {"tools": [{"toolSpec": {**NAMED, "inputSchema": {"json": SCHEMA}}}]}},
        lines({"id": "a", "function": [PLAIN]}, {"id": "b", "function": PLAIN}),
        yaml.safe_dump({"tools": [MCP]}),
    ],
    ids=range(15),
)
def test_every_wrapping_gives_the_same_tool(load, content):
    (tool,) = load(content)

    assert (tool.name, tool.description, tool.schema) == ("weather", "Now.", SCHEMA)
    assert (tool.output_schema, tool.writes) == (None, None)


def test_a_providers_own_tools_count_and_hints_say_what_writes(load):
    hints = [{"readOnlyHint": True}, {"readOnlyHint": False}, {"destructiveHint": True}]
    hinted = [{**MCP, "name": f"t{n}", "annotations": each} for n, each in enumerate(hints)]

    tools = load(
        [{"type": "web_search_20250305", "name": "search"}, {"type": "file_search"}, *hinted]
    )

    assert [(t.name, t.writes) for t in tools] == [
        ("search", None),
        ("file_search", None),
        ("t0", False),
        ("t1", True),
        ("t2", True),
    ]


def test_bfcl_types_become_json_schemas(load):
    given = {
        "a": {"type": "tuple", "items": {"type": "float"}},
        "b": {"type": "any"},
        "type": {"type": "ArrayList", "enum": ["x"]},
    }

    (tool,) = load(
        {
            "name": "f",
            "parameters": {"type": "dict", "properties": given},
            "response": {"type": "dict"},
        }
    )

    assert tool.output_schema == {"type": "object"}
    assert tool.schema["properties"] == {
        "a": {"type": "array", "items": {"type": "number"}},
        "b": {},
        "type": {"type": "array", "items": {"enum": ["x"]}},
    }


def test_unusable_tools_are_named_and_the_rest_go_on(load, monkeypatch):
    monkeypatch.delattr(socket, "getaddrinfo")
    remote = {"name": "remote", "inputSchema": {"$ref": "https://schemas.test/a.json"}}
    others = [7, {"inputSchema": SCHEMA}, {"name": "typo", "inputschema": SCHEMA}]

    with pytest.warns(UserWarning, match="is skipped|is left out") as caught:
        tools = load([remote, *others, {**MCP, "outputSchema": {"type": "text"}}])

    assert [tool.name for tool in tools] == ["weather"]
    assert [each.name for each in tools.skipped] == ["remote", "entry 2", "entry 3", "typo"]
    assert "never fetched" in tools.skipped[0].reason
    assert len(caught) == 5
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "content", [{"name": "a-package", "description": "x"}, [1, 2], "Some prose."]
)
def test_a_file_of_something_else_is_refused(load, content):
    with pytest.raises(ValueError, match="holds no tool definitions"):
        load(content)


API = """
openapi: 3.0.3
paths:
  /notes/{id}:
    parameters: [{name: id, in: path, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}]
    get:
      parameters:
        - $ref: '#/components/parameters/Country'
        - {name: id, in: query, schema: {type: string}}
        - {name: Accept, in: header, required: true}
      responses:
        200: {content: {application/json: {schema: {$ref: '#/components/schemas/Note'}}}}
    put:
      operationId: save
      requestBody:
        content: {application/x-www-form-urlencoded: {schema: {$ref: '#/components/schemas/Note'}}}
    post:
      operationId: tag
      requestBody: {required: true, content: {application/json: {schema: {type: array}}}}
components:
  parameters:
    Country: {name: on, in: query, schema: {type: string, enum: [no, se]}}
  schemas:
    Note:
      type: object
      required: [id, text]
      properties:
        id: {type: integer, readOnly: true}
        text: {type: string, nullable: true}
        parent: {$ref: '#/components/schemas/Note'}
"""


def test_an_operation_takes_its_parameters_and_its_body(load):
    get, save, tag = load(API)
    takes = Draft202012Validator(save.schema).is_valid

    assert [(t.name, t.writes) for t in (get, save, tag)] == [
        ("GET /notes/{id}", False),
        ("save", True),
        ("tag", True),
    ]
    assert list(get.schema["properties"]) == ["id", "on", "id_query"]
    assert get.schema["properties"]["on"]["enum"] == ["no", "se"]
    assert get.output_schema["$defs"]["Note"]["required"] == ["id", "text"]
    assert tag.schema["required"] == ["id", "body"]
    assert takes({"id": 1, "text": None, "parent": {"text": "a"}})
    assert not any(
        map(takes, [{"id": 0, "text": ""}, {"id": 1}, {"id": 1, "text": "", "parent": {}}])
    )


def test_a_body_stays_whole_if_a_field_has_a_parameters_name(load):
    _, save, _ = load(API.replace(", readOnly: true", ""))

    assert list(save.schema["properties"]) == ["id", "body"]


def test_swagger_2_is_read(load):
    parameters = [
        {"name": "n", "in": "query", "type": "integer", "required": True},
        {"name": "b", "in": "body", "schema": {"$ref": "#/definitions/B"}},
    ]
    operation = {"parameters": parameters, "responses": {"201": {"schema": {"type": "string"}}}}

    (tool,) = load(
        {"swagger": "2.0", "paths": {"/a": {"post": operation}}, "definitions": {"B": SCHEMA}}
    )

    assert tool.schema == {
        "type": "object",
        "properties": {"n": {"type": "integer"}, **SCHEMA["properties"]},
        "required": ["n", "city"],
    }
    assert tool.output_schema == {"type": "string"}


def test_options_that_a_discriminator_picks_may_overlap(load):
    either = {"oneOf": [SCHEMA, SCHEMA], "discriminator": {"propertyName": "city"}}

    (tool,) = load({"name": "a", "inputSchema": either})

    assert Draft202012Validator(tool.schema).is_valid({"city": "Oslo"})
