"""The report's model, its folder and its commands. Every agent and model here is scripted."""

import itertools
import json
from dataclasses import replace
from operator import attrgetter

import pytest
from markdown_it import MarkdownIt

import chaos
from chaos.cli.main import main
from chaos.cli.options import reporting
from chaos.report.baseline import Candidate, against
from chaos.report.folder import ReportFolder
from chaos.report.join import ReportAccumulator, join
from chaos.report.markdown import summary
from chaos.report.overview import overview
from chaos.report.report_json import read_report
from chaos.report.report_records import METRICS, Report
from tests.helpdesk import desk, diligent, trusting
from tests.report.builders import noisy, parts_of, recording, report_of, to_text, written


def test_rows_give_the_metrics_that_whole_trials_give():
    parts, result = parts_of(noisy, 12)
    (run,) = join(part for part, _ in parts).runs

    assert 0 < result.pass_rate < 1
    assert list(run.metrics) == [name for name in METRICS if "." not in name]
    for name, metric in run.metrics.items():
        whole = attrgetter(name)(result)
        assert (metric, metric.n, metric.interval) == (whole, whole.n, whole.interval)


def test_parts_join_in_any_order_and_a_trial_that_none_has_is_lost():
    parts = [part for part, _ in parts_of(noisy, 3)[0]]

    (whole,) = {join([*order, order[0]]) for order in itertools.permutations(parts)}
    (cut,) = join(parts[:2] + parts[3:]).runs

    assert whole.complete
    assert (cut.lost, cut.doubt, cut.summary.tiers) == ((1,), "lost", {})


def test_an_accumulator_that_joins_as_it_grows_gives_what_one_join_gives():
    parts = [part for part, _ in parts_of(noisy, 1300)[0]]
    del parts[7]
    accumulator = ReportAccumulator()
    for part in parts:
        accumulator.add(part)

    assert len(accumulator._parts) < 300
    assert accumulator.joined() == join(parts)
    assert accumulator.joined().runs[0].lost == (6,)


@pytest.mark.parametrize("step", [1, -1])
def test_of_two_results_of_a_trial_the_worse_is_kept_with_its_file(tmp_path, step):
    def play(agent):
        return parts_of(lambda env: agent(env), 1)[0][1]

    folder = ReportFolder(tmp_path, 1)
    for part in [play(diligent), play(trusting)][::step]:
        folder.add(*part)

    (row,) = folder.finish(Report()).rows()
    assert row.outcome == chaos.load_trial(tmp_path / row.file).outcome == "false_success"


def test_an_earlier_report_goes_and_nothing_else_is_touched(tmp_path):
    written(tmp_path, test="earlier")
    mine = [tmp_path / "notes.md", tmp_path / "trials/kept.json", tmp_path / ".notes.1.draft"]
    for file in mine:
        file.write_text("mine")
    (tmp_path / ".report.json.1.draft").write_text("{")

    (row,) = written(tmp_path, trials=1).rows()

    ours = [tmp_path / name for name in ("report.json", "summary.md", "index.html", row.file)]
    assert {file for file in tmp_path.rglob("*") if file.is_file()} == {*mine, *ours}
    assert {file.read_text() for file in mine} == {"mine"}


@pytest.mark.parametrize("name", ["report.json", "summary.md", "index.html"])
def test_a_file_of_the_users_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")

    with pytest.raises(ValueError, match=f"{name} is not from an earlier report"):
        ReportFolder(tmp_path, 1)

    assert [file.read_text() for file in tmp_path.iterdir()] == ["{}"]


def test_a_file_that_cannot_be_written_stops_no_trial_and_is_reported(tmp_path):
    folder = ReportFolder(tmp_path, 1)
    (tmp_path / "trials").rmdir()
    for part in parts_of(noisy, 2)[0]:
        folder.add(*part)

    with pytest.raises(ValueError, match="cannot be written"):
        folder.finish(Report())

    report = read_report(tmp_path)
    assert (report.complete, len(report.runs[0].trials)) == (False, 2)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"format": 3', '"format": 4', "Upgrade pytest-chaos"),
        ('"kind": "report"', '"kind": "trial"', "This is not a report"),
        ('"ok": false', '"ok": "no"', r"report.runs\[0\].trials\[0\].ok cannot be 'no'"),
        ('"file": "trials/', '"file": "../', "They are all in trials/"),
        ('"min_share": 0.5', '"min_share": Infinity', "min_share of 'test' must be finite"),
        ('"repeats": 0', '"repeats": 9', "cannot be right"),
    ],
)
def test_a_damaged_report_is_refused(tmp_path, old, new, said):
    (tmp_path / "report.json").write_text(to_text(report_of(trusting, 1)).replace(old, new))

    with pytest.raises(ValueError, match=said):
        read_report(tmp_path)


