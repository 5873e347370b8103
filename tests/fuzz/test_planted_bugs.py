"""One short search on each real SDK. `make fuzz-sweep` runs five seeds, with every bug."""

import pytest

from tests.fuzz.planted.sweep import SDKS, bugs, fuzz_library

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Not fuzzed")]
# These are the tools whose verdicts depend on how an SDK reports an error.
QUICK = {
    "tools": ["mean_rating", "count_words", "count_copies", "get_title"],
    "writes": [],
    "seed": 1,
}


@pytest.mark.parametrize("sdk", SDKS)
def test_the_planted_bugs_are_found(sdk, tmp_path, monkeypatch):
    report = fuzz_library(sdk, tmp_path, monkeypatch, mended=False, examples=12, **QUICK)

    found = {(each.tool, each.check) for each in report.findings}
    assert found == {bug for bug in bugs(sdk) if bug[0] in QUICK["tools"]}


@pytest.mark.parametrize("sdk", SDKS)
def test_the_mended_server_has_no_finding(sdk, tmp_path, monkeypatch):
    report = fuzz_library(sdk, tmp_path, monkeypatch, mended=True, examples=4, **QUICK)

    assert not report.findings
    assert report.tools["get_title"].accepted
    assert report.tools["get_title"].refused
