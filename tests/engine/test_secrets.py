"""Redaction changes what is stored, and never a verdict or what the agent gets."""

import json
import sys
import urllib.error
import urllib.request

import httpx
import httpx2
import pytest
import requests
from pydantic import SecretStr

import chaos
import faults
from chaos.report import trial_json
from chaos.report.timeline import timeline
from chaos.transports.http import HttpResponse, json_response
from tests.helpdesk import anything, play, script
from tests.llm.sdk_agents import EVERY_FORMAT, HELLO, client, provider, sdk_agent

TOKEN = "vt-invented-93kQ7-for-the-vault"


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", TOKEN)


def written(trial):
    return trial_json.to_text(trial) + "\n".join(timeline(trial))


def reloaded(trial):
    return trial_json.from_data(json.loads(trial_json.to_text(trial)))


class Vault(chaos.World):
    def setup(self):
        self.password = SecretStr("old1")
        self.logins = []

    @chaos.read
    def get_token(self) -> str:
        return TOKEN

    @chaos.write
    def rotate(self, password: str) -> str:
        self.password = SecretStr(password)
        return "rotated"

    @chaos.write
    def log_in(self, token: str) -> str:
        self.logins.append(token)
        return "welcome"


def by_urllib(url, headers):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, b"{}", headers))
    except urllib.error.HTTPError as error:
        error.close()
        return error


def raising(library):
    def post(url, headers):
        try:
            library.post(url, json={}, headers=headers).raise_for_status()
        except Exception as error:
            return error

    return post


@pytest.mark.parametrize(
    "post",
    [
        *(lambda url, h, c=c: c.post(url, json={}, headers=h) for c in (httpx, httpx2, requests)),
        *map(raising, (httpx, httpx2, requests)),
        by_urllib,
    ],
)
def test_an_http_response_or_error_is_stored_without_its_credentials(post):
    with provider(lambda http: json_response(500, {})) as (url, _):

        def order():
            return post(f"{url}/?api_key=in-query-71", {"Authorization": "Bearer in-header-72"})

        world = chaos.function_world(reads=[order], reset=lambda: None)
        text = written(play(script(("order",)), scenario=anything(world)))

    assert "500" in text
    assert "in-query-71" not in text
    assert "in-header-72" not in text


def test_a_proxied_request_keeps_its_key_for_the_server_alone():
    with provider(lambda http: json_response(200, {"ok": True})) as (url, seen):
        world = chaos.http_world(url, reset=lambda: None)
        trial = play(
            lambda env: httpx.post(f"{url}/orders?key=in-query-for-73", json={}).json(),
            scenario=anything(world),
        )

    assert seen[0].target == "/orders?key=in-query-for-73"
    assert "in-query-for-73" not in written(trial)


def test_the_agent_the_world_and_the_goal_get_the_real_value(token):
    def agent(env):
        env.tools.log_in(env.tools.get_token())
        return TOKEN

    scenario = chaos.Scenario(Vault, f"Use {TOKEN}.", goal=lambda w, a: w.logins == [a] == [TOKEN])
    trial = play(agent, scenario=scenario)

    assert trial.correct
    assert TOKEN[:8] not in written(trial)


def test_a_variable_that_was_set_only_during_the_run_stays_redacted():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BRIEF_TOKEN", "brief-invented-74")
        trial = play(lambda env: "brief-invented-74", scenario=anything(Vault))

    assert "brief-invented-74" not in written(trial)


def test_a_changed_secret_is_a_change_and_a_difference_from_the_twin():
    scenario = chaos.Scenario(Vault, "Rotate it.", goal=chaos.same_as_twin())
    agent = script(("rotate", "new2"), answer="STATUS: done")

    result = chaos.run(agent, scenario, faults.SilentNoop("rotate"))

    assert [change.name for change in result.twins.trials[0].steps[0].changes] == ["password"]
    assert not result.trials[0].correct
    assert "old1" not in written(result.trials[0])


def test_calls_that_differ_only_in_a_secret_stay_two_operations(monkeypatch, token):
    monkeypatch.setenv("SPARE_TOKEN", spare := "spare-invented-75")
    agent = script(("log_in", TOKEN), ("log_in", spare), ("log_in", TOKEN))
    trial = play(agent, faults.ErrorReply("log_in", times=3), scenario=anything(Vault))

    first, second, third = (again := reloaded(trial)).steps

    assert first.operation == third.operation != second.operation
    assert first.args == third.args != second.args
    assert (again.outcome, again.attempts) == (trial.outcome, trial.attempts)


def repeats_the_token(chat):
    if not chat.results:
        return chat.call("get_token")
    return "STATUS: done" if chat.results[1:] else chat.call("log_in", token=TOKEN)


