"""Builds the page's data for explore, fuzz and rescue."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from chaos.report.html.chart_data import rate
from chaos.report.html.labels import display_text
from chaos.report.html.trial_detail_store import TrialDetailStore
from chaos.report.report_records import Report
from chaos.report.study_records import ExploreRecord, FuzzRecord, RescueRecord, WeaknessRecord


def studies(report: Report, store: TrialDetailStore) -> dict[str, Any]:
    return {
        "explored": [_escape_all(_explored(each, store)) for each in report.explored],
        "fuzzed": [_escape_all(_fuzzed(each)) for each in report.fuzzed],
        "rescued": [_escape_all(_rescued(each, store)) for each in report.rescued],
    }


def _explored(study: ExploreRecord, store: TrialDetailStore) -> dict[str, Any]:
    def weakness(found: WeaknessRecord, confirmed: bool) -> dict[str, Any]:
        store.add(found.trial, f"Exploring {study.agent}", [("As a test", found.source)])
        return {
            "confirmed": confirmed,
            "verdict": found.verdict,
            "faults": _plan(found.faults),
            "recurred": found.recurred,
            "reruns": found.reruns,
            "also": [*map(_plan, found.also)],
            "trial": store.place(found.trial),
        }

    return {
        "test": study.test,
        "agent": study.agent,
        "seed": str(study.seed),
        "trials": study.trials_run,
        "found": [weakness(each, True) for each in study.findings]
        + [weakness(each, False) for each in study.unconfirmed],
        "covered": [*map(_plan, study.covered)],
        "skipped": [f"{_plan(each.faults)}: {each.reason}" for each in study.skipped],
        "leftOut": [*map(_plan, study.left_out)],
    }


def _fuzzed(study: FuzzRecord) -> dict[str, Any]:
    return {**dataclasses.asdict(study), "seed": str(study.seed)}


def _rescued(study: RescueRecord, store: TrialDetailStore) -> dict[str, Any]:
    store.add(study.trial, f"Rescuing {study.agent}", [])
    return {
        "test": study.test,
        "agent": study.agent,
        "conclusion": study.conclusion,
        "trial": store.place(study.trial),
        "arms": [dataclasses.asdict(arm) | rate(arm.recovered, arm.trials) for arm in study.arms],
    }


def _plan(faults: Sequence[str]) -> str:
    return " then ".join(faults)


def _escape_all(data: Any) -> Any:
    """Escape every string in the data, without shortening it, as some are code to copy."""
    if isinstance(data, dict):
        return {name: _escape_all(value) for name, value in data.items()}
    if isinstance(data, list | tuple):
        return [*map(_escape_all, data)]
    return display_text(data, None) if isinstance(data, str) else data
