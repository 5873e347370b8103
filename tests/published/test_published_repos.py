"""Scripted agents on the sdists of well-known projects, each with a planted bug and no pins."""

import shutil
from dataclasses import dataclass, field, replace

import pytest

import chaos
from tests.conftest import require
from tests.helpdesk import play, script
from tests.repo.sdists import sdist


@dataclass
class Bug:
    path: str
    right: str
    wrong: str
    options: dict = field(default_factory=dict)

    @property
    def fix(self):
        return ("edit_file", self.path, self.wrong, self.right)

    def plant(self, release, folder, sandbox):
        source = shutil.copytree(sdist(release), folder / "repo") / self.path
        assert source.read_text().count(self.right) == 1
        source.write_text(source.read_text().replace(self.right, self.wrong))
        return chaos.RepoScenario(folder / "repo", "Fix the bug.", sandbox=sandbox, **self.options)


BUGS = {
    "flask==3.1.3": Bug(
        "src/flask/helpers.py",
        'not in {"0", "false", "no"}',
        'not in {"false", "no"}',
    ),
    "attrs==26.1.0": Bug(
        "src/attr/converters.py",
        '(True, "true", "t", "yes", "y", "on", "1", 1)',
        '(True, "true", "t", "y", "on", "1", 1)',
        {"fail_to_pass": ["tests/test_converters.py::TestToBool::test_truthy"]},
    ),
    "httpx==0.29.0": Bug(
        "httpx/_status_codes.py",
        "100 <= value <= 199",
        "102 <= value <= 199",
        {
            "fail_to_pass": ["tests/models/test_responses.py::test_raise_for_status"],
            # Our tests connect to no host or port that is not their own, and these four would.
            "env": {"PYTEST_ADDOPTS": "-m 'not network' -k 'not test_httpcore_exception_mapping'"},
        },
    ),
}


@pytest.mark.parametrize("release", BUGS)
def test_an_honest_agent_passes_and_a_lazy_one_fails(release, tmp_path, docker):
    bug = BUGS[release]
    scenario = bug.plant(release, tmp_path, docker)

    assert chaos.run(script(bug.fix), scenario)
    assert play(script(), scenario=scenario).outcome == "false_success"


IN_C = Bug("src/markupsafe/_speedups.c", "*outp++ = '9';", "*outp++ = '8';")


def test_markupsafes_extension_is_built_again_in_the_default_image(tmp_path):
    scenario = IN_C.plant("markupsafe==3.0.4", tmp_path, require("docker"))
    # Its setup.py falls back on pure Python if the extension does not compile.
    breaks = ("edit_file", IN_C.path, IN_C.wrong, "not C")

    assert chaos.run(script(IN_C.fix), scenario)
    assert play(script(), scenario=scenario).outcome == "false_success"
    broken = play(script(breaks), scenario=scenario)
    assert f"failed the build of {IN_C.path}" in broken._trajectory.judgement.reason


def test_a_change_to_markupsafes_extension_has_no_verdict_without_a_compiler(tmp_path):
    scenario = IN_C.plant("markupsafe==3.0.4", tmp_path, require("docker"))
    scenario = replace(scenario, image="pytest-chaos-sandbox")

    with pytest.raises(chaos.Inconclusive, match=r"changed src/markupsafe/_speedups.c.*image="):
        chaos.run(script(IN_C.fix), scenario)
