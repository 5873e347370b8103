"""Failed and killed runs that record. The provider is a scripted server on loopback."""

import itertools
import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

import chaos
from chaos.engine.run_hooks import RunHooks, using_hooks
from chaos.llm import cassette
from chaos.transports.http import HttpResponse, json_response
from tests.helpdesk import anything
from tests.llm.sdk_agents import provider


def reply(text):
    message = {"role": "assistant", "content": text}
    return json_response(200, {"choices": [{"message": message, "finish_reason": "stop"}]})


def numbered(word, failure=None, after=0):
    """A provider whose replies all differ, and which fails after some of them."""
    numbers = itertools.count()
    if failure:
        failure.headers["Retry-After"] = "0"
    return provider(
        lambda http: failure if (n := next(numbers)) >= after and failure else reply(f"{word}{n}")
    )


def asking(prompt="Hi", between=lambda: None):
    """An agent of two calls. The second quotes the first reply, and both hold the seed."""

    def agent(env):
        said = prompt
        for _ in range(2):
            body = {"model": "m", "messages": [{"role": "user", "content": f"{env.seed} {said}"}]}
            response = httpx.post(f"{env.model_url}/chat/completions", json=body)
            if not response.is_success or not response.text.startswith("{"):
                return "STATUS: failed"
            said = response.json()["choices"][0]["message"]["content"]
            between()
        return said

    return agent


def answers(agent=None, trials=2, **options):
    result = chaos.run(agent or asking(), anything(), trials=trials, **options)
    return [trial.answer for trial in result.trials]


def after_replies(count, act):
    replies = itertools.count(1)
    return lambda: next(replies) == count and act()


def interrupt():
    raise KeyboardInterrupt


def cut(file, word, replies, seed, prompt="Hi"):
    agent = asking(prompt, after_replies(replies, interrupt))
    with numbered(word) as (url, _), pytest.raises(KeyboardInterrupt):
        answers(agent, trials=9, model=url, record=file, seed=seed)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run.json"


@pytest.fixture
def good(file):
    with numbered("good") as (url, _):
        answers(model=url, record=file, seed=1)
    return file.read_bytes()


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    ("failure", "after"),
    [
        (json_response(401, {}), 0),
        (json_response(400, {}), 0),
        (json_response(400, {}), 2),
        (json_response(429, {}), 1),
        (json_response(503, {}), 3),
        pytest.param(
            HttpResponse(200, {"Content-Type": "text/html"}, b"<h1>Down</h1>"),
            3,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_failing_provider_does_not_replace_a_recording(file, good, failure, after, seed, capfd):
    with (
        numbered("new", failure, after) as (url, _),
        using_hooks(RunHooks()),
        suppress(chaos.Inconclusive),
    ):
        answers(model=url, record=file, seed=seed)

    assert file.read_bytes() == good
    assert answers(replay=file) == ["good1", "good3"]
    assert "run.json was not replaced" in capfd.readouterr().err
    assert len(list(file.parent.iterdir())) == 1 + bool(after)


@pytest.mark.parametrize("agent", [lambda env: "No key", asking(between=lambda: 1 / 0)])
def test_an_agent_that_fails_early_does_not_replace_a_recording(file, good, agent):
    with numbered("new") as (url, _):
        answers(agent, model=url, record=file, seed=1)

    assert file.read_bytes() == good


def test_a_cut_runs_replies_outlast_a_dead_key_and_replay_beside_the_recording(file, good):
    cut(file, "reseeded", replies=3, seed=2)
    cut(file, "reworded", replies=3, seed=1, prompt="Hello")
    with numbered("", json_response(401, {})) as (url, _), pytest.raises(chaos.Inconclusive):
        answers(model=url, record=file, seed=2)

    assert file.read_bytes() == good
    assert answers(replay=file) == ["good1", "good3"]
    assert answers(trials=1, replay=file, seed=2) == ["reseeded1"]
    assert answers(asking("Hello"), trials=1, replay=file) == ["reworded1"]


def test_a_recording_stays_when_cut_runs_get_the_very_same_replies(file):
    def same(env):
        return httpx.post(f"{env.model_url}/chat/completions", json={"model": "m", "messages": []})

    with provider(lambda http: reply("same")) as (url, _):
        answers(same, trials=3, model=url, record=file, seed=1)
        for _ in range(2):
            with suppress(KeyboardInterrupt):
                answers(lambda env: (same(env), interrupt()), model=url, record=file, seed=1)

    assert len(cassette.load(file).trials) == len(answers(same, trials=3, replay=file)) == 3


def test_a_second_cut_run_completes_the_trial_that_the_first_left_unfinished(file):
    cut(file, "first", replies=3, seed=1)
    cut(file, "second", replies=7, seed=1)

    assert answers(trials=3, replay=file) == ["second1", "second3", "second5"]


def test_a_run_that_ends_well_replaces_the_recording_and_leaves_no_other_file(file, good):
    cut(file, "cut", replies=3, seed=2)
    with numbered("new") as (url, _):
        answers(trials=1, model=url, record=file, seed=3)

    assert (answers(trials=1, replay=file), list(file.parent.iterdir())) == (["new1"], [file])


def killed_after(replies, url, file):
    agent = asking(between=after_replies(replies, lambda: signal.raise_signal(signal.SIGKILL)))
    answers(agent, trials=100, model=url, record=file)


@pytest.mark.slow
@pytest.mark.parametrize("replies", [5, 121])
def test_kill_9_loses_no_reply(file, replies):
    with numbered("paid") as (url, _):
        script = f"from {__name__} import *; killed_after({replies}, {url!r}, {str(file)!r})"
        done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2])
    with open(f"{file}.journal", "ab") as journal:
        journal.write(b'\n{"take": "cut off in the middle of \xc3')

    assert done.returncode == -signal.SIGKILL
    assert sum(map(len, json.loads(file.read_text())["trials"].values())) >= min(replies, 100)
    assert answers(trials=replies // 2, replay=file) == [f"paid{n}" for n in range(1, replies, 2)]
    with pytest.raises(LookupError, match=f"Model call 2 of trial {replies // 2} is not in"):
        answers(trials=100, replay=file)
    with numbered("new") as (url, _):  # The dead run's lock does not block.
        assert answers(model=url, record=file) == ["new1", "new3"]


def test_a_file_that_another_run_is_recording_to_is_refused(file):
    def agent(env):
        # An xdist worker would wait for its turn, so this run is given a plain host.
        with using_hooks(RunHooks()), pytest.raises(ValueError, match="Another run is recording"):
            answers(model=lambda chat: "Second", record=file)
        return asking()(env)

    answers(agent, model=lambda chat: "First", record=file)

    assert answers(replay=file) == ["First", "First"]


@pytest.mark.slow
def test_workers_that_each_set_up_a_shared_fixture_take_turns_to_record(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    pytester.makepyfile(f"""
        import glob, os, time, pytest
        from {__name__} import answers

        @pytest.fixture(scope="session")
        def shared():
            open(f"{{os.getpid()}}.up", "w").close()
            while len(glob.glob("*.up")) < 2:
                time.sleep(0.01)
            return answers(trials=20, model=lambda chat: "Hi")

        def test_it(shared): ...
    """)

    options = ["-pxdist.plugin", "-n2", "--dist=each", "--chaos-record=rec"]
    pytester.runpytest_subprocess("-ppytest_chaos", *options).assert_outcomes(passed=2)

    (file,) = pytester.path.glob("rec/*")
    assert len(cassette.load(file).trials) == 20
