"""`record=` and `replay=` at one path. The provider is a scripted server on loopback."""

import json
import shutil
from pathlib import Path

import httpx
import pytest

import chaos
import faults
from chaos.cli.main import main
from chaos.engine.run_hooks import RunHooks, using_hooks
from chaos.llm import cassette
from chaos.transports.http import HttpResponse, json_response
from tests.helpdesk import anything, desk, play
from tests.llm.sdk_agents import by_url, provider, sdk_agent
from tests.llm.test_rerecording import after_replies, answers, asking, interrupt, numbered, reply

NOOP = faults.SilentNoop("open_ticket")
AGENT, DESK = sdk_agent(url=by_url), desk()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run.json"


@pytest.fixture
def both(file):
    return {"record": file, "replay": file}


def saying(*texts, model="m"):
    def agent(env):
        def ask(text):
            body = {"model": model, "messages": [{"role": "user", "content": text}]}
            return httpx.post(f"{env.model_url}/chat/completions", json=body).json()

        return [ask(text)["choices"][0]["message"]["content"] for text in texts]

    return agent


def test_a_change_pays_for_what_is_new_and_drops_what_is_no_longer_asked(file, both, capfd):
    with numbered("r") as (url, seen), using_hooks(RunHooks()):
        first = answers(saying("a", "b"), 1, model=url, **both)
        saved = file.read_bytes()
        assert (answers(saying("a", "b"), 1, model=url, **both), file.read_bytes()) == (
            first,
            saved,
        )
        assert answers(saying("a", "c"), 1, model=url, **both) == [["r0", "r2"]]

    assert len(seen) == 3
    assert [line.partition("json: ")[2] for line in capfd.readouterr().err.splitlines()] == [
        "replayed 0 model calls, and paid for 2.",
        "replayed 2 model calls, and paid for 0.",
        "replayed 1 model call, and paid for 1. Dropped 1 that the run no longer makes.",
    ]
    assert answers(saying("a", "c"), 1, replay=file) == [["r0", "r2"]]
    assert [*file.parent.iterdir()] == [file]


def test_cut_runs_resume_and_pay_for_no_reply_twice(file, both):
    with numbered("r") as (url, seen):
        for replies in (3, 5):
            with pytest.raises(KeyboardInterrupt):
                answers(asking(between=after_replies(replies, interrupt)), 4, model=url, **both)
        assert answers(trials=4, model=url, **both) == ["r1", "r3", "r5", "r7"]

    assert (len(seen), [*file.parent.iterdir()]) == (8, [file])


def test_a_request_that_is_repeated_does_not_get_a_copy_from_the_journal(both):
    def cut_after(count):
        return lambda env: (saying(*"a" * count)(env), interrupt())

    with numbered("r") as (url, _):
        for count in (1, 2):
            with pytest.raises(KeyboardInterrupt):
                answers(cut_after(count), 1, model=url, **both)

        assert answers(saying(*"aaa"), 1, model=url, **both) == [["r0", "r1", "r2"]]


def test_a_cut_run_leaves_the_recording_and_its_new_replies_are_not_lost(file, both):
    with numbered("r") as (url, seen):
        answers(saying("a", "b"), model=url, **both)
        saved = file.read_bytes()
        with pytest.raises(KeyboardInterrupt):
            answers(lambda env: (saying("a", "c")(env), interrupt()), model=url, **both)
        assert file.read_bytes() == saved
        assert answers(saying("a", "c"), model=url, **both) == [["r0", "r4"], ["r2", "r5"]]

    assert len(seen) == 6


def test_trials_that_a_run_does_not_make_are_kept(both):
    with numbered("r") as (url, seen):
        for trials in (3, 1, 4):
            answers(trials=trials, model=url, **both)

    assert len(seen) == 8


def test_a_scripts_replies_do_not_pass_for_a_providers(both):
    answers(model=lambda chat: "scripted", **both)

    with numbered("real") as (url, _):
        assert answers(model=url, **both) == ["real1", "real3"]


def test_a_recording_in_format_1_is_carried_over_unpaid(file, both):
    shutil.copy(Path(__file__).parents[1] / "samples" / "recording-1.json", file)

    with numbered("r") as (url, _):
        said = answers(saying("Hello", "Bye", model="gpt-4o"), 1, model=url, **both)

    assert said == [["Hi from format 1", "r0"]]
    assert not any(each.is_format_1 for each in cassette.load(file).trials["trial 0"])


IN_STREAM = (
    b'data: {"error": {"message": "Too long", "type": "invalid_request_error", "code": 400}}\n\n'
)


