import json
import sys
from contextlib import suppress

import pytest

import chaos
from chaos.core import input_limits
from tests.adapters import unruly
from tests.helpdesk import anything, play
from tests.transports.test_bodies import BOMB, MIB, PACKED, server

JSON = {"Content-Type": "application/json"}
COMMAND = [sys.executable, unruly.__file__]


@pytest.fixture(params=["stdio", "http"])
def world(request, monkeypatch):
    monkeypatch.setattr(input_limits, "REPLY_BYTES", MIB)
    with server(lambda body: (JSON, unruly.reply(json.loads(body)))) as url:
        yield chaos.mcp_world(COMMAND if request.param == "stdio" else url)


def get(world, depth):
    def agent(env):
        with suppress(Exception):
            return env.tools.get(depth)

    return play(agent, scenario=anything(world)).answer


@pytest.mark.parametrize(
    ("depth", "words"),
    [(0, "larger than 1 MiB"), (100, "more than 100 deep"), (100_000, "more than 100 deep")],
)
def test_a_reply_past_a_limit_is_the_tests_error(world, depth, words):
    assert get(world, 2) == {"a": [[]]}
    for _ in range(2):
        with pytest.raises(ConnectionError, match=words):
            get(world, depth)


def test_a_reply_that_swells_is_refused(monkeypatch):
    monkeypatch.setattr(input_limits, "REPLY_BYTES", MIB)

    with (
        server(lambda body: (JSON | PACKED, [BOMB])) as url,
        pytest.raises(ConnectionError, match="larger than 1 MiB"),
    ):
        chaos.mcp_world(url)


def test_a_list_of_tools_that_never_ends_is_refused(monkeypatch):
    monkeypatch.setattr(input_limits, "TOOL_PAGES", 5)

    with pytest.raises(ConnectionError, match="more than 5 pages"):
        chaos.mcp_world([*COMMAND, "endless"])
