"""`values=`, and runs in which no call gets through."""

from pathlib import Path

import pytest

import chaos
from tests.fuzz.findings import found

pytestmark = pytest.mark.filterwarnings("ignore:Not fuzzed")


class Git(chaos.World):
    @chaos.read
    def show(self, revision: str, repo_path: str, lines: int = 3) -> str:
        if repo_path != "/repo":
            raise chaos.ToolError("That is outside the allowed repository.")
        return revision

    @chaos.read
    def log(self, repo_path: str) -> str:
        return self.show("HEAD", repo_path)


def test_a_run_that_reaches_nothing_names_the_argument_in_the_way():
    with pytest.raises(chaos.Inconclusive, match=r"accepted\. repo_path seems.*--value repo_path="):
        found(Git, examples=5)
    with pytest.raises(chaos.Inconclusive, match="even with the values given"):
        found(Git, examples=5, values={"repo_path": ["/other"]})


def test_most_calls_take_a_given_value_and_some_do_not():
    report = chaos.fuzz(
        Git, values={"repo_path": [Path("/repo")]}, seed=1, skip="near_miss", examples=40
    )
    counts = report.tools["show"]

    assert counts.accepted > counts.refused > 0
    assert f"({counts.accepted / counts.calls:.0%} got through)" in str(report)


def test_values_for_one_tool_override_those_for_all():
    values = {"log.repo_path": ["/other"], "repo_path": ["/repo"]}

    with pytest.warns(UserWarning, match="log: every valid input was refused"):
        assert chaos.fuzz(Git, values=values, examples=5, seed=1).tools["show"].accepted


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": {"repo_pth": ["a"]}}, "Did you mean 'repo_path'"),
        ({"values": {"shw.lines": [1]}}, "Did you mean 'show.lines'"),
        ({"values": {"repo_path": "/repo"}}, "must be a list"),
        ({"values": {"repo_path": []}}, "one or more"),
        ({"values": {"lines": ["many"]}}, "'many' is not a valid lines"),
        ({"values": ["/repo"]}, "must be a dict"),
        ({"reset": print}, "reset= is not for a world"),
    ],
)
def test_bad_options_name_their_fix(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chaos.fuzz(Git, **options)


def test_items_fail_if_no_tool_is_reached_and_are_skipped_if_another_is(pytester):
    pytester.makepyfile(
        """
        import chaos
        from tests.fuzz.test_given_values import Git

        test_none = chaos.fuzz_tests(Git, examples=3, seed=1)
        test_one = chaos.fuzz_tests(Git, examples=3, seed=1, values={"log.repo_path": ["/repo"]})
        """
    )
    ran = pytester.runpytest_inprocess("-p", "no:cacheprovider")

    ran.assert_outcomes(failed=2, passed=1, skipped=1)
    ran.stdout.fnmatch_lines(["*Inconclusive*repo_path seems to be in the way*"])


@pytest.mark.parametrize("seed", range(3))
def test_text_that_holds_json_is_sent(seed):
    def count_words(text: str) -> None:
        assert not (text.startswith(("{", "[")) and text.endswith(("}", "]")))

    assert found(count_words, seed=seed, examples=2, skip="near_miss")