def test_report_json_is_strict_and_has_each_metric_with_its_interval():
    report = report_of(trusting, 4)

    (run,) = json.loads(to_text(report), parse_constant=pytest.fail)["runs"]

    assert run["metrics"]["detection_latency"]["value"] == "inf"
    assert run["metrics"]["pass_rate"]["interval"] == [0, pytest.approx(1 - 0.025**0.25)]


HOSTILE = "`` <b>x</b> \\| [a](http://a.test) @all **b**\n# h \x1b[2J\ud800 `"


def test_text_from_outside_stays_text():
    (run,) = report_of(trusting, 1).runs
    run = replace(run, test=HOSTILE, agent=HOSTILE, faults=(HOSTILE,), again=HOSTILE)
    report = Report(runs=(run,), failed=(HOSTILE,))
    cut = replace(report, unfinished=(HOSTILE,))

    for text in (summary(report, against(Report(), Candidate(report))), summary(cut)):
        tokens = MarkdownIt("commonmark").enable("table").parse(text.encode().decode())
        spans = [span for token in tokens for span in token.children or ()]
        showing = [span for span in spans if any(w in span.content for w in ("<b>", "@all"))]
        assert len(showing) >= 5
        assert {span.type for span in showing} == {"code_inline"}
    assert all(line.isprintable() for line in overview(cut))


def test_a_summary_fits_in_a_comment():
    (run,) = report_of(trusting, 1).runs
    names = tuple(f"{number}{'語' * 400}" for number in range(100))
    runs = tuple(replace(run, test=name, agent=name, faults=(name,)) for name in names)

    assert len(summary(Report(runs=runs, failed=names)).encode()) < 65_536


def test_show_prints_a_trial_beside_its_twin_and_a_reports_summary(tmp_path, capsys):
    (row,) = written(tmp_path, trusting, 1).rows()

    assert main(["show", str(tmp_path / row.file)]) == main(["show", str(tmp_path)]) == 0

    out = capsys.readouterr().out
    assert "Trial 0: false_success under SilentNoop" in out
    assert "Twin 0: passed" in out
    assert "1 run, 1 trial" in out
    assert "another verdict" not in out


def test_merge_takes_a_bare_report_json_and_keeps_its_shards(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    written(tmp_path / "a", trials=1, test="a")
    (tmp_path / "b.json").write_text(to_text(replace(report_of(noisy, 1, "b"), finished=False)))

    assert main(["merge", "a", "b.json", "--report=a"]) == 2
    assert main(["merge", "a", "b.json", "--report=both"]) == 1

    assert [row.file is None for row in read_report("both").rows()] == [False, True]
    assert "Give every shard the same --chaos-seed" in capsys.readouterr().err


def test_explore_and_rescue_write_reports_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    target = [f"{__name__}:trusting", f"{__name__}:DESK"]
    main(["explore", *target, "--fault=SilentNoop", "--report=found"])
    file = f"found/{read_report('found').explored[0].findings[0].trial.file}"
    rescue = ["rescue", *target, file, "--fix=ReadBack", "--trials=2"]

    assert main([*rescue, "--report=found"]) == 2
    assert main([*rescue, "--report=rescued"]) == 0

    control, arm = read_report("rescued").rescued[0].arms
    assert (control.fix, control.recovered, arm.trials) == (None, 0, 2)


DESK = desk()


def test_the_suite_writes_a_report_with_its_own_verdicts(tmp_path, capsys):
    main(["run", "careful", "naive", "--only=writes", "--trials=1", f"--report={tmp_path}"])

    report = read_report(tmp_path)
    assert {run.agent for run in report.runs} == {"careful (scripted)", "naive (scripted)"}
    assert len(report.failed) == sum(
        line.startswith("  writes ") and " FAILED " in line
        for line in capsys.readouterr().out.splitlines()
    )
    assert report.failed


def test_what_the_fuzzer_found_is_reported(tmp_path):
    def share(total: int, people: int) -> int:
        """Split a bill."""
        return total // people

    with reporting(tmp_path, 1) as recorder:
        recording(
            recorder,
            lambda: chaos.fuzz(share, seed=1, calls=[("share", {"total": 0, "people": 0})]),
        )

    (breach,) = read_report(tmp_path).fuzzed[0].findings[:1]
    assert (breach.check, breach.calls) == ("crash", ("share(total=0, people=0)",))
