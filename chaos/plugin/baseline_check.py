"""Compares a pytest run with its baseline, or makes it the baseline."""

from pathlib import Path

import pytest

from chaos.core.atomic_files import check_writable
from chaos.core.redaction import redact
from chaos.plugin import baseline_tests
from chaos.report import baseline
from chaos.report.baseline import Candidate
from chaos.report.comparison_text import comparison_lines
from chaos.report.report_records import Report
from chaos.report.text_layout import printable
from chaos.scoring.baseline_comparison import Comparison
from chaos.scoring.compared_metrics import Tolerances
from pytest_chaos import Session


class BaselineCheck:
    def __init__(self, session: Session, path: Path, tolerances: Tolerances) -> None:
        """Raises ValueError or OSError if the baseline cannot be used."""
        self._session, self._path, self._tolerances = session, path, tolerances
        self._accepts = session.config.getoption("chaos_accept")
        if self._accepts and not path.is_dir():
            check_writable(path)
        is_first = self._accepts and not baseline.is_baseline(path)
        self.old: Report | None = None if is_first else baseline.read_baseline(path)
        self.comparison: Comparison | None = None
        """The verdict, unless the run is accepted."""
        result = "The baseline is unchanged" if self._accepts else "Not compared with the baseline"
        self.lines = [f"{result}, as the run was cut short."]

    def conclude(self, new: Candidate, run: pytest.Session) -> None:
        if "trial" in self._session.given:
            self.lines = ["Not compared with the baseline, as --chaos-trial runs one trial."]
        elif self._accepts:
            self._accept(new, run)
        elif self.old:
            # A baseline in the configuration also meets runs of tests that it has nothing on.
            optional = "baseline" not in self._session.given
            found = baseline.against(self.old, new, self._tolerances, optional=optional)
            folder = self._session.path("report") if new.report.runs else None
            folder = folder and self._from_here(folder)
            arguments = redact(tuple(map(str, run.config.invocation_params.args)))
            self.comparison = baseline.with_accept_command(
                found, new, self._from_here(self._path), folder, arguments
            )
            self.lines = [*map(printable, comparison_lines(self.comparison))]
            baseline_tests.announce(self.comparison, run)

    def _accept(self, new: Candidate, run: pytest.Session) -> None:
        try:
            self.lines = [printable(baseline.accept(new, self._path))]
        except (ValueError, OSError) as error:
            self.lines = [printable(str(error))]
            baseline_tests.refuse(self.lines, run)

    def _from_here(self, path: Path) -> Path:
        here = self._session.config.invocation_params.dir
        return path.relative_to(here) if path.is_relative_to(here) else path
