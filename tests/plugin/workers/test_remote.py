"""xdist's remote workers, each in a Docker container that shares no disk with the controller."""

import json
import re

import pytest

from tests.conftest import require
from tests.plugin.workers import containers
from tests.plugin.workers.suites import python, run, write

pytestmark = pytest.mark.slow

SUITE = """
@pytest.mark.chaos(split=2)
def test_same_split():
    assert chaos.run(flaky("split"), desk(), NOOP, trials=16).recovery_rate == 1

def test_same_whole():
    assert chaos.run(diligent, desk(), faults.RateLimit("open_ticket"), trials=3)

@pytest.mark.chaos(split=2)
def test_killed():
    def agent(env):
        meet("death", die=not owns("test_killed"))
        return diligent(env)
    assert chaos.run(agent, desk(), NOOP, trials=10)

@pytest.fixture
def provider():
    "A stand-in on this worker's own loopback. Each answer costs 100 tokens."
    import http.server, threading
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(b'{"model": "small", "usage": {"prompt_tokens": 100}}')
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()

@pytest.mark.chaos(split=2)
def test_capped(provider):
    def agent(env):
        import urllib.request
        meet("cap")
        urllib.request.urlopen(env.model_url + "/embeddings", b'{"model": "small"}')
    chaos.run(agent, anything(), model=provider, trials=30)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("remote"), SUITE)


@pytest.fixture(scope="module")
def remote(folder):
    require("docker")
    with containers.workers(folder) as options:
        yield options


def without_timings(folder):
    def timeless(record):
        return {name: value for name, value in record.items() if name != "wall"}

    files = [folder / "report.json", *folder.glob("trials/*")]
    return {file.name: json.loads(file.read_text(), object_hook=timeless) for file in files}


def test_serial_local_remote_and_merged_runs_give_one_report(folder, remote):
    serial = run(folder, "-ksame", name="serial")
    local = run(folder, "-ksame", "-n2", name="local")
    distant = run(folder, "-ksame", *remote, name="distant")
    run(folder, "-ksame_split", name="a")
    run(folder, "-ksame_whole", name="b")
    merged = python(folder, "chaos", "merge", "a", "b", "--report", "merged", "--partial")

    expected = without_timings(serial.folder)
    assert len(expected) == 1 + 16 + 3
    for each in (local, distant):
        assert "test_same_split was split" in each.output, each.output
        assert without_timings(each.folder) == expected
        assert each.status == serial.status == 1
        assert [(name, not text) for name, text in each.verdicts] == [
            ("test_same_split", False),
            ("test_same_whole", True),
        ]
    assert without_timings(folder / "merged") == expected, merged.stderr


def test_the_trial_of_a_killed_container_is_lost_and_the_test_fails(folder, remote):
    ran = run(folder, "-kkilled", *remote)

    ((_, verdict),), (kept,) = ran.verdicts, ran.report["runs"]
    (lost,) = kept["lost"]
    assert ran.status == 1
    assert re.search(rf"1 of 10 trials was lost .*\(trial {lost} on gw\d\)", verdict)
    assert [trial["index"] for trial in kept["trials"]] == [i for i in range(10) if i != lost]
    assert ran.report["complete"] is False


def test_containers_share_one_spending_cap(folder, remote):
    ran = run(folder, "-kcapped", "--chaos-max-tokens=800", *remote)

    ((_, verdict),), (kept,) = ran.verdicts, ran.report["runs"]
    assert "test_capped was split" in ran.output
    assert "The spending cap of 800 tokens is reached" in verdict
    assert len(kept["trials"]) in (8, 9)
    assert f"{len(kept['trials'])}00 tokens on" in ran.output
