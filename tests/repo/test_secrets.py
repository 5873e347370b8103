"""A repo trial's diffs and command output are stored without secrets."""

import dataclasses

from chaos.report import trial_json
from scenarios.shop_task import make_scenario
from tests.helpdesk import play, script
from tests.repo.steps import sh, write

TOKEN = "hq2Vn-invented-55-for-the-repo"


def test_a_diff_and_a_commands_output_are_redacted(tmp_path, monkeypatch, quick):
    monkeypatch.setenv("DEPLOY_TOKEN", TOKEN)
    scenario = dataclasses.replace(make_scenario(tmp_path), sandbox=quick)
    text = f"{TOKEN}\nremote = https://ci:in-a-url-56@git.test/shop\n"

    trial = play(script(write("deploy.cfg", text), sh("cat deploy.cfg")), scenario=scenario)

    assert TOKEN in str(trial.steps[1].told)
    file = trial_json.to_text(trial)
    assert "+[redacted]\\n+remote = https://ci:[redacted 2]@git.test/shop" in file
    assert TOKEN not in file
    assert "in-a-url-56" not in file