@pytest.mark.parametrize(
    "error",
    [json_response(400, {}), HttpResponse(200, {"Content-Type": "text/event-stream"}, IN_STREAM)],
)
def test_an_error_is_asked_again_and_never_handed_from_a_twin_to_its_trial(both, error):
    def agent(env):
        body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
        while "Hello" not in httpx.post(f"{env.model_url}/chat/completions", json=body).text:
            env.tools.hours()
        return env.tools.open_ticket(title="printer")

    script = iter([error])
    with provider(lambda http: next(script, reply("Hello"))) as (url, _):
        first, again = (chaos.run(agent, DESK, NOOP, model=url, **both) for _ in range(2))

    for trial in (first.trials[0], again.trials[0], again.twins.trials[0]):
        assert [turn.error for turn in trial.turns] == [None]


@pytest.mark.parametrize(("models", "statuses"), [("aa", [200]), ("ab", [503, 200])])
def test_a_providers_trouble_is_replayed_only_if_the_agent_went_round_it(file, models, statuses):
    def agent(env):
        met = []
        for model in models:
            body = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
            met.append(httpx.post(f"{env.model_url}/chat/completions", json=body).status_code)
            if met[-1] == 200:
                break
        return met

    script = iter([json_response(503, {})])
    with provider(lambda http: next(script, reply("Hello"))) as (url, _):
        assert play(agent, model=url, record=file).answer == [503, 200]

    assert play(agent, replay=file).answer == statuses


def test_calls_that_are_no_turn_are_replayed_unless_they_make_something(file, both):
    paths = ["/embeddings", "/responses/input_tokens", "/responses/compact", "/conversations"]

    def agent(env):
        body = {"model": "gpt-4o", "input": "Hi"}
        return [
            *(httpx.post(env.model_url + path, json=body).text for path in paths),
            *saying("a")(env),
        ]

    with numbered("r") as (url, seen):
        first = answers(agent, 1, model=url, **both)
        assert answers(agent, 1, model=url, replay=file) == first
        answers(agent, 1, model=url, **both)

    assert [each.target for each in seen[5:]] == ["/v1/conversations"]


def gates(**options):
    return chaos.gate(AGENT, DESK, NOOP, good=0.9, bad=0.1, **options)


def explores(**options):
    return chaos.explore(AGENT, DESK, faults=[faults.SilentNoop], **options)


def rescues(**options):
    def model(chat):
        return "STATUS: done" if chat.results else chat.call("open_ticket", title="printer")

    failed = chaos.run(AGENT, DESK, NOOP, model=model, seed=1).trials[0]
    return chaos.rescue(AGENT, DESK, failed, [chaos.fixes.Nudge("Check.")], trials=2, **options)


@pytest.mark.parametrize("study", [gates, explores, rescues])
def test_a_study_that_is_run_again_pays_nothing(both, study):
    with provider() as (url, seen):
        study(model=url, **both)
        paid = len(seen)
        study(model=url, **both)

    assert len(seen) == paid > 0


@pytest.mark.parametrize(
    "command",
    [
        ["explore", f"{__name__}:AGENT", f"{__name__}:DESK", "--fault=SilentNoop"],
        ["run", f"{__name__}:AGENT", "--only=basics", "--trials=1"],
    ],
)
def test_the_command_line_records_and_replays(tmp_path, command):
    record, replay = (f"--{option}={tmp_path / 'kept'}" for option in ("record", "replay"))

    with (
        provider(lambda http: reply("STATUS: done")) if command[0] == "run" else provider() as (
            url,
            seen,
        )
    ):
        code = main([*command, f"--model={url}", record, replay])
        paid = len(seen)
        assert main([*command, f"--model={url}", record, replay]) == code != 2
        assert main([*command, f"--model={url}", replay]) == code

    assert len(seen) == paid > 0


def test_pytest_records_what_is_missing_only_if_both_options_say_so(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeini("[pytest]\nchaos_record = kept\nchaos_replay = kept")

    def run(texts, *options):
        pytester.makepyfile(f"""
            from {__name__} import answers, saying
            def test_it():
                answers(saying(*{texts!r}), 1, model={url!r})
        """)
        return pytester.runpytest("-ppytest_chaos", *options).ret, len(seen)

    with numbered("r") as (url, seen):
        assert run("a") == (0, 1)
        assert run("ab", "--chaos-replay=kept") == (1, 1)
        assert run("abc", "--chaos-replay=kept", "--chaos-record=kept") == (0, 3)
        assert run("abcd", "--chaos-record=kept") == (0, 7)


def test_two_paths_are_refused_and_a_damaged_file_is_not_overwritten(file, both):
    with pytest.raises(ValueError, match="Give both the same path"):
        answers(model=str, record=file, replay=file.with_name("other"))
    file.write_text(json.dumps({"notes": "mine"}))
    with pytest.raises(ValueError, match="This is no recording"):
        chaos.run(asking(), anything(), model=str, **both)
