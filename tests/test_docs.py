"""The examples in the README and the manual, run by real pytest."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_readmes_example_fails_as_shown_and_its_cure_passes(pytester):
    example, cure = blocks(ROOT / "README.md", "python")
    (shown,) = blocks(ROOT / "README.md", "text")

    pytester.makepyfile(test_billing=example)
    failed = pytester.runpytest_subprocess("test_billing.py", "--chaos-seed=8412")
    pytester.makepyfile(test_billing=f"{example}\n{cure}")
    passed = pytester.runpytest_subprocess("test_billing.py")

    failed.assert_outcomes(failed=1)
    assert [line for line in shown.splitlines() if line not in failed.stdout.str()] == []
    passed.assert_outcomes(passed=1)


PAGES = [page for page in sorted((ROOT / "docs").glob("*.md")) if blocks(page, "python")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_pass(pytester, page):
    pytester.makepyfile(test_page="\n".join(blocks(page, "python")))

    assert pytester.runpytest_subprocess().ret == pytest.ExitCode.OK
