import ast
import colorsys
import fnmatch
import inspect

import pytest

from chaos.repo.text_replacement import replace
from faults._mutations import mutations


def mutants(source, lines=None):
    return [source.replace(old, new) for old, new in mutations(source, lines)]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("a < b", ["a <= b", "a > b"]),
        ("a is not b", ["a is b"]),
        ("(a) in (b)", ["(a) not in (b)"]),
        ("a  *b", ["a  +b"]),
        ("a and not b", ["a or not b", "a and b"]),
        ("a[0], True", ["a[1], True", "a[0], False"]),
        ("min(a, b)", ["max(a, b)"]),
        ("'é' + a.lower()", ["'é' + a.upper()"]),
        ("g(a,  b.c)", ["g(b.c,  a)"]),
        ("(a  # x - y\n  + b)", ["(a  # x - y\n  - b)"]),
        ("f'{a + 1}é', 2", ["f'{a + 1}é', 3"]),
        ("'done'", ["'dnoe'", "None"]),
    ],
)
def test_each_bug_changes_one_thing(code, expected):
    head = "def f(a, b):\n    return "

    assert sorted(mutants(f"{head}{code}\n")) == sorted(f"{head}{bug}\n" for bug in expected)


def test_plain_code_loses_a_call_or_a_return():
    assert mutants("def f():\n    save()\n    return load()\n") == [
        "def f():\n    return load()\n",
        "def f():\n    save()\n    load()\n",
    ]


@pytest.mark.parametrize(
    "source",
    [
        "def f(:",
        "x = 1\0",
        "x = 1  # \udce9",
        "__version__ = (1, 2)",
        "def f(a: Literal[1]) -> Literal[True]:\n    'One or 2.'",
        "if typing.TYPE_CHECKING:\n    x = 1",
        "if __name__ == '__main__':\n    main(1)",
        "def f():\n    self._logger.info('%d', n + 1)\n    raise ValueError(n + 1)",
        "while i < 9:\n    step = 1\n    i += step",
        "while True:\n    if i > 9:\n        break\n    i += 1",
    ],
)
def test_what_is_not_logic_or_might_hang_is_left_alone(source):
    assert mutants(source) == []


def test_a_loop_gets_only_bugs_that_cannot_affect_its_exit():
    assert [new for _, new in mutations("while i:\n    i -= 1\n    t *= i\n")] == ["    t += i\n"]


def test_functions_come_first_and_only_lines_that_ran_count():
    source = "A = 1\ndef f():\n    return 5\n"

    assert [new for _, new in mutations(source)] == ["    return 6\n", "A = 2\n"]
    assert list(mutations(source, {1, 2})) == [("A = 1\n", "A = 2\n")]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_repeated_lines_are_widened_whatever_ends_them(newline):
    source = "\ufeffdef f():\n    return 1\n\f\ndef g():\n    return 1".replace("\n", newline)

    assert mutants(source, {5}) == [source[:-1] + "2"]


@pytest.mark.parametrize("module", [colorsys, fnmatch])
def test_every_bug_in_a_real_module_is_a_distinct_edit_that_parses(module):
    source = inspect.getsource(module)

    trees = [ast.dump(ast.parse(replace("m", source, *pair))) for pair in mutations(source)]

    assert len({*trees, ast.dump(ast.parse(source))}) == len(trees) + 1 > 5
