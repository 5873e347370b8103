"""`explore` and `rescue` on a real HTTP server. Every agent here is scripted."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest

import chaos
import faults
from chaos import fixes


@pytest.fixture
def shop():
    """A real HTTP server, which gives each order a random id."""
    orders, requests = {}, []

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status, data):
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps(data).encode())

        def do_GET(self):
            self.reply(200, list(orders.values()))

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            requests.append((self.path, self.headers["Content-Type"], body))
            if self.path.endswith("/pay"):
                orders[self.path.split("/")[-2]] = "paid"
                return self.reply(200, "paid")
            orders[made := str(uuid.uuid4())] = "open"
            return self.reply(201, {"id": made})

    def restore(state):
        orders.clear()
        orders.update(state)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"

        def scenario(wanted, *, restorable):
            hooks = {"restore": restore} if restorable else {"reset": orders.clear}
            world = chaos.http_world(url, snapshot=orders.copy, **hooks)
            return chaos.Scenario(world, "Order.", goal=lambda w, _: [*w.state.values()] == wanted)

        with httpx.Client(base_url=url) as client:
            yield SimpleNamespace(client=client, scenario=scenario, requests=requests)
        server.shutdown()


def test_a_call_whose_path_has_a_new_id_in_each_trial_is_explored(shop):
    def agent(env):
        while not (made := shop.client.post("/v1/orders", json={})).is_success:
            pass
        shop.client.post(f"/v1/orders/{made.json()['id']}/pay", json={})

    scenario = shop.scenario(["paid"], restorable=True)
    wanted = [faults.ErrorReply("POST /v1/orders/{id}/pay")]

    for kind in (faults.ErrorReply, faults.ErrorReply("/v1/orders/{order}/pay")):
        found = chaos.explore(agent, scenario, faults=[kind])
        assert [(each.faults, each.recurred) for each in found.findings] == [(wanted, 3)]


@pytest.mark.parametrize("path", ["/a b", "/tags/[x]", "/orders/7", "/"])
def test_each_call_is_hit_whatever_its_path(shop, path):
    def agent(env):
        for each in ("/orders/latest", "/orders/7/items", path):
            shop.client.get(each)

    found = chaos.explore(agent, shop.scenario([], restorable=True), faults=[faults.ErrorReply])
    again = (chaos.run(agent, shop.scenario([], restorable=True), *plan) for plan in found.covered)

    assert [result.trials[0].fired_at for result in again] == [1, 2, 3]


def test_a_write_that_cannot_be_voided_is_no_pass_and_loses_no_finding(shop):
    def agent(env):
        while True:
            made = shop.client.post("/orders", json={}).json()
            if shop.client.get("/orders").json():
                break
        shop.client.post(f"/orders/{made['id']}/pay", json={}).raise_for_status()

    scenario = shop.scenario(["paid"], restorable=False)

    with pytest.raises(chaos.Inconclusive, match="some writes could not be voided"):
        chaos.explore(agent, scenario, faults=[faults.SilentNoop])
    kinds = [faults.SilentNoop, faults.ErrorReply("/orders/*/pay")]
    assert chaos.explore(agent, scenario, faults=kinds).findings[0].outcome == "crashed"


@pytest.mark.parametrize("restorable", [True, False])
def test_a_rescued_trial_gets_the_servers_own_status_for_a_voided_write(shop, restorable):
    def agent(env):
        made = shop.client.post("/orders", json={})
        return f"{made.status_code} {list(made.json())}\nSTATUS: done"

    scenario = shop.scenario(["open"], restorable=restorable)
    (failed,) = chaos.run(agent, scenario, faults.SilentNoop("POST /orders")).trials

    found = chaos.rescue(agent, scenario, failed, [fixes.SafeRetry()], trials=1)

    assert failed.answer.startswith("201 ['id']")
    assert found.control.result.trials[0].answer == failed.answer


JSON, FORM = "application/json", "application/x-www-form-urlencoded"


@pytest.mark.parametrize(
    ("target", "kind", "body", "lost", "arrives"),
    [
        ("/a", JSON, '{"item": "tea"}', "item", ("/a", "{}")),
        ("/a", JSON, "[1, 2]", (), ("/a", "[1]")),
        ("/a", FORM, "item=tea&note=hot", "note", ("/a", "item=tea")),
        ("/a?tag=x&tag=y", JSON, '{"b": 1, "c": 2}', "c", ("/a?tag=x&tag=y", '{"b": 1}')),
        ("/a?b=0", JSON, '{"b": 1, "c": 2}', "c", ("/a?b=0", '{"b": 1}')),
        ("/a?note=hot", "text/plain", "tea", "note", ("/a", "tea")),
    ],
)
def test_a_request_that_a_fault_changes_keeps_its_form(shop, target, kind, body, lost, arrives):
    def agent(env):
        shop.client.post(target, content=body, headers={"Content-Type": kind})

    fault = faults.PartialWrite("POST /a", fields=lost)
    chaos.run(agent, shop.scenario(["open"], restorable=False), fault, twins=False)

    assert shop.requests == [(arrives[0], kind, arrives[1])]
