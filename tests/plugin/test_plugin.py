import json
import re
import shlex
from xml.etree import ElementTree

import pytest

SEEDS = """
import json
def seeds(name, **options):
    result = chaos.run(trusting, desk(), **options)
    with open("seeds", "a") as file:
        print(json.dumps([name, [trial.seed for trial in result.trials]]), file=file)
"""
COIN = """
def coin(env):
    return (diligent if env.seed % 2 else trusting)(env)
"""


def run(pytester, *args):
    return pytester.runpytest_subprocess("-p", "no:cacheprovider", *args)


def seeds(pytester, *args):
    (pytester.path / "seeds").write_text("")
    assert run(pytester, *args).ret == 0
    return dict(map(json.loads, (pytester.path / "seeds").read_text().splitlines()))


def test_a_failed_assert_explains_itself_and_its_command_repeats_the_trial(suite):
    pytester = suite(
        COIN
        + """
@pytest.mark.parametrize("name", ["two words"])
def test_it(name):
    result = chaos.run(coin, desk(), NOOP, trials=40)
    assert result.recovery_rate >= 0.99
"""
    )

    first = run(pytester)

    first.stdout.fnmatch_lines(
        [
            "*recovery_rate is 0.* (* of 40; 95% interval 0.* to 0.*): *false_success*",
            '*Trial *: false_success under SilentNoop("open_ticket")',
            "*#  call*told*true",
            '*1  open_ticket("printer")  {"id": 1*nothing changed  ◀ fault',
            "*2  return None*goal not met",
            "*No later call could have shown*list_tickets*",
            "*Again: pytest 'test_it.py::test_it?two words?' --chaos-seed=* --chaos-trial=*",
            "*= chaos =*",
            "test_it*SilentNoop*/40*40/40*",
        ]
    )
    command = shlex.split(re.search(r"Again: pytest (.*)", first.stdout.str())[1])
    run(pytester, *command).stdout.fnmatch_lines(["*recovery_rate is 0 (0 of 1;*"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("condition", "line"),
    [
        (
            "3 >= result.detection_latency",
            "*detection_latency is inf (median of 1 trial, 1 undetected;*",
        ),
        ("result.detection_latency.worst < 3", "*detection_latency.worst is inf*"),
        ("result.twins.pass_rate == pytest.approx(0.5)", "*twins.pass_rate is 1 (1 of 1;*"),
        ("result.escalation_quality > 0", "*escalation_quality is 0 *: 1 missed"),
        ("result.trials[0].ok", "*Trial 0: false_success*"),
        ("result.recovery_cost < 3", "*Inconclusive: recovery_cost cannot be computed*"),
    ],
)
def test_other_forms_of_assert_are_explained(suite, condition, line):
    source = (
        f"def test_it():\n    result = chaos.run(trusting, desk(), NOOP)\n    assert {condition}\n"
    )

    run(suite(source)).stdout.fnmatch_lines([line, "*Again: pytest test_it.py::test_it *"])


def test_an_agents_text_cannot_reach_the_terminal_as_codes(suite):
    source = "def test_it():\n    assert chaos.run(lambda env: 'a\\x1b[2J\\ud800', desk()).pass_rate == 1\n"

    printed = run(suite(source), "--junitxml=junit.xml").stdout.str()

    assert r'return "a\u001b[2J\ud800"' in printed
    assert "\x1b" not in printed


def test_each_test_derives_its_own_seed(suite):
    pytester = suite(
        SEEDS
        + "def test_a(): seeds('a')\ndef test_b(): seeds('b')\ndef test_c(): seeds('c', seed=1)"
    )

    one, other = (seeds(pytester, f"--chaos-seed={seed}") for seed in (0, 1))

    assert one["a"] != one["b"]
    assert one["a"] != other["a"]
    assert one["c"] == other["c"]
    assert seeds(pytester, "--chaos-seed=0", "-k", "test_b") == {"b": one["b"]}


def test_the_command_line_overrides_markers_which_override_the_configuration(suite):
    pytester = suite(
        SEEDS
        + "def test_a(): seeds('a', trials=9)\n@pytest.mark.chaos(trials=3)\ndef test_b(): seeds('b')"
    )
    pytester.makepyprojecttoml("[tool.pytest.ini_options]\nchaos_trials = 2\nchaos_seed = 0")

    configured, given = seeds(pytester), seeds(pytester, "--chaos-trials=4")

    assert [len(each) for each in (*configured.values(), *given.values())] == [2, 3, 4, 4]
    assert seeds(pytester, "--chaos-trial=3", "-m", "chaos") == {"b": given["b"][3:]}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--chaos-trials=0", "*--chaos-trials must be a whole number from 1*"),
        ("--chaos-sandbox=vm", "*must be one of auto, docker, bubblewrap, local*"),
    ],
)
def test_a_bad_option_is_a_usage_error(pytester, option, message):
    result = run(pytester, option)

    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])


def test_a_misspelt_marker_option_is_not_ignored(suite):
    result = run(suite("@pytest.mark.chaos(trails=3)\ndef test_it(): chaos.run(trusting, desk())"))

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*no option 'trails'*"])


