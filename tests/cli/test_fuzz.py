import json

import pytest

from chaos.cli.main import main
from tests.fuzz.findings import fails
from tests.fuzz.test_server_errors import SERVER

PLANTED = "tests.fuzz.buggy_worlds"
QUICK = ["--examples=3", "--seed=1", "--tool=get_order"]


def test_findings_exit_1_with_a_line_to_paste(capsys):
    assert main(["fuzz", f"{PLANTED}:HidesErrors", *QUICK, "--json"]) == 1

    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert (finding["check"], finding["arguments"]) == ("hidden_error", {"order_id": ""})
    assert fails(finding["line"])


def test_a_check_that_is_switched_off_is_named(capsys):
    assert main(["fuzz", f"{PLANTED}:HidesErrors", *QUICK, "--skip=hidden_error"]) == 0
    assert "Switched off: hidden_error" in capsys.readouterr().out


def run_pasted_tests(output, pytester):
    pytester.makepyfile(output[output.index("# These tests") :])
    return pytester.runpytest_inprocess("-p", "no:cacheprovider")


def test_a_run_that_reaches_nothing_exits_1(capsys):
    words = ["fuzz", "tests.fuzz.test_given_values:Git", "--examples=3", "--seed=1"]

    assert main(words) == 1
    assert "Inconclusive: No valid call was accepted. repo_path seems" in capsys.readouterr().out
    assert main([*words, "--value=repo_path=/repo"]) == 0


seen = []


def record(number: int, text: str, paths: list[str]) -> None:
    seen.append([number, text, paths])


def clear():
    seen.clear()


def look():
    return seen


def test_values_are_json_or_text_and_hooks_reach_the_pasted_test(capsys, pytester):
    values = ["--value=number=7", "--value=text=7", "--value=paths=a.txt"]
    hooks = [f"--reset={__name__}:clear", f"--snapshot={__name__}:look"]
    words = ["fuzz", f"{__name__}:record", *values, *hooks, "--seed=1", "--examples=1"]

    assert main([*words, "--skip=near_miss", "--write=record"]) == 0
    assert [7, "7", ["a.txt"]] in seen
    assert main([*words, "--skip=near_miss"]) == 1
    ran = run_pasted_tests(capsys.readouterr().out, pytester)
    ran.assert_outcomes(failed=1)
    ran.stdout.fnmatch_lines(["E*<read_changes_state: record(*"])


def test_a_pasted_test_has_the_writes_that_a_new_server_needs_and_no_secret(
    capsys, pytester, monkeypatch
):
    monkeypatch.setenv("NOTES_TOKEN", "tok-5f1c9a77e2")
    options = [
        "--tool=add",
        "--tool=find",
        "--write=add",
        "--env=NOTES_TOKEN",
        "--examples=3",
        "--seed=1",
    ]

    assert main(["fuzz", *options, "--", *SERVER]) == 1
    output = capsys.readouterr().out
    assert "tok-5f1c9a77e2" not in output
    ran = run_pasted_tests(output, pytester)
    ran.assert_outcomes(failed=1)
    ran.stdout.fnmatch_lines(["E*<crash: find(*"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([f"{PLANTED}:Shp"], "Did you mean 'Shop'"),
        ([f"{PLANTED}:uuid"], "must be a function"),
        ([f"{PLANTED}:Shop", "--seconds=0"], "above 0"),
        ([f"{PLANTED}:Shop", "--value=cents"], "ARGUMENT=VALUE"),
        ([f"{PLANTED}:Shop", "--value=cent=1"], "Did you mean 'cents'"),
        ([f"{PLANTED}:Shop", "--env=NO_SUCH_VARIABLE"], "is not set here"),
        ([f"{PLANTED}:Shop", "--header=Bearer"], "NAME: VALUE"),
        (["./no-such-server"], "cannot be used"),
    ],
)
def test_bad_input_exits_2(words, message, capsys):
    assert main(["fuzz", *words]) == 2
    assert message in capsys.readouterr().err
