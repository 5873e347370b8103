import contextlib
import difflib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaos import ToolError
from chaos.repo.patches import apply

FILES = {"a.py": "def f():\n    return 1\n\ndef g():\n    return 1\n", "crlf": "x\r\ny\r\n"}
G_IS_TWO = {"a.py": "def f():\n    return 1\n\ndef g():\n    return 2\n"}
HEAD = "--- a/a.py\n+++ b/a.py\n"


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
    assert apply(patch, FILES.get) == expected


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("make it work", "names no file"),
        (HEAD, "no hunk"),
        (HEAD + "@@\n-    return 3\n", "no line is '    return 3'"),
        (HEAD + "@@\n-    return 1\n", "fits in 2 places"),
        ("--- a/b.py\n+++ b/b.py\n@@\n+x\n", "does not exist"),
        ("--- /dev/null\n+++ b/a.py\n@@\n+x\n", "already exists"),
    ],
)
def test_a_patch_that_does_not_fit_says_why(patch, message):
    with pytest.raises(ToolError, match=message):
        apply(patch, FILES.get)


LINES = st.lists(st.sampled_from(["a\n", "b\n", "\n", "  c\n"]), max_size=12)


@settings(deadline=None, derandomize=True, database=None, max_examples=300)
@given(LINES, LINES, st.integers(0, 3))
def test_any_real_diff_applies(old, new, context):
    patch = "".join(difflib.unified_diff(old, new, "a/f", "b/f", n=context))

    if patch:
        assert apply(patch, {"f": "".join(old)}.get) == {"f": "".join(new)}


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
]


@settings(deadline=None, derandomize=True, database=None, max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3)))
def test_any_text_is_applied_or_refused(parts):
    with contextlib.suppress(ToolError):
        assert apply("".join(parts), FILES.get)
