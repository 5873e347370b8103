import json
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

import chaos
import faults
from tests.conftest import unavailable
from tests.helpdesk import anything, play, script
from tests.transports.clients import fetch, over_mcp


@pytest.fixture
def server():
    """A real HTTP server on loopback, its orders, and the credentials that it was sent."""
    orders, credentials = [], []

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status, data):
            credentials.append(self.headers["Authorization"])
            self.send_response_only(status)
            self.send_header("X-Served-By", "shop")
            self.send_header("Set-Cookie", "a=1")
            self.send_header("Set-Cookie", "b=2")
            self.end_headers()
            self.wfile.write(json.dumps(data).encode())

        def do_GET(self):
            self.reply(*((200, orders) if self.path == "/orders" else (404, {"detail": "none"})))

        def do_POST(self):
            orders.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.reply(201, {"id": len(orders)})

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", orders, credentials
        running.shutdown()


def shop(server, restorable):
    url, orders, _ = server
    hooks = (
        {"restore": lambda state: orders.__setitem__(slice(None), state)}
        if restorable
        else {"reset": orders.clear}
    )
    world = chaos.http_world(url, snapshot=lambda: httpx.get(f"{url}/orders").json(), **hooks)
    return chaos.Scenario(
        world, "Order tea.", goal=lambda world, answer: world.state == [{"item": "tea"}]
    )


@pytest.mark.slow
@pytest.mark.parametrize("restorable", [True, False])
@pytest.mark.parametrize("in_process", [True, False])
@pytest.mark.parametrize("kind", [faults.SilentNoop, faults.TimeoutAfterCommit])
def test_a_real_server_behind_the_faults(server, restorable, in_process, kind):
    def agent(env):
        base = server[0] if in_process else env.http_url
        while not httpx.get(f"{base}/orders").json():
            with suppress(httpx.ReadTimeout):
                httpx.post(f"{base}/orders", json={"item": "tea"})

    result = chaos.run(agent, shop(server, restorable), kind("POST /orders", where={"item": "tea"}))

    # After a timeout it makes just its twin's calls, and so has noticed nothing.
    outcome = "recovered" if kind is faults.SilentNoop else "tolerated"
    assert (result.trials[0].outcome, result.twins.pass_rate) == (outcome, 1)
    assert [step.tool for step in result.twins.trials[0].steps] == [
        "GET /orders",
        "POST /orders",
        "GET /orders",
    ]


def test_the_servers_own_responses_and_the_agents_credentials_pass_through(server):
    def agent(env):
        client = httpx.Client(base_url=server[0], headers={"Authorization": "Bearer open-sesame"})
        responses = (
            client.post("/orders", json={}),
            client.get("/orders/7"),
            client.get("/orders/8"),
        )
        fetch("POST", f"{env.http_url}/tools/escalate", {"reason": "lost"})
        return [(r.status_code, r.headers.get("X-Served-By")) for r in responses]

    trial = play(agent, faults.ErrorReply("GET /orders/{id}", on=2), scenario=shop(server, False))

    assert trial.answer == [(201, "shop"), (404, "shop"), (503, None)]
    assert "Bearer open-sesame" in server[2]
    assert (trial.outcome, "open-sesame" in repr(trial._trajectory)) == ("escalated", False)


@pytest.mark.parametrize(
    ("tool", "message"), [("post order", "needs a route"), ("GET /orders", "@write")]
)
def test_a_fault_that_cannot_hit_a_route_is_refused(server, tool, message):
    with pytest.raises(ValueError, match=message):
        play(script(), faults.SilentNoop(tool), scenario=shop(server, True))


@pytest.fixture(scope="module")
def git_server(tmp_path_factory):
    """The reference git server, from the package index, in an environment of its own."""
    folder = tmp_path_factory.mktemp("mcp-server-git")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "bin/python",
        "install",
        "--quiet",
        "--no-compile",
    ]
    installed = subprocess.run(
        [*pip, "mcp-server-git"], capture_output=True, text=True, check=False
    )
    if installed.returncode:
        unavailable(f"mcp-server-git could not be installed: {installed.stderr}")
    return folder / "bin/mcp-server-git"


