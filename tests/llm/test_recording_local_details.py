"""What is particular to one machine or account stays out of a recording. Models are scripted."""

import tempfile

import httpx
import pytest

from tests.llm.metered_provider import CHAT, play


def working_in(folder):
    def agent(env):
        asked = {**CHAT, "messages": [{"role": "user", "content": f"Work in {folder}/src"}]}
        reply = httpx.post(f"{env.model_url}/chat/completions", json=asked).json()
        return reply["choices"][0]["message"]["content"]

    return agent


def echo(chat):
    return chat.messages[-1].text


@pytest.fixture
def temp(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("kind", ["plain", "prefixed", "pytest"])
def test_a_temporary_folder_in_a_prompt_replays_as_the_new_one(temp, kind):
    first, second = (
        temp / f"pytest-of-me/pytest-{number}"
        if kind == "pytest"
        else tempfile.mkdtemp(prefix="job-" if kind == "prefixed" else None)
        for number in (1, "12/popen-gw3")
    )
    play(working_in(first), model=echo, record=temp / "r.json")

    assert play(working_in(second), replay=temp / "r.json").answer == f"Work in {second}/src"
    assert str(first) not in (temp / "r.json").read_text()


def test_a_folder_with_a_chosen_name_still_makes_a_request_differ(temp):
    first, second = temp / "invoices", temp / "receipts"
    for folder in (first, second):
        folder.mkdir(0o755)
    play(working_in(first), model=echo, record=temp / "r.json")

    with pytest.raises(LookupError, match="receipts"):
        play(working_in(second), replay=temp / "r.json")


@pytest.mark.parametrize(
    "setting",
    [
        {"tools": [{"type": "mcp", "headers": {"X-Tenant": "made-up-key-77"}}]},
        {"tools": [{"type": "mcp", "server_url": "https://mcp.test/s/made-up-key-77/mcp"}]},
        {"mcp_servers": [{"url": "https://mcp.test/made-up-key-77"}]},
        {"data_sources": [{"parameters": {"authentication": {"key": "made-up-key-77"}}}]},
        {"extra_headers": {"X-Tenant": "made-up-key-77"}},
    ],
)
def test_how_the_provider_signs_in_to_another_server_is_not_recorded(tmp_path, setting):
    def agent(env):
        httpx.post(f"{env.model_url}/responses", json={"model": "m", "input": "Pens?", **setting})

    play(agent, model=echo, record=tmp_path / "r.json")

    recorded = (tmp_path / "r.json").read_text()
    assert ("Pens?" in recorded, "made-up-key" in recorded) == (True, False)
