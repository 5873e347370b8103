"""Reading and rewriting the tool results in a request."""

import json

import pytest

from chaos.core.model_messages import ToolUse
from chaos.llm.tool_history import results_in, with_results
from tests.llm.wire_agent import EVERY_WIRE, after, answer_to, request_for, user

CODEX = "Chunk ID: {}\nWall time: {} seconds\nProcess exited with code {}\nOutput:\n{}"

SCRIPT = "Script completed\nWall time {0} seconds\nOutput:\n\n" + (
    '{{"chunk_id":"{1}","wall_time_seconds":{0},"exit_code":{2},"output":"F\\n{3} failed in {0}s"}}'
)


def history(api, *texts, tool="bash", command="make"):
    items = [user(api, "Go")]
    for text in texts:
        call = ToolUse(tool, json.dumps({"command": command}))
        items += after(api, answer_to(request_for(api, items), call), lambda _, text=text: text)
    return items


def only_result(text, **call):
    (result,) = results_in(request_for("chat", history("chat", text, **call)))
    return result


@EVERY_WIRE
def test_each_result_comes_with_its_call(api):
    first, second = results_in(request_for(api, history(api, "exit 2: no rule", "built")))
    assert (first.name, first.call.args, first.text) == (
        "bash",
        {"command": "make"},
        "exit 2: no rule",
    )
    assert (first.failed, first.exit_code, first.latest) == (True, 2, False)
    assert (second.failed, second.exit_code, second.latest) == (False, None, True)
    assert first.call_id != second.call_id


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("Exit code 1\nboom", 1),
        ("Exit code: 2\nWall time: 0.1 seconds\nOutput:\nboom", 2),
        (CODEX.format("a1", "0.2", 127, "not found"), 127),
        (CODEX.format("a1", "0.2", 0, "Process exited with code 1"), 0),
        ("Wall time: 1.0 seconds\nProcess running with session ID 7\nOutput:\nExit code 1", None),
        ('{"output":"boom","metadata":{"exit_code":3,"duration_seconds":0.1}}', 3),
        ('{"returncode": -9, "output": ""}', -9),
        ("<returncode>1</returncode>\n<output>\nboom</output>", 1),
        ("<exception>timed\nout</exception>\n<returncode>-1</returncode>", -1),
        ("<returncode>0</returncode>\n<output>\n<returncode>1</returncode></output>", 0),
        (SCRIPT.format("0.1", "a1", 2, 1), 2),
        ('Script completed\nWall time 0.1 seconds\nOutput:\n{"exit_code": 1}', None),
        ("exit 1: boom", 1),
        ("exit 0: exit 1: boom", 0),
        ("exit=1\nboom", 1),
        ("Error: Command failed with exit code 2.", 2),
        ("Output: boom\nExit Code: 1\nSignal: (none)\nProcess Group PGID: 41", 1),
        ("boom\n[Command finished with exit code 1]", 1),
        ("boom (exit code 4)", 4),
        ("boom\n\nCommand exited with code 5", 5),
        ("The tool prints\nExit code 1\nif it fails.", None),
        ("Exit code 1 means that a test failed.", None),
        ("#!/bin/sh\necho no\nexit 1\n", None),
        ("run.py:3: # exit code 1", None),
        ('{"tests": [{"exit_code": 1}]}', None),
        ('{"exit_code": true}', None),
        ("", None),
    ],
)
def test_an_exit_code_counts_where_an_agent_puts_it_and_nowhere_else(text, code):
    result = only_result(text)
    assert (result.exit_code, result.failed) == (code, bool(code))


@pytest.mark.parametrize(
    ("text", "call"),
    [
        ("Exit code 1\nboom", {"tool": "read_file"}),
        ("exit 1: boom", {"tool": "str_replace_based_edit_tool", "command": "view"}),
        ('{"exit_code": 1}', {"command": "cat expected.json"}),
        ("last night\nExit code: 1", {"command": ["bash", "-lc", "cd logs && tail ci.log"]}),
    ],
)
def test_a_file_that_mentions_an_exit_code_is_no_failure(text, call):
    assert not only_result(text, **call).failed


@pytest.mark.parametrize(
    "text",
    ["Script failed\nWall time 0.0 seconds\nOutput:\n", "apply_patch verification failed: no file"],
)
def test_codexs_refusal_is_a_failure_with_no_exit_code(text):
    result = only_result(text)
    assert (result.failed, result.exit_code) == (True, None)


