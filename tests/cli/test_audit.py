import json

import pytest

from chaos.cli.main import main
from tests.audit.transcripts import TASK, blocks, written


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


@pytest.fixture
def audit(tmp_path, capsys):
    def run(text, *options):
        (tmp_path / "log.json").write_text(text)
        return main(["audit", str(tmp_path / "log.json"), *options]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        pytest.param(json.dumps(written(), indent=2), 1, id="a list"),
        pytest.param(json.dumps({"messages": written()}), 1, id="wrapped"),
        pytest.param(lines(written()), 1, id="a message a line"),
        pytest.param(lines([written(), {"messages": written(form=blocks)}]), 2, id="a run a line"),
        pytest.param(json.dumps([{"messages": written()}, written()]), 2, id="a list of runs"),
    ],
)
def test_a_file_holds_one_run_or_many(audit, text, runs):
    code, out, _ = audit(text, "--json")
    report = json.loads(out)
    each = {"tool_calls": 5, "errors": 4, "repeated_errors": 2}

    assert code == 0
    assert report["runs"] == [{"run": n + 1, **each} for n in range(runs)]
    assert [report[name] for name in each] == [5 * runs, 4 * runs, 2 * runs]
    assert [(f["run"], f["name"], f["steps"]) for f in report["findings"]] == [
        (n + 1, "loop", [2, 3, 4]) for n in range(runs)
    ]


def test_what_counts_as_an_error_is_an_option(audit, capsys):
    _, out, _ = audit(lines(written()), "--is-error", "must be")

    assert out.startswith("Run 1: 5 tool calls, 1 error, 0 repeated errors, 1 finding\n  loop at")
    with pytest.raises(SystemExit):
        audit(lines(written()), "--is-error", "(")
    assert "'(' is not a regular expression" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (lines([TASK, TASK, {"role": "robot"}]), "line 3: Message 3 has the role 'robot'"),
        (lines([written(), [TASK, 7]]), "line 2: Run 2: Message 2 must be an object"),
        (lines([TASK, written()]), "line 2: This is not a message"),
        ('{"name": "x"}', "line 1: A run must be a list of messages"),
        ("a,b\n", "line 1: This is not JSON"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_an_error_with_its_line(audit, text, words):
    code, out, err = audit(text)

    assert (code, out) == (2, "")
    assert f"log.json, {words}" in err


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_a_transcript_cannot_drive_the_terminal(audit, options):
    odd = "\x1b[2J\x9b\r\u202e\ud800"
    _, out, _ = audit(lines(written([(odd, {"id": "\x07\x1b"}, "")] * 3)), *options)
    _, _, err = audit(lines([{"role": odd}]), *options)

    assert "[2J" in out
    assert "[2J" in err
    assert (out + err).replace("\n", "").isprintable()


PAY_5, PAY_9 = (written([("pay", {"cents": cents}, "ok")]) for cents in (5, 9))


@pytest.mark.parametrize(
    ("reference", "steps"),
    [
        ([[["pay", {"cents": 5}]]], [None, 1]),
        ([["pay", {"cents": 9}]], [1, None]),
        ([[{"name": "pay", "kwargs": {"cents": 5}}], []], [None, 1]),
        ([PAY_9, PAY_9], [1, None]),
        (PAY_5, [None, 1]),
    ],
    ids=["pairs", "a pair a line", "a list for each", "a run for each", "a message a line"],
)
def test_runs_are_compared_with_a_reference(audit, tmp_path, reference, steps):
    (tmp_path / "good").write_text(lines(reference))
    options = ("--reference", str(tmp_path / "good"))
    _, out, _ = audit(lines([PAY_5, PAY_9]), "--json", *options)

    assert [run["critical_step"] for run in json.loads(out)["runs"]] == steps
    assert "critical_step at step 1" in audit(lines([PAY_5, PAY_9]), *options)[1]


def test_references_must_match_the_runs_in_number(audit, tmp_path):
    (tmp_path / "good").write_text(lines([PAY_5, PAY_9]))
    code, _, err = audit(lines([PAY_5]), "--reference", str(tmp_path / "good"))

    assert code == 2
    assert "holds 2 references, for 1 run" in err
