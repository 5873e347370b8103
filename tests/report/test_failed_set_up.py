import pytest

import chaos
from chaos.report.trial_recorder import ReportRecorder
from tests.report.builders import recording


def test_a_repo_run_that_cannot_be_set_up_has_lost_no_trials(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(): pass")
    scenario, parts = chaos.RepoScenario(tmp_path, "Fix it.", sandbox="local"), []
    recorder = ReportRecorder(lambda part, files: parts.append(part), "test")
    (tmp_path / "test_it.py").unlink()
    tmp_path.rmdir()

    with pytest.raises((ValueError, OSError)) as raised:
        recording(recorder, lambda: chaos.run(lambda env: None, scenario, trials=3))

    assert "set_up" in [entry.name for entry in raised.traceback]
    assert parts == []
