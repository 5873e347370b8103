"""The example in examples/local_model, on its recording. No model runs here."""

import re
from pathlib import Path

import pytest

from examples.local_model import serve
from examples.local_model.__main__ import main
from examples.local_model.measure import RECORDINGS

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def test_the_manual_shows_what_the_replay_prints(capsys):
    main([])

    (shown,) = re.findall(
        r"\$ python -m examples.local_model\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL
    )
    assert capsys.readouterr().out == shown


def test_the_server_is_looked_for_before_anything_is_fetched(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(serve, "weights", lambda: pytest.fail("It fetched the weights."))

    with pytest.raises(SystemExit, match=r"llama-server is not on PATH\. Install llama\.cpp"):
        serve.main()


def test_a_live_model_needs_a_folder_of_its_own(capsys):
    with pytest.raises(SystemExit):
        main(["--model", "http://model.test/v1"])

    assert "--model needs --recordings" in capsys.readouterr().err


def test_the_recordings_are_of_the_real_model_and_name_no_path_or_port():
    texts = [file.read_text(encoding="utf-8") for file in RECORDINGS.glob("*.json")]

    assert texts
    for text in texts:
        assert "system_fingerprint" in text
        assert not re.search(r'"scripted"|/(tmp|home|root|Users)/|127\.0\.0\.1:', text)
