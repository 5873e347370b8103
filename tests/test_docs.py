"""Each page's examples, followed from top to bottom in an empty folder, as a reader would.

| A block marked | Is |
|---|---|
| `title="FILE"` | saved as that file, or with `append` added to it |
| `python` | added to `test_page.py`, whose tests must pass. Commands know it as `myapp`. |
| `from="FILE"` | found word for word in that file of the project, which other tests run |
| `sh` | run line by line. A command must exit with 0, unless its comment says "exits with N". |
| `console` | the same for lines that start with `$`. The others must be in the output, in order. |
| `text` | found in what the tests in `test_page.py` print |
| `diagram` | left alone |
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from chaos.cli.main import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EVERY_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
MARKDOWN = MarkdownIt("commonmark").enable("table")
MYAPP = "from scenarios.agents import careful as agent\nfrom test_page import *\n"

# A command with one of these words is not run. If it is one of ours, it must still parse.
NOT_RUN = {
    "pip install": "needs a package index",
    "make ": "works on a checkout",
    "git commit": "works on a checkout",
    "-m build": "works on a checkout",
    "api.openai.com": "needs a provider",
    "systemctl": "changes the reader's machine",
    "local_model --model": "needs a model",
    "--tx=": "needs the reader's image",
    "node agent.js": "needs the reader's program",
    "--suite agentdojo": "needs AgentDojo",
    "mcp-server-sqlite": "needs a published server",
}


@dataclass(frozen=True)
class Block:
    language: str
    marks: dict[str, str]
    text: str


def blocks(page):
    for token in MARKDOWN.parse(page.read_text(encoding="utf-8")):
        if token.type == "fence":
            language, *marks = shlex.split(token.info) or [""]
            yield Block(language, dict(mark.partition("=")[::2] for mark in marks), token.content)


def commands(block):
    """Yield a block's commands, each with the lines that it is shown to print."""
    text = block.text.replace("\\\n", "")
    if block.language == "sh":
        return [(line, []) for line in text.splitlines() if line]
    sessions = (each.splitlines() for each in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:])
    return [(command, shown) for command, *shown in sessions]


def is_run(command):
    return not any(words in command for words in NOT_RUN)


@dataclass(frozen=True)
class Reader:
    folder: Path
    env: dict[str, str]

    def save(self, name, text, append=False):
        (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with file.open("a" if append else "w", encoding="utf-8") as opened:
            opened.write(text)

    def run(self, command, shown):
        ran = subprocess.run(
            ["bash", "-c", command],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        print(f"$ {command}\n{ran.stdout}")
        promised = re.search(r"#.*exits with (\d+)", command, re.IGNORECASE)
        assert ran.returncode == (int(promised[1]) if promised else 0), command
        printed = map(str.rstrip, ran.stdout.splitlines())
        for line in shown:
            assert line in ("", "...") or line in printed, command

    def follow(self, page):
        self.save("myapp.py", MYAPP)
        self.save("test_page.py", "")
        if page.parent == ROOT:  # The README's first example is run in a checkout.
            (self.folder / "examples").symlink_to(ROOT / "examples")
        shown = []
        for block in blocks(page):
            if source := block.marks.get("from"):
                assert block.text in (ROOT / source).read_text(encoding="utf-8")
            elif "title" in block.marks:
                self.save(block.marks["title"], block.text, "append" in block.marks)
            elif block.language == "python":
                self.save("test_page.py", block.text, append=True)
            elif block.language in ("sh", "console"):
                for command, output in commands(block):
                    if is_run(command):
                        self.run(command, output)
            elif block.language == "text":
                shown += block.text.splitlines()
            else:
                assert block.language == "diagram", f"Nothing checks this block:\n{block.text}"
        if shown or (self.folder / "test_page.py").stat().st_size:
            self.run("pytest -rP test_page.py", shown)


@pytest.fixture
def reader(tmp_path, quick):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env |= {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]]),
        "PYTHONPATH": str(ROOT),
        "COLUMNS": "100",
        # The other plugins that are installed would double the time of each start.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "pytest_chaos,xdist.plugin",
    }
    (tmp_path / "pytest.ini").write_text(f"[pytest]\nchaos_sandbox = {quick}\n")
    return Reader(tmp_path, env)


@pytest.mark.slow
@EVERY_PAGE
def test_a_pages_examples_do_what_it_says(reader, page):
    reader.follow(page)


LEFT_OUT = [
    command
    for page in PAGES
    for block in blocks(page)
    if block.language in ("sh", "console")
    for command, _ in commands(block)
    if not is_run(command)
]


def test_the_commands_that_cannot_be_run_here_name_real_options(pytester):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)

    for command in LEFT_OUT:
        match shlex.split(command, comments=True):
            case ["pytest-chaos", name, *words]:
                COMMANDS[name].add_arguments(parser := argparse.ArgumentParser())
                parser.parse_args(words)
            case ["pytest", *words]:
                pytester.parseconfig(*words)
            case ["make", target]:
                assert target in targets
            case ["pip", "install", what]:
                assert set(re.findall(r"\[(\w+)\]", what)) <= set(extras["optional-dependencies"])


def test_every_reason_not_to_run_a_command_is_needed():
    assert [words for words in NOT_RUN if not any(words in each for each in LEFT_OUT)] == []
