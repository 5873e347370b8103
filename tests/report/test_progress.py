"""What the progress line says, and what is counted for it."""

import os

import pytest

import chaos
import faults
from chaos.engine.run_hooks import RunHooks, using_hooks
from chaos.report import progress_display
from chaos.report.progress_counts import ProgressCounts, TrialCounter
from chaos.report.progress_display import ProgressDisplay, TestsAhead, progress_line
from chaos.report.spend_records import SpendRecord, SpendTotals
from tests.helpdesk import desk, diligent, trusting

NOOP = faults.SilentNoop("open_ticket")
HALF = {"outcomes": {"harmful": 1, "recovered": 3}, "planned": 8, "running": 1}


@pytest.mark.parametrize(
    ("more", "ahead", "text"),
    [
        ({}, TestsAhead(), "4 of 8 trials, 00:45 elapsed, about 00:35 left |"),
        ({"open_ended": 1}, TestsAhead(), "4 of 8+ trials, 00:45 elapsed, at least 00:35 left |"),
        ({}, TestsAhead(9, 2), "4 of 8+ trials, 00:45 elapsed, about 03:15 left |"),
        ({"open_ended": 1, "waiting": 6}, TestsAhead(), "about 01:35 left, 6 plans waiting |"),
    ],
)
def test_a_total_that_may_grow_is_marked(more, ahead, text):
    line = progress_line(ProgressCounts(**HALF, **more), ahead, SpendRecord(), 45, 40)

    assert line.endswith(f"{text} 3 recovered, 1 harmful")


@pytest.mark.parametrize(
    ("spent", "text"),
    [
        ({"dollars": 0.5}, ", $0.5000 spent"),
        ({"dollars": 0.5, "unpriced": 1}, ", over $0.5000 spent"),
        ({"unpriced": 2}, ", 1,200 tokens spent"),
    ],
)
def test_a_call_with_no_price_is_not_shown_as_free(spent, text):
    record = SpendRecord(calls=2, tokens=1200, **spent)

    assert text in progress_line(ProgressCounts(**HALF), TestsAhead(), record, 1, 1)


def test_an_hour_in_a_log_takes_few_lines_and_none_at_first(monkeypatch, tmp_path):
    now = 0
    monkeypatch.setattr(progress_display, "real_monotonic", lambda: now)
    with (tmp_path / "log").open("w") as log:
        display = ProgressDisplay(log.fileno(), "auto", SpendTotals())
        for now in range(3600):  # noqa: B007
            display.update(ProgressCounts(planned=1, running=1), TestsAhead)

    lines = (tmp_path / "log").read_text().splitlines()
    assert lines[0] == "chaos: 0 of 1 trial, 00:03 elapsed"
    assert 60 < len(lines) < 70


def test_a_reader_that_has_left_does_not_fail_the_run(monkeypatch):
    monkeypatch.setattr(progress_display, "_PLAIN_GAPS", (0, 0))
    reader, writer = os.pipe()
    display = ProgressDisplay(writer, "plain", SpendTotals())
    display.update(ProgressCounts(**HALF), TestsAhead)
    assert os.read(reader, 20) == b"chaos: 4 of 8 trials"
    os.close(reader)

    display.update(ProgressCounts(**HALF), TestsAhead)

    os.close(writer)


def test_every_kind_of_run_ends_with_its_trials_counted():
    hooks, published = RunHooks(), []
    hooks.counter = TrialCounter(published.append)

    def counted():
        hooks.counter.flush()
        assert (published[-1].planned, published[-1].running) == (published[-1].done, 0)
        return published[-1].done

    with using_hooks(hooks):
        failed = chaos.run(trusting, desk(), NOOP, trials=3).trials[0]
        assert (published[0].planned, counted()) == (3, 3)
        assert published[-1].outcomes == {failed.outcome: 3}
        gated = len(chaos.gate(diligent, desk(), NOOP).trials)
        assert counted() == 3 + gated
        explored = chaos.explore(trusting, desk()).trials_run
        assert counted() == 3 + gated + explored
        chaos.rescue(trusting, desk(), failed, [chaos.fixes.ReadBack()], trials=2)
        assert counted() == 3 + gated + explored + 4
        with pytest.raises(ZeroDivisionError):
            chaos.run(trusting, desk(goal=lambda *_: 1 / 0), trials=50)
        assert counted() == 3 + gated + explored + 4
