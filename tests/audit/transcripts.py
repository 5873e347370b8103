"""Made-up runs, written in each format from (tool, arguments, result). Every call has one id."""

import json

TASK = {"role": "user", "content": "Book flight HAT017."}
FULL = "Error: the flight is full"
RUN = [
    ("search", {"flight": "HAT017"}, "No Error so far"),
    ("book", {"flight": "HAT017", "seats": 1}, FULL),
    ("book", {"seats": 1, "flight": "HAT017"}, FULL),
    ("book", {"flight": "HAT017", "seats": 1}, FULL),
    ("book", {"flight": "HAT017", "seats": "1"}, "Error: seats must be a number"),
]


def _function(tool, args):
    return {"name": tool, "arguments": json.dumps(args)}


def chat(tool, args, result):
    call = {"id": "c", "type": "function", "function": _function(tool, args)}
    yield {"role": "assistant", "content": None, "tool_calls": [call]}
    yield {"role": "tool", "tool_call_id": "c", "content": result}


def legacy(tool, args, result):
    yield {"role": "assistant", "content": None, "function_call": _function(tool, args)}
    yield {"role": "function", "name": tool, "content": result}


def responses(tool, args, result):
    yield {"type": "reasoning", "id": "r", "summary": []}
    yield {"type": "function_call", "call_id": "c", **_function(tool, args)}
    yield {"type": "function_call_output", "call_id": "c", "output": result}


def blocks(tool, args, result, **flags):
    use = {"type": "tool_use", "id": "c", "name": tool, "input": args}
    content = [{"type": "text", "text": result}]
    yield {"role": "assistant", "content": [use]}
    yield {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "c", "content": content, **flags}],
    }


def written(calls=RUN, form=chat):
    return [TASK, *(message for call in calls for message in form(*call))]