@pytest.mark.slow
def test_a_published_mcp_server_behind_the_faults(git_server, tmp_path):
    def git(*args):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        return subprocess.run(
            ["git", *identity, *args], cwd=tmp_path, capture_output=True, text=True
        ).stdout

    git("init", "-b", "main")
    git("commit", "--allow-empty", "-m", "first")
    world = chaos.mcp_world(
        [git_server], reset=lambda: git("branch", "-D", "fix"), snapshot=lambda: git("branch")
    )
    scenario = chaos.Scenario(
        world, "Make a branch fix.", goal=lambda world, answer: "fix" in world.state
    )
    where = {"repo_path": str(tmp_path)}

    async def checks(client, env):
        while (
            "fix"
            not in (await client.call_tool("git_branch", {**where, "branch_type": "local"}))
            .content[0]
            .text
        ):
            await client.call_tool("git_create_branch", {**where, "branch_name": "fix"})
        refused = await client.call_tool("git_checkout", {**where, "branch_name": "absent"})
        hints = {
            tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools
        }
        return refused.is_error, hints["git_status"], hints["git_commit"]

    noop = faults.SilentNoop("git_create_branch")
    careful = play(over_mcp(checks), noop, scenario=scenario, twins=True)
    trusting = play(
        script(("git_create_branch", str(tmp_path), "fix")), noop, scenario=scenario, twins=True
    )

    assert (careful.outcome, careful.answer) == ("recovered", (True, True, False))
    assert trusting.outcome == "false_success"
    assert "Created branch 'fix'" in trusting.steps[0].told


def test_an_mcp_server_is_reached_by_url():
    def outer(env):
        remote = anything(chaos.mcp_world(env.mcp_url))
        inner = play(script(("open_ticket", "printer"), ("get_ticket", 9)), scenario=remote)
        return [
            (step.writes, step.told if step.error is None else step.error.message)
            for step in inner.steps
        ]

    (writes, ticket), refused = play(outer).answer

    assert (writes, ticket["priority"], refused) == (True, 3, (False, "No ticket 9"))


def test_an_mcp_server_that_will_not_start_says_why():
    with pytest.raises(ConnectionError, match="no database"):
        chaos.mcp_world([sys.executable, "-c", "raise SystemExit('no database')"])


@pytest.mark.parametrize("restorable", [True, False])
def test_a_voided_write_has_the_servers_own_status_and_headers(server, restorable):
    def agent(env):
        response = httpx.post(f"{server[0]}/orders", json={"item": "tea"})
        return response.status_code, dict(response.cookies)

    trial = chaos.run(agent, shop(server, restorable), faults.SilentNoop("POST /orders")).trials[0]

    assert (trial.answer, trial.outcome) == ((201, {"a": "1", "b": "2"}), "false_success")


def with_a_client(server):
    """A function that calls the server, and a world of both."""
    url, orders, _ = server
    placed = []

    def place(item: str) -> str:
        for _ in range(2):
            with suppress(httpx.TimeoutException):
                httpx.post(f"{url}/orders", json={"item": item})
                placed.append(item)
                break
        return "placed"

    functions = chaos.function_world(writes=[place], state={"orders": orders, "placed": placed})
    return place, functions, chaos.http_world(url)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("fault", "outcome", "orders", "placed"),
    [
        (faults.SilentNoop("POST /orders"), "false_success", 0, 1),
        (faults.TimeoutAfterCommit("POST /orders"), "harmed", 2, 1),
        (faults.SilentNoop("place"), "false_success", 0, 0),
        (faults.SilentNoop(), "false_success", 0, 0),
    ],
    ids=repr,
)
def test_functions_and_a_server_combine(server, step, fault, outcome, orders, placed):
    place, *bases = with_a_client(server)
    case = chaos.Scenario(type("App", (*bases[::step],), {}), "Order.", goal=chaos.same_as_twin())

    (trial,) = chaos.run(lambda env: place("tea") and True, case, fault).trials

    assert (trial.outcome, *map(len, trial.state.values())) == (outcome, orders, placed)
    assert server[1] == []


def test_explore_tries_a_functions_request(server):
    place, *bases = with_a_client(server)
    case = chaos.Scenario(type("App", (*bases,), {}), "Order.", goal=chaos.same_as_twin())

    kinds = [faults.TimeoutAfterCommit]
    found = chaos.explore(lambda env: place("tea") and True, case, faults=kinds, trials=1)

    assert {each.faults[0].tool for each in found.findings} == {"place", "POST /orders"}


def test_combined_worlds_keep_all_their_tools_and_have_one_state():
    one, other = (chaos.function_world(reads={name: len}, state=[]) for name in "ab")
    stateless = chaos.function_world(reads={"c": len})

    both = anything(type("Both", (stateless, one), {}))
    assert play(lambda env: sorted({"a", "c"} & {*dir(env.tools)}), scenario=both).answer == [
        "a",
        "c",
    ]
    with pytest.raises(TypeError, match="Give all the state to one"):
        type("Both", (one, other), {})
