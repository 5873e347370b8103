"""Files that cannot be written, from the start or from some point on."""

import resource
from contextlib import contextmanager

import pytest

import chaos
from chaos.core import input_limits
from chaos.llm import cassette
from chaos.report.folder import ReportFolder
from chaos.report.report_json import JOURNAL, read_report
from chaos.report.report_records import Report
from tests.helpdesk import desk, play
from tests.report.builders import noisy, parts_of, written


@contextmanager
def no_file_over(size):
    """The kernel cuts a write short and then refuses it, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_disk_that_fills_damages_nothing_that_was_saved(tmp_path):
    *early, unlucky, late = parts_of(noisy, 4)[0]
    folder = ReportFolder(tmp_path, 1)
    for part in early:
        folder.add(*part)
    saved = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    room = len(saved.pop(tmp_path / JOURNAL)) + 10

    with no_file_over(room):
        folder.add(*unlucky)
    assert {file: file.read_bytes() for file in saved} == saved
    folder.add(*late)
    (tmp_path / "report.json").write_bytes(saved[tmp_path / "report.json"])  # Not yet rewritten.
    with no_file_over(10), pytest.raises(ValueError, match="cannot be written"):
        folder.finish(Report())

    report = read_report(tmp_path)
    assert (report.complete, report.runs[0].lost) == (False, (2,))
    assert [chaos.load_trial(file) for file in tmp_path.glob("trials/*")]
    assert not list(tmp_path.rglob("*.draft"))


def test_an_earlier_report_stays_if_the_new_one_cannot_be_written(tmp_path):
    earlier = written(tmp_path)

    with no_file_over(0), pytest.raises(ValueError, match="cannot be written"):
        ReportFolder(tmp_path, 1)

    assert read_report(tmp_path) == earlier


@pytest.mark.parametrize("name", ["taken/run.json", "folder", "x" * 250])
def test_a_recording_that_cannot_be_written_costs_no_trial(tmp_path, name):
    (tmp_path / "taken").touch()
    (tmp_path / "folder").mkdir()
    calls = []

    with pytest.raises(ValueError, match=f"cannot be written to .*{name}"):
        chaos.run(calls.append, desk(), model=lambda chat: "Hi", record=tmp_path / name)

    assert calls == []


def test_a_recording_too_large_to_read_again_does_not_replace_the_last(tmp_path, monkeypatch):
    file = tmp_path / "run.json"
    play(noisy, model=lambda chat: "Hi", record=file, seed=1)
    monkeypatch.setattr(input_limits, "FILE_BYTES", file.stat().st_size)

    with pytest.raises(ValueError, match="the most that can be read"):
        play(noisy, model=lambda chat: "Hi", record=file, seed=1000)

    assert (cassette.load(file).seed, list(tmp_path.iterdir())) == (1, [file])
