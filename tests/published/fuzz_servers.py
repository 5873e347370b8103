"""Fuzzes published MCP servers: `python -m tests.published.fuzz_servers [NAME ...]`.

A fuzzed server is sent arbitrary paths, so each search runs in bubblewrap, with no network and
only a scratch folder to write to.
"""

import hashlib
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import warnings
from contextlib import closing
from pathlib import Path

import chaos
from tests.release.venvs import Venv

RELEASES = {
    "mcp-server-git": "2026.10.10",
    "mcp-server-time": "2026.10.10",
    "mcp-server-sqlite": "2025.4.25",
    "mcp-server-calculator": "0.2.1",
    "mcp-text-editor": "1.0.2",
    "excel-mcp-server": "0.1.8",
}


def git(data, python):
    def run(*words):
        return subprocess.check_output(["git", "-C", data, *words], text=True)

    run("init", "--quiet", "--initial-branch=main", "--template=")
    run("config", "user.name", "Test")
    run("config", "user.email", "test@example.test")
    for text in ("one", "two"):
        (data / "a.txt").write_text(text)
        run("add", ".")
        run("commit", "--quiet", f"--message={text}")
    run("branch", "topic", "HEAD~1")
    (data / "b.txt").write_text("staged")
    run("add", ".")
    (data / "c.txt").write_text("untracked")
    return ["--repository", str(data)], {
        "values": {
            "repo_path": [data],
            "target": ["topic"],
            "revision": ["HEAD", "topic"],
            "files": [["c.txt"]],
            "git_checkout.branch_name": ["topic"],
            "base_branch": ["main"],
            "branch_type": ["local", "all"],
            "contains": ["topic"],
            "not_contains": ["main"],
        },
        "writes": ["git_add", "git_commit", "git_reset", "git_create_branch", "git_checkout"],
    }


def time(data, python):
    return ["--local-timezone", "UTC"], {}


def sqlite(data, python):
    def dump():
        with closing(sqlite3.connect(data / "test.db")) as db:
            return list(db.iterdump())

    with closing(sqlite3.connect(data / "test.db")) as db:
        db.executescript("create table notes (text); insert into notes values ('one')")
    return ["--db-path", str(data / "test.db")], {
        "values": {
            "read_query.query": ["SELECT * FROM notes"],
            "write_query.query": ["INSERT INTO notes VALUES ('two')"],
            "create_table.query": ["CREATE TABLE tags (name)"],
            "table_name": ["notes"],
        },
        "reads": ["read_query", "list_tables", "describe_table"],
        "writes": ["write_query", "create_table", "append_insight"],
        "snapshot": dump,
    }


def calculator(data, python):
    return [], {"values": {"expression": ["1 + 2", "sqrt(2) * pi"]}, "reads": ["calculate"]}


def text_editor(data, python):
    (path := data / "a.txt").write_text("one\ntwo\n")
    whole, first = (hashlib.sha256(text).hexdigest() for text in (b"one\ntwo\n", b"one\n"))
    patch = {"line_start": 1, "line_end": 1, "contents": "three\n", "range_hash": first}
    return [], {
        "values": {
            "get_text_file_contents.files": [[{"file_path": path, "ranges": [{"start": 1}]}]],
            "edit_text_file_contents.files": [
                [{"path": path, "file_hash": whole, "patches": [patch]}]
            ],
            "encoding": ["utf-8"],
        },
        "reads": ["get_text_file_contents"],
        "writes": ["edit_text_file_contents"],
        "snapshot": lambda: {each.name: each.read_text() for each in data.iterdir()},
    }


def excel(data, python):
    script = """if True:
        import openpyxl, sys
        book = openpyxl.Workbook()
        for row in (["item", "cost"], ["pen", 2], ["ink", 3]):
            book.active.append(row)
        book.create_sheet("Spare")
        book.save(sys.argv[1])
    """
    subprocess.run([python, "-c", script, data / "a.xlsx"], check=True)
    cells = dict.fromkeys(("cell", "start_cell", "source_start"), ("A1",))
    cells |= dict.fromkeys(("end_cell", "source_end"), ("B3",))
    sheets = dict.fromkeys(("sheet_name", "source_sheet", "old_name"), ("Sheet",))
    return ["stdio"], {
        "values": {
            "filepath": [data / "a.xlsx"],
            "formula": ["=SUM(B2:B3)"],
            "create_worksheet.sheet_name": ["New"],
            **cells,
            **sheets,
        },
        "writes": [
            *("apply_formula", "write_data_to_excel", "create_workbook", "create_worksheet"),
            *("copy_worksheet", "delete_worksheet", "rename_worksheet", "merge_cells"),
        ],
    }


SETUPS = dict(zip(RELEASES, (git, time, sqlite, calculator, text_editor, excel), strict=True))


def fuzz(name, scratch):
    data, saved, programs = scratch / "data", scratch / "saved", scratch / "venv/bin"
    data.mkdir()
    arguments, options = SETUPS[name](data, programs / "python")
    shutil.copytree(data, saved)

    def reset():
        shutil.rmtree(data)
        shutil.copytree(saved, data)

    warnings.simplefilter("ignore")
    print(chaos.fuzz([programs / name, *arguments], reset=reset, examples=30, seed=1, **options))


def fuzz_in_bubblewrap(name):
    with tempfile.TemporaryDirectory() as scratch:
        Venv.by_uv(Path(scratch), sys.executable, f"{name}=={RELEASES[name]}", "mcp==1.30.0")
        walls = ["--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev"]
        walls += ["--proc", "/proc", "--tmpfs", "/run", "--remount-ro", "/run"]
        walls += ["--bind", scratch, scratch, "--chdir", scratch]
        root = Path(__file__).parents[2]
        for variable, value in (("HOME", scratch), ("TMPDIR", scratch), ("PYTHONPATH", root)):
            walls += ["--setenv", variable, value]
        inside = [sys.executable, "-m", __spec__.name, "--inside", name, scratch]
        print(f"\n## {name} {RELEASES[name]}\n", flush=True)
        subprocess.run(["bwrap", *walls, *inside], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        fuzz(sys.argv[2], Path(sys.argv[3]))
    else:
        for each in sys.argv[1:] or RELEASES:
            fuzz_in_bubblewrap(each)
