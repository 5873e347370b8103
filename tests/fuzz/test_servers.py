"""A real MCP server, over stdio."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import chaos
from tests.fuzz.findings import fails, found
from tests.fuzz.scripted_server import answer
from tests.helpdesk import play

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Not fuzzed")]
FRAIL = [sys.executable, str(Path(__file__).with_name("crashing_server.py"))]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("notes") / "writes"


@pytest.fixture(scope="module")
def world(log):
    return chaos.mcp_world([sys.executable, str(Path(__file__).with_name("server.py")), str(log)])


def test_a_server_is_fuzzed_with_its_own_ids_and_its_writes_are_left_alone(world, log):
    log.write_text("")

    with pytest.warns(UserWarning, match="add_note: not fuzzed"):
        (finding,) = chaos.fuzz(world, examples=10, seed=1).findings

    assert (finding.check, finding.arguments) == ("crash", {"note_id": "note_8f3a"})
    assert fails(finding.line, world=world)
    assert log.read_text() == ""


def test_a_write_is_called_only_when_named(world, log):
    log.write_text("")

    with pytest.raises(chaos.Inconclusive, match="No tool was called"):
        found(world, tools=["add_note"])
    with pytest.raises(ValueError, match="Name it in writes="):
        found(world, calls=[("add_note", {"text": ""})])
    assert log.read_text() == ""
    assert not found(world, tools=["add_note"], writes=["add_note"], examples=3)
    assert "written" in log.read_text()


def test_a_server_is_reached_by_url():
    report = play(lambda env: chaos.fuzz(env.mcp_url, tools=["hours"], examples=3)).answer

    assert report.tools["hours"].accepted
    assert not report.findings


def test_a_server_that_dies_or_hangs_is_started_again():
    world = chaos.mcp_world(FRAIL)
    names = ["die", "stall"]

    died, hung = found(world, tools=names, writes=names, seconds=1)

    assert (died.check, died.message, hung.check) == (
        "crash",
        "ended the server. out of memory",
        "hang",
    )
    assert chaos.fuzz(world, reads=["greet"], examples=1).tools["greet"].accepted


def test_a_server_is_started_from_its_command_and_so_is_the_line_to_paste():
    (finding,) = found(FRAIL, writes=["die"])

    assert repr(FRAIL) in finding.line
    assert fails(finding.line)


def test_a_header_reaches_the_server_and_the_line_reads_it_from_the_environment(monkeypatch):
    monkeypatch.setenv("DESK_TOKEN", "tok-5f1c9a77e2")
    seen = set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.add(self.headers["Authorization"])
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = answer(request["method"], request.get("params") or {})
            body = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **reply}).encode()
            self.send_response(200 if "id" in request else 202)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body if "id" in request else b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            (finding,) = found(
                f"http://127.0.0.1:{server.server_port}/mcp",
                headers={"Authorization": "Bearer tok-5f1c9a77e2"},
                calls=[("fail", {"error": '["Internal server error", "", -32603]'})],
            )
            assert fails(finding.line)
        finally:
            server.shutdown()

    assert seen == {"Bearer tok-5f1c9a77e2"}
    assert "'Bearer ' + os.environ['DESK_TOKEN']" in finding.line
