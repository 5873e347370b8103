import contextlib
import difflib
import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaos import ToolError
from chaos.repo.patch_apply import Patched, apply

FILES = {"a.py": "def f():\n    return 1\n\ndef g():\n    return 1\n", "crlf": "x\r\ny\r\n"}
G_IS_TWO = {"a.py": "def f():\n    return 1\n\ndef g():\n    return 2\n"}
HEAD = "--- a/a.py\n+++ b/a.py\n"
HUNK = "@@ -4,2 +4,2 @@\n def g():\n-    return 1\n+    return 2\n"
ENVELOPE = "*** Begin Patch\n*** Update File: a.py\n@@ def g():\n-    return 1\n+    return 2\n*** End Patch\n"


def texts(patch, files=FILES):
    return {path: file and file.text for path, file in apply(patch, files.get).items()}


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        (HEAD + "@@ -40,9 +40,9 @@\n def g():\n-    return 1\n+    return 2", G_IS_TWO),
        (HEAD + "@@ -5 +5 @@\n-    return 1\n+    return 2\n", G_IS_TWO),
        (
            "*** Begin Patch\n*** Update File: a.py\n@@ def g():\n-    return 1\n+    return 2\n*** End Patch",
            G_IS_TWO,
        ),
        (
            "*** Begin Patch\n*** Add File: n\n+hi\n*** Delete File: crlf\n*** End Patch",
            {"n": "hi\n", "crlf": None},
        ),
        ("--- /dev/null\n+++ b/n\n@@ -0,0 +1 @@\n+hi\n\\ No newline at end of file\n", {"n": "hi"}),
        (
            f"diff --git a/e b/e\nnew file mode 100644\n{HEAD}@@ -5 +5 @@\n-    return 1\n+    return 2\n\n--- crlf\n+++ crlf\n@@\n-x\n",
            {"e": "", **G_IS_TWO, "crlf": "y\r\n"},
        ),
        ("*** Update File: a.py\n-    return 1\n+    return 2\n*** End of File", G_IS_TWO),
        ("--- crlf\n+++ crlf\n@@\n x\n-y\n+z\n", {"crlf": "x\r\nz\r\n"}),
        (
            "diff --git a/crlf b/m\nrename from crlf\nrename to m\n",
            {"crlf": None, "m": "x\r\ny\r\n"},
        ),
    ],
)
def test_patches_as_models_write_them(patch, expected):
    assert texts(patch) == expected


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("make it work", "names no file"),
        (HEAD, "no hunk"),
        (HEAD + "@@\n-    return 3\n", "no line is '    return 3'"),
        (HEAD + "@@\n-    return 1\n", "fits in 2 places"),
        ("--- a/b.py\n+++ b/b.py\n@@\n+x\n", "does not exist"),
        ("--- /dev/null\n+++ b/a.py\n@@\n+x\n", "already exists"),
        (HEAD + "@@\n def g():\n-  return 1\n", "(?s)only in indentation.*line 5: '    return 1'"),
        (HEAD + "@@ -1 +1 @@\n-def f():\n+def h():\noops\n+more\n", "in no hunk"),
        (HEAD + "@@\n-def f():\n```\n+more\n", "in no hunk"),
        (HEAD + "@@\ndef f():\n+more\n", "must start with a space"),
        ("*** Update File: a.py\n@@ def g():\n-def f():\n", "fits only above"),
        (HEAD + "@@\n-def f():\ndiff = 1\n+more\n", "in no hunk"),
        (HUNK + HEAD + HUNK, "no file for its first hunk"),
        ("*** Update File: a.py\n@@ def h():\n+x\n", "no line is 'def h"),
        ("*** Update File: a.py\n@@ def\n-    return 1\n", "2 places, at lines 2, 5"),
        ("diff --git a/p b/p\nBinary files a/p and b/p differ\n", "binary"),
        (HEAD + HUNK + "diff --git a/p b/p\nGIT binary patch\nliteral 1\n", "binary"),
        ("diff --git a/s b/s\nindex 1111111..2222222 160000\n", "submodule"),
        ("--- a/crlf\n+++ /dev/null\n@@ -1 +0,0 @@\n-other\n", "does not fit"),
    ],
)
def test_a_patch_that_does_not_fit_says_why(patch, message):
    with pytest.raises(ToolError, match=message):
        apply(patch, FILES.get)


