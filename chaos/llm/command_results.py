"""Reads a command's exit code from a tool's result, in the ways that agents report one."""

import json
import re

from chaos.core.agent_tools import command_in, words_in
from chaos.core.model_messages import ToolUse

_CODE = r"(-?\d{1,10})(?![\w.]\w)"
_SAYS_CODE = (
    r"(?:exit(?:ed)?(?:[ _]with)?(?:[ _]non-zero)?(?:[ _]?(?:exit )?(?:code|status))?|"
    r"return[ _]?code|(?:command|process) (?:has )?(?:failed|exited|finished|completed|returned) "
    r"(?:with )?(?:non-zero )?(?:exit |return )?(?:code|status))"
)
# Codex, and the Agents SDK's sandbox. A process that is still running has no code yet.
_CODEX_HEADER = re.compile(
    r"\A(?:Chunk ID: \w+\n)?Wall time:? [\d.]+ seconds\n(?:Process exited with code (-?\d+))?"
)
# Codex's `exec` runs a script, which prints what each of its own calls returned.
_SCRIPT_HEADER = re.compile(r"\AScript \w+[^\n]*\n(?:Wall time [\d.]+ seconds\n)?Output:\n")
# Agents on a format with no error mark.
_REFUSALS = (
    *("Script failed\n", "apply_patch verification failed: ", "exec_command failed"),
    *("failed to parse function arguments: ", "unsupported call: ", "<tool_use_error>"),
    "An error occurred while running the tool.",
)
_TAGGED = re.compile(
    r"\A\s*(?:<exception>.*?</exception>\s*)?<(?:returncode|exit_?code)>(-?\d+)<", re.DOTALL
)
_FIRST_LINE = re.compile(
    rf"\A\s*(?:error: )?[\[(]?{_SAYS_CODE} ?[:= ] ?{_CODE}(?= ?(?:[\n:,;.|()\]-]|\Z)| std)", re.I
)
# Gemini CLI has a few more lines after the code, and OpenHands puts it in brackets.
_LAST_LINE = re.compile(
    rf"(?:^|\s[\[(])[\[(]?(?:the )?{_SAYS_CODE} ?[:= ] ?{_CODE}\.?[\])]?"
    r"(?:\n(?:Signal|Background PIDs|Process Group PGID): .*)*\s*\Z",
    re.I | re.M,
)
_CODE_KEYS = ("exit_code", "exitCode", "returncode", "return_code", "returnCode", "exit_status")
_OUTPUT_KEYS = frozenset(("output", "stdout", "stderr", "output_head"))
_READING_WORDS = frozenset(("read", "view", "cat", "open", "fetch", "search", "grep", "editor"))
_PRINTS_A_FILE = re.compile(r"(?:^|[;&|]|-l?c)\s*(?:cat|head|tail|sed|grep|rg|jq|nl)\s[^;&|]*$")

# Each has a text that a result must hold for its pattern to be tried, and what is kept of a match.
_VOLATILE = (
    (
        "Wall time",
        re.compile(r"\A(Exit code: -?\d+\n)?(?:Chunk ID: \w+\n)?Wall time:? [\d.]+ seconds"),
    ),
    ("duration_seconds", re.compile(r'("exit_code": ?-?\d+), ?"duration_seconds": ?[\d.]+(?=\})')),
    ("Wall time", re.compile(r"\A(Script \w+[^\n]*\n)Wall time [\d.]+ seconds")),
    (
        '"wall_time_seconds"',
        re.compile(r'("(?:chunk_id|wall_time_seconds|original_token_count)"): ?"?[\w.-]+"?'),
    ),
    ("PGID: ", re.compile(r"^(Process Group PGID|Background PIDs): [\d, ]+$", re.M)),
    ("Original token count", re.compile(r"^(Original token count): \d+$", re.M)),
    (" at 0x", re.compile(r"( at 0x)[0-9a-f]{6,16}(?=>|\\u003e)")),
)
# The last line of pytest and of unittest. pytest pads it to a width, which the time changes.
_TEST_SUMMARY = re.compile(
    r"(?:(?<!=)=+ )?(?:\b|(?<=\\n))"
    r"(\d+ (?:passed|failed|errors?|skipped|deselected|xfailed)(?:, \d+ \w+)*|"
    r"Ran \d+ tests?|no tests ran) in \d+\.\d+s(?: \([\d:]+\))?(?: =+)?"
)
TEST_DURATION = re.compile(r" in \d+\.\d+s")


def exit_code_in(text: str, call: ToolUse | None, *, marked: bool | None = None) -> int | None:
    """Return the exit code that the agent reports around a command's output, if it reports one.

    `marked` is the format's own error mark. A code in the middle of the output never counts.
    """
    if call and _reads_files(call):
        return None
    if found := _CODEX_HEADER.match(text) or _TAGGED.match(text):
        return int(found[1]) if found[1] else None
    if header := _SCRIPT_HEADER.match(text):
        lines = text[header.end() :].splitlines()
        codes = [_code_in_json(line, printed=True) for line in lines if line.startswith("{")]
        return next((code for code in reversed(codes) if code is not None), None)
    printed = bool(call and _PRINTS_A_FILE.search(command_in(call.args)))
    if text.lstrip().startswith("{") and text.rstrip().endswith("}"):
        return _code_in_json(text, printed=printed)
    if call and call.name == "Bash" and marked is False:
        return None  # Claude Code marks every failure, and adds nothing to other output.
    found = _FIRST_LINE.match(text)
    if not found and (marked or not printed):
        found = _LAST_LINE.search(text, max(0, len(text) - 300))
    # "exit 1" by itself is also the last line of many a shell script.
    if not found or (found.start() and re.fullmatch(r"exit \d+", found[0].strip())):
        return None
    return int(found[1])


def is_refusal(text: str, call: ToolUse | None) -> bool:
    """Return whether a result is a known agent's own report that it could not run the call."""
    return text.startswith(_REFUSALS) and not (
        call and _PRINTS_A_FILE.search(command_in(call.args))
    )


def stable_text(result: str) -> str:
    """Remove what differs between two runs of one command: timings, chunk ids and addresses."""
    for sign, pattern in _VOLATILE:
        result = pattern.sub(r"\1", result) if sign in result else result
    return _TEST_SUMMARY.sub(r"\1", result) if TEST_DURATION.search(result) else result


def _code_in_json(text: str, *, printed: bool) -> int | None:
    """`printed` says that the text may be a file's, so that a code needs output beside it."""
    try:
        result = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if printed and not result.keys() & _OUTPUT_KEYS:
        return None
    metadata = result.get("metadata")
    holders = (result, metadata) if isinstance(metadata, dict) else (result,)
    codes = (holder.get(key) for holder in holders for key in _CODE_KEYS)
    return next((code for code in codes if type(code) is int), None)


def _reads_files(call: ToolUse) -> bool:
    return bool(words_in(call.name) & _READING_WORDS) or call.args.get("command") == "view"
