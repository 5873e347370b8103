"""Patches and edits that are nearly right. Those that git writes are in tests/repo."""

import contextlib
import dataclasses
import difflib

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from chaos import ToolError
from chaos.repo.diffs import file_changes
from chaos.repo.files import File
from chaos.repo.patch_apply import apply
from chaos.repo.project import prepare
from chaos.repo.standalone import open_repo
from chaos.repo.text_replacement import as_read, replace
from scenarios.shop_task import make_scenario
from tests.properties.effort import examples
from tests.repo.test_patches import FRAGMENTS, PIECES

TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
NAMES = st.sampled_from(["f", "a/f", "b/f", "x b/y z", "é", 'q"\\\t', "\udcff", "end "])
TREES = st.dictionaries(NAMES, TEXTS, min_size=1, max_size=3)


def diff(old, new):
    def file(text):
        return None if text is None else File(text.encode("utf-8", "surrogateescape"))

    paths = [path for path in {*old, *new} if old.get(path) != new.get(path)]
    changes = file_changes({path: (file(old.get(path)), file(new.get(path))) for path in paths})
    return "".join(change.diff for change in changes)


def enveloped(old, new):
    lines = ["*** Begin Patch\n"]
    for path in new:
        lines.append(f"*** {'Update' if path in old else 'Add'} File: {path}\n")
        texts = (text.splitlines(True) for text in (old.get(path, ""), new[path]))
        hunks = list(difflib.unified_diff(*texts))[2:]
        lines += ("@@\n" if line.startswith("@@") else line for line in hunks)
    return "".join([*lines, "*** End Patch\n"])


@st.composite
def spoilt(draw, patch):
    """Draw the text with lines deleted, repeated, truncated or inserted."""
    lines = patch.splitlines(True) or [""]
    for _ in range(draw(st.integers(0, 3))):
        place = draw(st.integers(0, len(lines) - 1))
        line = lines[place]
        ways = st.sampled_from(["", line * 2, line[1:], line[: len(line) // 2], lines[place - 1]])
        lines[place] = draw(ways | st.sampled_from(FRAGMENTS).map(line.__add__))
    return "".join(lines)


@examples(400)
@given(TREES, TREES, st.sampled_from([diff, enveloped]), st.data())
def test_a_corrupt_patch_is_applied_or_refused_in_a_few_words(old, new, write, data):
    patch = data.draw(spoilt(write(old, new)))
    refusal = ""

    try:
        apply(patch, old.get)
    except ToolError as error:
        refusal = error.message

    assert len(refusal) < 3000


def test_a_search_that_would_take_minutes_is_refused():
    patch = "--- a/f\n+++ b/f\n@@\n" + " 0\n" * 5000 + "-1\n"

    with pytest.raises(ToolError, match="too many to search"):
        apply(patch, {"f": "0\n" * 50_000}.get)


PLAIN = st.lists(st.sampled_from([p for p in PIECES if not {*p} & {*"\udce9\r\ufeff"}])).map(
    "".join
)


@examples(100)
@given(*[st.dictionaries(NAMES, PLAIN, max_size=3)] * 2)
def test_the_diff_of_a_step_applies_to_give_its_files(old, new):
    patched = apply(patch, old.get) if (patch := diff(old, new)) else {}

    result = old | {path: file and file.text for path, file in patched.items()}
    assert {path: text for path, text in result.items() if text is not None} == new


@examples(200)
@given(TEXTS, TEXTS, TEXTS, TEXTS)
def test_an_edit_is_refused_or_leaves_the_rest_of_the_file_alone(before, old, new, after):
    text = f"{before}<{old}>{after}"
    with contextlib.suppress(ToolError):
        replace("f", text, old, new)
    with contextlib.suppress(ToolError):
        edited = replace("f", text, as_read(f"<{old}>"), f"<{new}>")

        assert edited.startswith(f"{before}<")
        assert edited.endswith(f">{after}")
        assert edited.replace("\r", "") == f"{before}<{new}>{after}".replace("\r", "")


PATHS = ["cart.py", "new", "tests", "cart.py/x", "../out", "/etc/x", "d/e/f", "d", ".", "\ud800"]
PATHS += ["x" * 300, "a/" * 1500 + "b", "a/" * 3000 + "b"]
LOOK = "find . | sort | cksum; find . -type f | sort | xargs cat | cksum"
SECTIONS = [
    "*** Add File: {}\n+new\n",
    "*** Add File: {}\n+\ud800\n",
    "*** Delete File: {}\n",
    "*** Update File: shipping.py\n*** Move to: {}\n",
    "*** Update File: {}\n@@\n+more\n",
]


@pytest.fixture(scope="module")
def repo(tmp_path_factory, quick):
    scenario = dataclasses.replace(make_scenario(tmp_path_factory.mktemp("wheels")), sandbox=quick)
    repo = open_repo(prepare(scenario, None, print), scenario, ())
    yield repo
    repo._workspace.close()


@examples(30)
@given(st.lists(st.tuples(st.sampled_from(SECTIONS), st.sampled_from(PATHS)), max_size=3))
@example([(SECTIONS[0], "new"), (SECTIONS[0], PATHS[-2])])
@example([(SECTIONS[0], "d/e/f"), (SECTIONS[0], "d"), (SECTIONS[2], "cart.py")])
@example([(SECTIONS[4], "cart.py"), (SECTIONS[1], "new")])
def test_a_patch_that_fails_in_a_sandbox_changes_nothing(repo, sections):
    repo.restore(0)
    before = repo.shell(LOOK)

    try:
        repo.apply_patch("".join(section.format(path) for section, path in sections))
    except ToolError:
        assert repo.shell(LOOK) == before


@pytest.mark.parametrize(
    "call",
    [
        lambda repo, text: repo.shell(text),
        lambda repo, text: repo.write_file("new", text),
        lambda repo, text: repo.edit_file("shipping.py", "5000", text),
        lambda repo, text: repo.apply_patch(f"*** Add File: new\n+{text}"),
    ],
)
def test_a_text_past_the_limit_is_refused(repo, call):
    repo.restore(0)

    with pytest.raises(ToolError, match="the limit is 8,000,000"):
        call(repo, "#" * 8_000_001)
    assert repo.diff() == ""
