"""index.html at 10,000 trials, against 100. The agent is scripted, and the browser is Chromium."""

import contextlib
import functools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import chaos
import faults
from benchmarks.comparison import Comparison, medians, timed
from chaos.engine.run_hooks import RunHooks, chosen_hooks
from chaos.report.html import write_page
from chaos.report.join import join
from chaos.report.report_records import Report
from chaos.report.trial_recorder import Files, ReportRecorder

_TRIALS_A_RUN = 20
_FAULTS = (faults.SilentNoop, faults.TimeoutAfterCommit, faults.ErrorReply)


class _Ledger(chaos.World):
    def setup(self) -> None:
        self.entries: list[dict[str, Any]] = []

    @chaos.write
    def add(self, cents: int) -> dict[str, Any]:
        self.entries.append({"id": self.fake.uuid4(), "cents": cents})
        return self.entries[-1]

    @chaos.read
    def read(self) -> list[dict[str, Any]]:
        return self.entries


def _agent(env: chaos.Env) -> str:
    env.tools.read()
    for _ in range(2):
        with contextlib.suppress(chaos.ToolError):
            env.tools.add(1200)
            break
    env.tools.read()
    return "STATUS: done"


def measure(small: int = 100, large: int = 10_000, rounds: int = 5) -> Iterator[Comparison]:
    if not (chromium := shutil.which("chromium")):
        sys.exit("The page benchmark needs chromium on PATH: apt-get install chromium")
    from playwright.sync_api import sync_playwright

    what, against = f"{large:,} trials", f"{small:,} trials"
    with tempfile.TemporaryDirectory() as top:
        folders = [Path(top, "large"), Path(top, "small")]
        reports = [*map(_report, folders, (large, small))]
        write_page(reports[1], folders[1])  # To warm up.
        ours, baseline = (
            timed(functools.partial(write_page, *each))[0]
            for each in zip(reports, folders, strict=True)
        )
        yield Comparison(f"Writing the page, {what}", ours, against, baseline, None)
        pages = [folder / "index.html" for folder in folders]
        ours, baseline = (page.stat().st_size / 1000 for page in pages)
        yield Comparison(f"Its size, {what}", ours, against, baseline, None, unit="kB")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium)
            for action, side in (("Loading it", _load), ("Opening a trial", _open)):
                sides = (functools.partial(side, browser, page) for page in pages)
                ours, baseline = medians(*sides, rounds=rounds)
                yield Comparison(f"{action}, {what}", ours, against, baseline, Fraction(3))


def _report(path: Path, trials: int) -> Report:
    parts, host = [], RunHooks()
    (path / "trials").mkdir(parents=True)

    def keep(part: Report, files: Files) -> None:
        parts.append(part)
        for name, text in files.items():
            (path / name).write_text(text)

    scenario = chaos.Scenario(_Ledger, "Add 1200.", goal=lambda world, _: len(world.entries) == 1)
    recorder = ReportRecorder(keep, again="pytest --chaos-trial=", files=True)
    outer = chosen_hooks.set(host)
    try:
        for seed, done in enumerate(range(0, trials, _TRIALS_A_RUN)):
            host.recorder = replace(recorder, test=f"test_ledger.py::test_{seed // len(_FAULTS)}")
            fault = _FAULTS[seed % len(_FAULTS)]("add")
            chaos.run(_agent, scenario, fault, trials=min(_TRIALS_A_RUN, trials - done), seed=seed)
    finally:
        chosen_hooks.reset(outer)
    return join(parts)


# Both are timed inside the browser, up to the frame that shows the result.
_PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));"
_OPEN = f"""async () => {{
    const [start, dialog] = [performance.now(), document.querySelector("dialog")];
    document.querySelector("#trials a").click();
    await new Promise((done) => new MutationObserver(done).observe(dialog, {{attributes: true}}));
    {_PAINTED}
    return performance.now() - start;
}}"""


def _load(browser: Any, page: Path) -> float:
    return _in_a_tab(browser, page, f"async () => {{ {_PAINTED} return performance.now(); }}")


def _open(browser: Any, page: Path) -> float:
    return _in_a_tab(browser, page, _OPEN)


def _in_a_tab(browser: Any, page: Path, milliseconds: str) -> float:
    with browser.new_page() as tab:
        tab.goto(page.as_uri())
        return float(tab.evaluate(milliseconds)) / 1000
