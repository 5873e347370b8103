"""Name the changes between two files of tool definitions that would break an agent."""

import argparse
import sys

from chaos.core.documents import read_text
from chaos.core.input_limits import REFERENCE_CHAIN
from chaos.report.text_layout import clip, printable
from chaos.schemas.load_tools import read_tools
from chaos.scoring.result import count

# The definitions of a large API can refer to each other in chains of hundreds.
_FRAMES = 10 * REFERENCE_CHAIN


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "old", metavar="OLD", help="an MCP, OpenAI, Anthropic, BFCL or OpenAPI file"
    )
    parser.add_argument("new", metavar="NEW", help="the same tools after the change")
    parser.add_argument(
        "--prompt", metavar="FILE", help="also name the tools that this text mentions and are gone"
    )


def run(arguments: argparse.Namespace) -> int:
    from chaos.schemas.tool_diff import breaking_changes, mentions, removed_tools

    prompt = "" if arguments.prompt is None else read_text(arguments.prompt)
    (old, warnings), (new, more) = read_tools(arguments.old), read_tools(arguments.new)
    for warning in dict.fromkeys(warnings + more):
        print(f"pytest-chaos: {printable(warning)}", file=sys.stderr)
    if not old:
        raise ValueError(f"{arguments.old} has no tool that can be used, so nothing was compared.")
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        changes = list(dict.fromkeys(breaking_changes(old, new)))
    finally:
        sys.setrecursionlimit(limit)
    for change in changes:
        print(clip(f"{change.tool}: {change.text}", 400))
    missing = removed_tools(old, new)
    for name in missing:
        for line in mentions(prompt, name):
            print(printable(f"{arguments.prompt}:{line}: mentions {name}, which is gone"))
    summary = f"{count(len(changes), 'breaking change')}" if changes else "No breaking changes"
    unread = sum(each.name not in missing for each in old.skipped)
    print(f"{summary}; {count(unread, 'tool')} not compared." if unread else f"{summary}.")
    return 1 if changes else 0
