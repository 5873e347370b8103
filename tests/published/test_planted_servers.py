"""The server with planted bugs, on three SDKs and five seeds."""

import pytest

from tests.fuzz.findings import fails
from tests.fuzz.planted.sweep import SDKS, bugs, fuzz_library

pytestmark = [
    pytest.mark.filterwarnings("ignore:Not fuzzed"),
    pytest.mark.parametrize("sdk", SDKS),
    pytest.mark.parametrize("seed", range(1, 6)),
]


def test_every_bug_is_found(sdk, seed, tmp_path, monkeypatch):
    findings = fuzz_library(
        sdk, tmp_path, monkeypatch, mended=False, examples=20, seed=seed
    ).findings

    assert {(each.tool, each.check) for each in findings} == bugs(sdk)
    if seed == 1:
        assert [each.line for each in findings if not fails(each.line)] == []


def test_the_mended_server_has_no_finding(sdk, seed, tmp_path, monkeypatch):
    report = fuzz_library(sdk, tmp_path, monkeypatch, mended=True, examples=20, seed=seed)

    assert not report.findings
    assert all(each.accepted for each in report.tools.values())
