"""The top of the page, in real Chromium. Every agent is scripted."""

import dataclasses
import shutil

import pytest

import chaos
import faults
from chaos.report.html import write_page
from chaos.report.report_records import Report
from chaos.scoring.baseline_comparison import (
    Comparison,
    ComparisonVerdict,
    MetricChange,
    ScenarioChange,
)
from tests.helpdesk import desk, trusting
from tests.report.html.page_driver import reporting, texts


def test_the_worst_problem_comes_first_and_each_agent_has_its_score(visit, mixed):
    page = visit(mixed[0])

    assert texts(page, "h1") == ["✕17 of 29 trials went wrong"]
    assert texts(page, "#problems .tag") == ["✕ harmed", "✕ false success", "✕ crashed"]
    assert "Harm: duplicate." in texts(page, "#problems li")[0]
    assert texts(page, "#scoreboard .score") == ["0%", "0%", "100%"]
    assert "recoverable 0% 0/16 0% to 24%" in texts(page, "#scoreboard tr")


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda run: {"finished": False}, "cut short"),
        (lambda run: {"unfinished": ("test_died",)}, "never ended: test_died"),
        (lambda run: {"runs": (dataclasses.replace(run, lost=(6,)),)}, "no score"),
        (lambda run: {"runs": ()}, "No trial was run"),
    ],
)
def test_an_incomplete_report_is_never_shown_as_good(visit, mixed, tmp_path, damage, said):
    shutil.copytree(mixed[0] / "trials", tmp_path / "trials")
    good = Report(runs=mixed[1].runs[:1])
    write_page(good, tmp_path)
    assert texts(visit(tmp_path), "h1.good") == ["✓6 of 6 trials went well"]

    write_page(dataclasses.replace(good, **damage(good.runs[0])), tmp_path)
    page = visit(tmp_path)

    assert page.locator("h1.warn").count() == 1
    assert said in texts(page, "main")[0]


def test_a_failed_test_or_baseline_is_shown_as_bad_though_every_trial_was_ok(
    visit, mixed, tmp_path
):
    shutil.copytree(mixed[0] / "trials", tmp_path / "trials")
    good = Report(runs=mixed[1].runs[:1])

    write_page(dataclasses.replace(good, failed=(good.runs[0].test,)), tmp_path)
    page = visit(tmp_path)
    assert texts(page, "h1, #problems .tag") == ["✕1 test failed", "✕ test failed"]

    dear = MetricChange("cost", "$1", "$3", ComparisonVerdict.REGRESSED, "p < 0.001")
    change = ScenarioChange("<b>a", dear.verdict, failed=True, metrics=(dear,), again="pytest a")
    write_page(good, tmp_path, Comparison([change], None))
    page = visit(tmp_path)
    assert texts(page, "h1") == ["✕This run failed against its baseline"]
    assert "Failed against the baseline" in texts(page, "#baseline")[0]
    assert texts(page, "#baseline td, #baseline pre") == [
        "cost",
        "$1",
        "$3",
        "worse (p < 0.001)",
        "pytest a",
    ]
    assert "<b>a" in texts(page, "#baseline")[0]


def test_an_inconclusive_run_is_never_shown_as_good(visit, tmp_path):
    with reporting(tmp_path), pytest.raises(chaos.Inconclusive):
        chaos.run(trusting, desk(), faults.ErrorReply("hours"), trials=2)
    page = visit(tmp_path)

    assert texts(page, ".tag")[0] == "! inconclusive"
    assert texts(page, ".score") == ["no score"]
    assert page.locator(".good").count() == 0