def test_two_runs_of_one_script_compare_equal():
    runs = [("0.1", "a1", 1, 1), ("2.5", "b2", 1, 1), ("0.1", "a1", 1, 2)]
    one, same, other = (only_result(SCRIPT.format(*run)).stable_text for run in runs)
    assert one == same != other


def test_an_address_is_left_out_where_mini_swe_agent_has_escaped_it():
    text = '{"returncode": 1, "output": "\\u003cA at 0x7f%s\\u003e"}'
    assert only_result(text % "01aa20").stable_text == only_result(text % "99bb10").stable_text


def test_claude_codes_own_mark_overrules_what_a_command_printed():
    items = history("messages", "Exit code 1", tool="Bash")
    for marked, code in [(False, None), (True, 1)]:
        items[-1]["content"][0]["is_error"] = marked
        (result,) = results_in(request_for("messages", items))
        assert (result.failed, result.exit_code) == (marked, code)


@EVERY_WIRE
def test_two_runs_of_one_command_compare_equal_and_match_in_a_replay(api):
    texts = [
        CODEX.format("a1", "0.21", 1, "<A at 0x7f01aa20>\n==== 1 failed, 2 passed in 9.50s ===="),
        CODEX.format("b2", "1.90", 1, "<A at 0x7f99bb10>\n=== 1 failed, 2 passed in 10.12s ==="),
        CODEX.format("a1", "0.21", 1, "<A at 0x7f01aa20>\n==== 2 failed, 1 passed in 9.50s ===="),
    ]
    requests = [request_for(api, history(api, text)) for text in texts]
    for one, same, other in [
        [results_in(request)[0].stable_text for request in requests],
        [request.key for request in requests],
    ]:
        assert one == same != other


@EVERY_WIRE
@pytest.mark.parametrize("failed", [False, True])
def test_a_rewrite_changes_one_result_and_can_be_undone(api, failed):
    request = request_for(api, history(api, "one", "two"))
    first, second = results_in(request)
    changed = with_results(request, {0: ("new", failed)})
    new, same = results_in(changed)
    has_a_mark = api not in ("chat", "responses")
    assert (new.text, new.failed, same) == ("new", failed and has_a_mark, second)
    assert changed.refusal() is None
    undone = with_results(changed, {0: ("one", False)})
    assert results_in(undone) == [first, second]
    assert failed or undone.body == request.body


@EVERY_WIRE
def test_an_empty_result_is_one_that_the_provider_takes(api):
    request = request_for(api, history(api, "one"))
    changed = with_results(request, {0: ("", False)})
    assert (results_in(changed)[0].text, changed.refusal()) == ("", None)


def test_a_rewrite_keeps_the_cache_marker():
    items = history("messages", "one")
    marker = {"cache_control": {"type": "ephemeral"}}
    result = items[-1]["content"][0]
    result["content"] = [{"type": "text", "text": "one", **marker}]
    changed = with_results(request_for("messages", items), {0: ("new", False)})
    assert changed.items[-1]["content"][0]["content"] == [{"type": "text", "text": "new", **marker}]


def test_a_shells_outcome_is_read_and_a_hosted_shell_is_left_out():
    outcome = {"stdout": "", "stderr": "boom", "outcome": {"type": "exit", "exit_code": 2}}
    items = [user("responses", "Go")]
    for name, environment in [("ours", "local"), ("theirs", "container_reference")]:
        call = {"type": "shell_call", "call_id": name, "action": {"commands": ["make"]}}
        items += [
            {**call, "environment": {"type": environment}},
            {"type": "shell_call_output", "call_id": name, "output": [outcome]},
        ]
    request = request_for("responses", items)
    (result,) = results_in(request)
    assert (result.call_id, result.name, result.text, result.exit_code) == (
        "ours",
        "shell",
        "boom",
        2,
    )
    (passed,) = results_in(with_results(request, {0: ("fine", False)}))
    assert (passed.text, passed.failed, passed.exit_code) == ("fine", False, 0)


def test_items_of_a_strange_shape_are_passed_over():
    items = [7, None, {"role": "assistant", "tool_calls": [3]}, *history("chat", "one")]
    assert [result.text for result in results_in(request_for("chat", items))] == ["one"]