@pytest.mark.parametrize(
    "patch",
    [
        f"Here it is:\n```diff\n{HEAD}{HUNK}```\n\n- g returns 2\n",
        f"{HEAD}{HUNK}That is all.\n",
        f"git apply <<'END'\n{HEAD}@@ ... @@\n def g():\n-    return 1\n+    return 2\nEND\n",
        f"apply_patch <<'EOF'\n{ENVELOPE}EOF\n",
        ENVELOPE.replace("@@", HEAD + "@@"),
        "".join(f"    {line}" for line in ENVELOPE.splitlines(True)),
        f"*** Begin Patch\n{HEAD}{HUNK}*** End Patch",
        (HEAD + HUNK).replace("\n", "\r\n"),
        f"From {'0' * 40} Mon\nSubject: [PATCH] g\n\n- why\n---\n a.py | 2 +-\n\n{HEAD}{HUNK}-- \n2.47.3\n\n",
        f"--- ./a.py\n+++ ./a.py\n{HUNK}",
        f"--- a.py.orig\n+++ a.py\n{HUNK}",
        f"--- a.py\t2024-01-01 10:00:00\n+++ /tmp/fixed.py\t2024-01-01 10:00:00\n{HUNK}",
        f"diff --git a.py a.py\n--- a.py\n+++ a.py\n{HUNK}",
        f"diff --git i/a.py w/a.py\n--- i/a.py\n+++ w/a.py\n{HUNK}",
    ],
)
def test_wrappers_and_prefixes_make_no_difference(patch):
    assert texts(patch) == G_IS_TWO


@pytest.mark.parametrize(
    ("text", "hunks", "expected"),
    [
        ("-- a\nb\n", "@@ -1,2 +1,2 @@\n--- a\n+++ c\n b\n", "++ c\nb\n"),
        ("-- a\nb\n", "@@\n--- a\n b\n", "b\n"),
        ("a\n- \n", "@@ -1,2 +1 @@\n a\n-- \n", "a\n"),
        ("a\r\nb\nc\r\n", "@@\n a\n b\n-c\n+d\n+e\n", "a\r\nb\nd\r\ne\r\n"),
        ("a\r\nb", "@@\n b\n+c\n", "a\r\nb\r\nc"),
        ("\ufeffa\nb\n", "@@\n-a\n+c\n", "\ufeffc\nb\n"),
        ("\udce9 1\n\udce8 2\n", "@@\n \ufffd 1\n-\ufffd 2\n+\ufffd 3\n", "\udce9 1\n\udce8 3\n"),
        (
            "A\n f\n  x\nB\n g\n  x\n f\n  x\n",
            "@@ B\n@@  f\n-  x\n",
            "A\n f\n  x\nB\n g\n  x\n f\n",
        ),
    ],
)
def test_the_rest_of_a_file_survives(text, hunks, expected):
    assert texts(f"--- a/f\n+++ b/f\n{hunks}", {"f": text}) == {"f": expected}


def test_counts_that_are_too_high_do_not_swallow_the_next_file():
    patch = "--- a/crlf\n+++ b/crlf\n@@ -1,2 +1,2 @@\n-x\n+z\n" + HEAD + HUNK

    assert texts(patch) == {"crlf": "z\r\ny\r\n", **G_IS_TWO}


@pytest.mark.parametrize(
    "patch",
    [
        HEAD + HUNK,
        HEAD + "@@ -5 +5 @@\n-    return 1\n+    return 2\n",
        HEAD + "@@\n def g():\n+    pass\n",
        HEAD + "@@\n+import os\n def f():\n",
        ENVELOPE,
        "*** Add File: n\n+hi\n",
        "*** Delete File: crlf\n",
        "*** Update File: crlf\n*** Move to: m\n",
    ],
)
def test_a_patch_applied_twice_says_so(patch):
    with pytest.raises(ToolError, match="already applied"):
        apply(patch, (FILES | texts(patch)).get)


def test_a_series_of_commits_carries_modes_and_sources():
    mail = f"From {'0' * 40} Mon\n\n"
    patch = (
        f"{mail}diff --git a/a.py b/a.py\nold mode 100644\nnew mode 100755\n{HEAD}{HUNK}-- \n2.4\n"
        f"{mail}diff --git a/a.py b/b\nsimilarity index 100%\ncopy from a.py\ncopy to b\n"
    )

    text = G_IS_TWO["a.py"]
    assert apply(patch, FILES.get) == {
        "a.py": Patched(text, True),
        "b": Patched(text, True, "a.py"),
    }