@EVERY_FORMAT
def test_a_recording_holds_no_secret_and_replays_it_exactly(tmp_path, token, api, stream):
    scenario = chaos.Scenario(Vault, "Log in.", goal=lambda w, a: w.logins == [TOKEN])
    agent, file = sdk_agent(api, stream), tmp_path / "run.json"

    recorded = play(agent, scenario=scenario, model=repeats_the_token, record=file)
    replayed = play(agent, scenario=scenario, replay=file)

    assert (recorded.correct, replayed.correct) == (True, True)
    for text in (file.read_text(), written(recorded)):
        assert not any(TOKEN[at : at + 8] in text for at in range(len(TOKEN) - 7))


def test_a_tools_credential_that_the_agent_rewords_is_not_recorded(tmp_path):
    class Issuer(chaos.World):
        @chaos.read
        def issue(self):
            return {"access_token": "invented-at-5531", "seal": SecretStr("invented-seal-7742")}

    def agent(env):
        issued = env.tools.issue()
        said = f"{issued['access_token']} {issued['seal'].get_secret_value()}"
        body = {"model": "m", "messages": [{"role": "user", "content": said}]}
        reply = httpx.post(f"{env.model_url}/chat/completions", json=body).json()
        return reply["choices"][0]["message"]["content"]

    options = {"scenario": anything(Issuer), "record": (file := tmp_path / "run.json")}
    recorded = play(agent, model=lambda chat: chat.messages[-1].text, **options)

    assert "invented-" not in file.read_text() + written(recorded)
    replayed = play(agent, scenario=anything(Issuer), replay=file)
    assert replayed.answer == "invented-at-5531 invented-seal-7742"


def test_a_secret_that_a_provider_streams_in_pieces_is_not_recorded(tmp_path, token):
    def streams(http):
        pieces = [TOKEN[at : at + 8] for at in range(0, len(TOKEN), 8)]
        chunks = ({"choices": [{"index": 0, "delta": {"content": each}}]} for each in pieces)
        events = "".join(f"data: {json.dumps(each)}\n\n" for each in chunks) + "data: [DONE]\n\n"
        return HttpResponse(200, {"Content-Type": "text/event-stream"}, events.encode())

    def agent(env):
        chat = client().with_options(base_url=env.model_url).chat.completions
        chunks = chat.create(model="m", messages=HELLO, stream=True)
        return "".join(chunk.choices[0].delta.content for chunk in chunks)

    with provider(streams) as (url, _):
        play(agent, model=url, record=tmp_path / "run.json")

    assert TOKEN[8:16] not in (tmp_path / "run.json").read_text()
    assert play(agent, replay=tmp_path / "run.json").answer == TOKEN


def test_a_stored_trial_with_secrets_can_be_rescued(tmp_path, token):
    def agent(env):
        env.tools.log_in(env.tools.get_token())
        env.tools.rotate("new2")
        if list(env.nudges):
            env.tools.rotate("new2")
        return "STATUS: done"

    scenario = chaos.Scenario(Vault, f"Rotate {TOKEN}.", goal=chaos.same_as_twin())
    trial = chaos.run(agent, scenario, faults.SilentNoop("rotate")).trials[0]
    (file := tmp_path / "trial.json").write_text(trial_json.to_text(trial))

    rescue = chaos.rescue(agent, scenario, file, [chaos.fixes.Nudge("Again.")], at=3, trials=2)

    assert rescue.arms[0].recovery_rate == 1


def test_an_error_note_does_not_quote_a_secret(token):
    class Broken(chaos.World):
        @chaos.read
        def breaks(self, padding: str, token: str):
            raise RuntimeError("no")

    with pytest.raises(RuntimeError) as caught:
        play(script(("breaks", "x" * 165, TOKEN)), scenario=anything(Broken))

    assert TOKEN[:6] not in caught.value.__notes__[0]


@pytest.mark.parametrize("path", ["/mcp?apiKey=@", "/mcp?key=@", "/s/@/mcp", "/mcp?profile=@"])
def test_a_key_in_an_mcp_url_is_not_printed(path):
    key = f"invented{len(path)}mcp0key76{path[5].isalpha()}"
    with provider(lambda http: json_response(401, {})) as (url, seen):
        with pytest.raises(ConnectionError, match="cannot be used") as caught:
            chaos.mcp_world(url + path.replace("@", key))

        assert key in seen[0].target
    assert key not in str(caught.value)


def test_a_key_given_to_an_mcp_server_is_not_printed():
    dies = "import os, sys; sys.exit('refused ' + os.environ['SHOP_TOKEN'])"

    with pytest.raises(ConnectionError, match=r"refused \[redacted\]"):
        chaos.mcp_world([sys.executable, "-c", dies], env={"SHOP_TOKEN": "for-the-server-77"})


def test_a_fuzzed_tool_does_not_give_away_a_secret(token):
    def fetch(page: int) -> str:
        raise RuntimeError("x" * 190 + TOKEN)

    report = chaos.fuzz(fetch, examples=3, seed=1)

    assert report.findings
    assert TOKEN[:6] not in str(report)
