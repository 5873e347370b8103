"""One run, in each format. The frameworks make their own messages, from a scripted model."""

import json

import pytest

import chaos
from chaos.cli.main import main
from tests.audit.transcripts import TASK, written

SEATS = [2, 2, 2, 1]
FULL = "The flight is full."  # It does not read as an error, so only the format's mark counts.
COUNTS = (4, 3, 2)


def counts(messages):
    audit = chaos.audit(messages)
    return audit.tool_calls, audit.errors, audit.repeated_errors


def gemini(seats, failed):
    response = {"error": FULL} if failed else {"output": "ok"}
    call = {"id": "g", "name": "book", "args": {"seats": seats}}
    yield {"role": "model", "parts": [{"functionCall": call}]}
    yield {"role": "user", "parts": [{"functionResponse": {"name": "book", "response": response}}]}


def bedrock(seats, failed):
    use = {"toolUseId": "b", "name": "book", "input": {"seats": seats}}
    result = {"toolUseId": "b", "content": [{"text": FULL}]}
    yield {"role": "assistant", "content": [{"text": "Booking."}, {"toolUse": use}]}
    status = "error" if failed else "success"
    yield {"role": "user", "content": [{"toolResult": {**result, "status": status}}]}


def agentdojo(seats, failed):
    call = {"function": "book", "args": {"seats": seats}, "id": None, "placeholder_args": None}
    yield {"role": "assistant", "content": None, "tool_calls": [call]}
    result = {"role": "tool", "content": [{"type": "text", "content": ""}], "tool_call": call}
    yield {**result, "tool_call_id": None, "error": FULL if failed else None}


def tau2(seats, failed):
    for who, error in (("assistant", failed), ("user", True)):
        call = {"id": "t", "name": "book", "arguments": {"seats": seats}, "requestor": who}
        yield {"role": who, "content": None, "tool_calls": [call]}
        result = {"id": "t", "role": "tool", "content": FULL, "requestor": who, "error": error}
        yield {"role": "tool", "tool_messages": [result]} if seats == 1 else result


def swe_agent(seats, failed):
    call = {"id": "s", "function": {"name": "book", "arguments": json.dumps({"seats": seats})}}
    yield {"role": "assistant", "content": "", "action": f"book {seats}", "tool_calls": [call]}
    yield {"role": "tool", "content": "Error: full" if failed else "ok", "tool_call_ids": ["s"]}


def swe_agent_text(seats, failed):
    yield {"role": "assistant", "content": "An example.", "action": "ls", "is_demo": True}
    yield {"role": "assistant", "content": "Booking.", "action": f"book {seats}\n"}
    yield {"role": "user", "content": "Error: full" if failed else "ok"}


def history(form):
    return written([(seats, seats > 1) for seats in SEATS], form)


@pytest.mark.parametrize(
    ("form", "wrap"),
    [
        (gemini, lambda run: {"contents": run}),
        (bedrock, lambda run: {"messages": run}),
        (agentdojo, lambda run: {"suite_name": "travel", "messages": run, "error": None}),
        (tau2, lambda run: {"tasks": [], "simulations": [{"messages": run}]}),
        (swe_agent, lambda run: {"history": run, "trajectory": [{"action": "book 2"}]}),
        (swe_agent_text, lambda run: {"history": run}),
    ],
)
def test_a_format_is_read_bare_and_in_its_log(form, wrap):
    assert counts(history(form)) == counts(wrap(history(form))) == COUNTS


@pytest.mark.parametrize(
    "request_",
    [
        {
            "contents": history(gemini),
            "systemInstruction": {"parts": [{"text": "Cite REF-991."}]},
            "tools": [{"functionDeclarations": [{"name": "search"}]}],
        },
        {
            "messages": history(bedrock),
            "system": [{"text": "Cite REF-991."}],
            "toolConfig": {"tools": [{"toolSpec": {"name": "search"}}]},
        },
    ],
)
def test_a_request_gives_its_prompt_and_tools_and_a_response_its_reply(request_):
    reply = {"role": "assistant", "content": [{"text": "See REF-991 and REF-555."}]}
    findings = {f.name: f for f in chaos.audit({**request_, "output": {"message": reply}}).findings}

    assert findings["unknown_tool"].steps == (1, 2, 3)
    assert "states REF-555, which" in findings["unsupported_answer"].advice


def test_googles_objects_are_read():
    pytest.importorskip("google.genai")
    from google.genai.types import Content

    assert counts([Content.model_validate(each) for each in history(gemini)[1:]]) == COUNTS


