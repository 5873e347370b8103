"""One short search on each real SDK. `make fuzz-sweep` runs five seeds, with every bug."""

import pytest

from tests.fuzz.planted.sweep import SDKS, bugs, fuzz_library

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Not fuzzed")]
# Each of these restarts the server several times.
COSTLY = {"export", "opening_hours"}


@pytest.mark.parametrize("sdk", SDKS)
def test_the_planted_bugs_are_found(sdk, tmp_path, monkeypatch):
    wanted = {bug for bug in bugs(sdk) if bug[0] not in COSTLY}
    tools = sorted(tool for tool, _ in wanted)

    report = fuzz_library(
        sdk, tmp_path, monkeypatch, mended=False, tools=tools, examples=12, seed=1
    )

    assert {(each.tool, each.check) for each in report.findings} == wanted


@pytest.mark.parametrize("sdk", SDKS)
def test_the_mended_server_has_no_finding(sdk, tmp_path, monkeypatch):
    report = fuzz_library(sdk, tmp_path, monkeypatch, mended=True, examples=2, seed=1)

    assert not report.findings
    assert all(each.accepted for each in report.tools.values())
