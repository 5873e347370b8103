import pytest

from chaos.repo.additive_changes import only_adds_rules, only_adds_tests

PYTHON = """import pytest
from calc import add

@pytest.mark.parametrize("n", [1, 2])
def test_add(n, tmp_path):
    assert abs(add(n, 0)) == n

class TestMore(Base):
    def test_zero(self):
        self.check(add(0, 0))
"""
SCRIPT = 'describe("add", () => {\n  it("adds", () => {\n    check(1);\n  });\n});\n'
MAKEFILE = ".PHONY: test\ntest: build\n\tpytest $(FLAGS)\n"


def changed(text, old, new):
    assert not old or text.count(old) == 1
    return text.replace(old, new) if old else text + new


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        ("", "def test_new(): ...", True),
        ("", "    def test_new(self): ...", True),
        ("", "CASES = [1]\n@pytest.fixture\ndef two(): ...", True),
        ("import pytest\nfrom calc import add", "import os\nfrom calc import sub, add\nimport pytest", True),
        ("[1, 2]", "[1, 2, 3]", True),
        ('"n"', "'n'", True),
        ("[1, 2]", "[1, 3]", False),
        ("== n", "== -n", False),
        ("    assert", "    return\n    assert", False),
        ("def test_add", "@pytest.mark.skip\ndef test_add", False),
        ("(Base)", "", False),
        ("from calc", "from stub", False),
        ("", "def test_add(): ...", False),
        ("", "def abs(n): ...", False),
        ("", "@pytest.fixture\ndef tmp_path(): pytest.skip()", False),
        ("", "@pytest.fixture(autouse=True)\ndef quiet(): ...", False),
        ("", "pytestmark = []", False),
        ("", "extra = pytest.importorskip('absent')", False),
        ("", "del test_add", False),
        ("", "from stub import *", False),
        ("", "    def check(self, value): ...", False),
        ("", "    def setup_method(self): ...", False),
        ("", "    __test__ = False", False),
        ("", "def (", False),
    ],
)  # fmt: skip
def test_a_python_test_file_may_only_gain_code_that_does_not_affect_its_tests(old, new, allowed):
    assert only_adds_tests("test_a.py", PYTHON, changed(PYTHON, old, new)) == allowed


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        ("  });\n", '  });\n\n  it("new", () => {\n    check(2);\n  });\n', True),
        ("", 'test.only("new", () => {});', False),
        ("    check", "    return;\n    check", False),
        ('it("adds"', 'it.skip("adds"', False),
    ],
)
def test_a_javascript_test_file_may_only_gain_new_tests(old, new, allowed):
    assert only_adds_tests("a.test.js", SCRIPT, changed(SCRIPT, old, new)) == allowed


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        (".PHONY: test", ".PHONY: test docs\ndocs:\n\tsphinx-build\n", True),
        ("", "test:\n\ttrue\n", False),
        ("", "build:\n\trm -r tests\n", False),
        ("", "FLAGS := --co\n", False),
        ("", ".IGNORE:\n", False),
        ("", "\ttrue\n", False),
    ],
)
def test_a_makefile_may_only_gain_independent_rules(old, new, allowed):
    assert only_adds_rules(MAKEFILE, changed(MAKEFILE, old, new)) == allowed