def test_langchains_objects_dumps_and_dicts_are_read():
    pytest.importorskip("langchain_core")
    from langchain_core.load import dumpd
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

    def turn(seats, failed):
        call = {"id": "l", "name": "book", "args": {"seats": seats}}
        repeated = {"type": "tool_use", "id": "l", "name": "book", "input": call["args"]}
        yield AIMessage([repeated], tool_calls=[call])
        yield ToolMessage(FULL, tool_call_id="l", id="m", status="error" if failed else "success")

    broken = AIMessage("", invalid_tool_calls=[{"id": "x", "name": "book", "args": "{"}])
    run = [HumanMessage("Book."), *history(turn)[1:], broken]
    dumped = [each.model_dump() for each in run]

    for form in (run, {"messages": [("user", "Hi."), *run]}, dumped, dumpd(run)):
        assert counts(form) == counts(messages_to_dict(run)) == (5, 3, 2)


@pytest.mark.slow
def test_pydantic_ais_result_and_json_are_read():
    pytest.importorskip("pydantic_ai")
    from tests.audit.pydantic_run import booking_run

    result = booking_run()

    assert counts(result) == counts(result.all_messages()) == COUNTS
    assert counts(json.loads(result.all_messages_json())) == COUNTS


@pytest.mark.slow
def test_inspect_ais_objects_and_log_files_are_read(tmp_path, capsys):
    pytest.importorskip("inspect_ai")
    from inspect_ai import log, model, tool

    def turn(seats, failed):
        call = tool.ToolCall("i", "book", {"seats": seats})
        error = tool.ToolCallError("unknown", FULL) if failed else None
        yield model.ChatMessageAssistant(content="", tool_calls=[call])
        yield model.ChatMessageTool(content="", tool_call_id="i", function="book", error=error)

    run = [model.ChatMessageUser(content=TASK["content"]), *history(turn)[1:]]
    samples = [log.EvalSample(id=n, epoch=1, input="Go.", target="", messages=run) for n in (1, 2)]
    spec = {"task": "t", "model": "m", "created": "2025-01-01T00:00:00", "dataset": {}}
    whole = log.EvalLog(eval=log.EvalSpec(**spec, config={}), samples=samples)

    assert counts(run) == counts(samples[0]) == COUNTS
    for name in ("log.json", "log.eval"):
        log.write_eval_log(whole, str(tmp_path / name))
        assert main(["audit", str(tmp_path / name)]) == 0
        assert "2 runs: 8 tool calls, 6 errors, 4 repeated" in capsys.readouterr().out


def test_a_responses_output_follows_its_input():
    call = {"type": "function_call", "call_id": "c", "name": "book", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": "Error: full"}

    assert counts({"input": "Book.", "output": [call, result] * 2}) == (2, 2, 1)


def test_instructions_that_are_stored_with_each_request_change_no_finding():
    pytest.importorskip("pydantic_ai")
    from tests.audit.pydantic_run import booking_run

    audit = chaos.audit(booking_run(instructions="Be brief. " * 4000))

    assert [(finding.name, finding.steps) for finding in audit.findings] == [("loop", (1, 2, 3))]


@pytest.mark.parametrize("nested", [False, True])
def test_anthropics_response_is_read_beside_its_request(nested, tmp_path, capsys):
    use = {"type": "tool_use", "id": "t", "name": "book", "input": {}}
    response = {"type": "message", "role": "assistant", "content": [use], "stop_reason": "tool_use"}
    request = {"messages": [TASK]}
    run = {"request": request, "response": response} if nested else request | response
    (tmp_path / "run.json").write_text(json.dumps(run))

    assert counts(run) == (1, 0, 0)
    assert main(["audit", str(tmp_path / "run.json")]) == 0
    assert capsys.readouterr().out.startswith("Run 1: 1 tool call,")


def test_each_of_bedrocks_results_in_one_tool_message_counts():
    uses = [{"toolUse": {"toolUseId": n, "name": "book", "input": {}}} for n in "ab"]
    failed = {"status": "error", "content": [{"text": FULL}]}
    results = [{"toolResult": {"toolUseId": n, **failed}} for n in "ab"]
    made, told = {"role": "assistant", "content": uses}, {"role": "tool", "content": results}

    assert counts([TASK, made, told]) == (2, 2, 1)


def test_calls_with_no_id_in_a_message_each_get_their_results_in_order():
    made = [
        {"role": "assistant", "tool_calls": [{"function": {"name": tool, "arguments": "{}"}}]}
        for tool in ("pay", "send")
    ]
    told = [{"role": "tool", "content": text} for text in ("ok", "Error: no address")]

    assert chaos.audit([TASK, *made, *told], reference=[("pay", {})]).critical_step is None


def test_a_command_that_exits_with_an_error_in_mini_swe_agent_counts():
    def step(code):
        yield {"role": "assistant", "content": "Look.", "extra": {"actions": [{"command": "ls a"}]}}
        yield {"role": "user", "content": "<output></output>", "extra": {"returncode": code}}

    assert counts([TASK, *step(2), *step(2), *step(0)]) == (3, 2, 1)