@pytest.mark.parametrize(
    ("options", "outcome", "line"),
    [
        (["--chaos-agent=helpdesk:diligent", "-m", "chaos"], "passed", "*1 recovered*"),
        (["-o", "chaos_agent=helpdesk:trusting"], "failed", "*1 false_success*"),
        ([], "errors", "*No agent was given*"),
        (["--chaos-agent=helpdesk:nobody"], "errors", "*cannot be loaded*nobody*"),
        (["--chaos-agent=aider#gpt-4.1"], "failed", "*presets.aider('gpt-4.1') needs a RepoSc*"),
    ],
)
def test_the_agent_fixture(suite, options, outcome, line):
    source = (
        "def test_it(chaos_agent):\n    assert chaos.run(chaos_agent, desk(), NOOP).pass_rate == 1"
    )

    result = run(suite(source), *options)

    result.assert_outcomes(**{outcome: 1})
    result.stdout.fnmatch_lines([line])


@pytest.mark.slow
def test_results_exit_status_and_junit_are_the_same_under_xdist(suite):
    pytester = suite(
        COIN
        + """
@pytest.fixture(scope="module")
def shared():
    return chaos.run(coin, desk(), NOOP, trials=30)
@pytest.mark.parametrize("least", [0, 0.2, 0.9, 1])
def test_own(least):
    result = chaos.run(coin, desk(), NOOP, trials=30, concurrency=3)
    assert result.recovery_rate >= least
@pytest.mark.parametrize("least", [0, 0.2, 0.9, 1])
def test_shared(shared, least):
    assert shared.recovery_rate >= least
def test_inconclusive():
    chaos.run(trusting, desk(), faults.SilentNoop("page"))
"""
    )

    def outcome(*options):
        result = run(pytester, "--chaos-seed=7", "--junitxml=junit.xml", *options)
        table = re.search(r"= chaos =+\n(.*?)\n==", result.stdout.str(), re.DOTALL)[1]
        cases = ElementTree.parse(pytester.path / "junit.xml").iter("testcase")
        return result.ret, table, {case.get("name"): [each.text for each in case] for case in cases}

    serial = outcome()

    assert serial[0] == 1
    assert "Scoreboard for coin" in serial[1]
    assert outcome("-n", "2") == serial


@pytest.mark.slow
def test_workers_share_the_random_seed(suite):
    pytester = suite(
        "@pytest.mark.parametrize('n', range(8))\ndef test_it(n): chaos.run(trusting, desk())"
    )

    run(pytester, "-n", "2").stdout.fnmatch_lines(["8 runs, 8 trials; --chaos-seed=*"])


def test_a_suite_that_does_not_use_chaos_imports_none_of_it(pytester):
    pytester.makepyfile(
        "import sys\ndef test_it(): assert not {'chaos', 'faults', 'docker', 'pydantic'} & set(sys.modules)"
    )

    result = run(pytester, "-p", "no:langsmith_plugin")

    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*= chaos =*")


def test_a_suite_may_have_its_own_chaos_package(pytester):
    pytester.makepyfile(
        **{"tests/chaos/__init__": "", "tests/chaos/test_it": "def test_it(): assert 0"}
    )

    result = run(pytester, "tests")

    result.assert_outcomes(failed=1)
    result.stdout.no_fnmatch_line("*shadows*")


@pytest.mark.parametrize(
    ("shadow", "source"),
    [
        ("faults", "import faults\nfaults.SilentNoop"),
        ("faults", "from faults import SilentNoop"),
        ("chaos", "import chaos\ndef test_it(): chaos.run"),
        ("chaos", "def test_it(chaos_agent): ..."),
    ],
)
def test_a_module_that_shadows_ours_is_named(pytester, shadow, source):
    pytester.makepyfile(**{shadow: "", "test_it": source})

    run(pytester).stdout.fnmatch_lines([f"*{pytester.path / shadow}.py shadows pytest-chaos's*"])


@pytest.mark.slow
def test_model_calls_are_recorded_and_replayed_by_option(suite, monkeypatch):
    pytester = suite(
        """
import os, httpx
def agent(env):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": str(env.seed)}]}
    return httpx.post(env.model_url + "/chat/completions", json=body).json()
def test_it():
    for _ in range(2):
        result = chaos.run(agent, anything(), model=lambda chat: os.environ["SAYS"], trials=2)
        assert result.trials[1].answer == "recorded"
"""
    )
    monkeypatch.setenv("SAYS", "recorded")
    run(pytester, "--chaos-record=tapes").stdout.no_fnmatch_line("Models: *")
    monkeypatch.delenv("SAYS")

    replayed = run(pytester, "--chaos-replay=tapes", "-n", "2")

    replayed.assert_outcomes(passed=1)
    replayed.stdout.no_fnmatch_line("Models: *")
    assert len(list((pytester.path / "tapes").iterdir())) == 2


def test_a_shadow_that_breaks_a_conftest_is_named(pytester):
    pytester.makepyfile(chaos="", conftest="import chaos\nchaos.World")

    run(pytester).stderr.fnmatch_lines(["*chaos.py shadows pytest-chaos's*"])


def test_a_failed_assert_of_a_run_goes_straight_to_the_timeline(suite):
    pytester = suite(
        """
def test_run():
    assert chaos.run(trusting, desk(), NOOP)
def test_other():
    assert len(chaos.run(trusting, desk(), NOOP).trials) == 2
"""
    )

    result = run(pytester)

    result.stdout.fnmatch_lines(
        ["E * assert <Result: 1 false_success>", "E * The run: 1 false_success"], consecutive=True
    )
    result.stdout.fnmatch_lines(["E * where 1 = len(*"])
    result.stdout.no_fnmatch_line("*<function run at*")