def write_tree(root, tree):
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    for name, (text, kind) in tree.items():
        (path := root / name).parent.mkdir(exist_ok=True)
        if kind == "link":
            path.symlink_to(text)
        else:
            path.write_bytes(text.encode("utf-8", "surrogateescape"))
            path.chmod(0o755 if kind == "program" else 0o644)


def run(*command, cwd):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "TZ": "EST5"}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True)
    assert not result.stderr
    return result.stdout.decode("utf-8", "surrogateescape")


def test_a_recursive_diff_adds_changes_and_deletes(tmp_path):
    old, new = {"d/é x": "1\n", "gone": "1\n"}, {"d/é x": "2", "d/new": "3\n"}
    for name, files in ("old", old), ("new", new):
        write_tree(tmp_path / name, {path: (text, "file") for path, text in files.items()})

    assert texts(run("diff", "-ruN", "old", "new", cwd=tmp_path), old) == new | {"gone": None}


PIECES = [
    "a\n",
    "b\n",
    "a\r\n",
    "a \n",
    "\n",
    "-- x\n",
    "++ x\n",
    "- \n",
    "@@\n",
    "```\n",
    "\udce9\n",
    "\ufeff",
    "\r",
    "\f",
    "c",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=10).map("".join) | st.sampled_from(
    ["long line\n" * 9, "long line\n" * 9 + "more\n"]
)
NAMES = st.sampled_from(["f", "a/f", "b/f", "x b/y z", "é", 'q"\\\t', "\udcff", "end "])
LINKS = st.tuples(st.sampled_from(["f", "../x y"]), st.just("link"))
TREES = st.dictionaries(
    NAMES, st.tuples(TEXTS, st.sampled_from(["file", "program"])) | LINKS, min_size=2
)


@settings(deadline=None, derandomize=True, database=None, max_examples=60)
@given(
    TREES,
    TREES,
    st.sampled_from(["-U0", "-U1", "-U3"]),
    st.sampled_from(["-M", "--find-copies-harder", "--no-prefix"]),
)
def test_whatever_git_diff_writes_comes_back(tmp_path_factory, old, new, context, option):
    root = tmp_path_factory.getbasetemp() / "round trip"
    root.mkdir(exist_ok=True)
    if not (root / ".git").exists():
        run("git", "init", "-q", "-b", "main", cwd=root)
    ids = []
    for tree in old, new:
        write_tree(root / "tree", tree)
        (root / ".git/index").unlink(missing_ok=True)
        run("git", "--work-tree=tree", "add", "-A", cwd=root)
        ids.append(run("git", "write-tree", cwd=root).strip())
    patch = run("git", "diff", context, option, *ids, cwd=root)

    result = dict(old)
    for path, file in apply(patch, lambda path: old.get(path, [None])[0]).items() if patch else ():
        if file is None:
            del result[path]
        elif file.link or file.executable is not None:
            result[path] = (
                file.text,
                "link" if file.link else "program" if file.executable else "file",
            )
        else:
            result[path] = file.text, old[file.source or path][1]
    assert result == new


LINES = st.lists(st.sampled_from(["a\n", "b\n", "\n", "  c\n"]), max_size=12)


@settings(deadline=None, derandomize=True, database=None, max_examples=300)
@given(LINES, LINES, st.integers(0, 3))
def test_any_real_diff_applies(old, new, context):
    patch = "".join(difflib.unified_diff(old, new, "a/f", "b/f", n=context))

    if patch:
        assert texts(patch, {"f": "".join(old)}) == {"f": "".join(new)}


FRAGMENTS = [
    HEAD,
    "@@\n",
    "@@ -0,0 +1 @@\n",
    "+x\n",
    "-\n",
    " \n",
    "\\\n",
    "*** Add File: a\n",
    "*** Move to: b\n",
    "*** Update File: a.py\n",
    "*** End of File\n",
    "diff --git a/a.py b/a.py\n",
    "diff --git ",
    "new file mode 120000\n",
    "rename from crlf\n",
    "copy to ",
    '"\\303\\"',
    "--- ",
    "\n+++ ",
    "/dev/null\n",
    "-- \n",
    "@@ def\n",
    " def f():\n",
    "```\n",
    "Subject: [PATCH]\n",
    "\ud800",
]


@settings(deadline=None, derandomize=True, database=None, max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3)))
def test_any_text_is_applied_or_refused(parts):
    with contextlib.suppress(ToolError):
        apply("".join(parts), FILES.get)
