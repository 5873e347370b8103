import asyncio
import contextlib
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import httpx2
import pydantic
import pytest
import respx

import chaos
import faults
from tests.helpdesk import Desk, anything, desk, play
from tests.transports.clients import API, fetch, in_python, on_loopback, over_http

STACKS = pytest.mark.parametrize("stack", [httpx, httpx2])


def through(stack):
    return lambda env: over_http(
        lambda m, path, body: stack.request(m, API + path, json=body).json()
    )


def through_async(stack):
    async def agent(env):
        async with stack.AsyncClient(base_url=API) as client:
            for _ in range(3):
                await client.post("/tickets", json={"title": "printer", "idempotency_key": "k"})
                if (await client.get("/tickets")).json():
                    return

    return agent


@pytest.mark.parametrize(
    "kind", [faults.SilentNoop, partial(faults.TimeoutAfterCommit, hold=0), faults.ErrorReply]
)
def test_a_fault_behaves_the_same_through_every_transport(kind):
    agents = [way(stack) for way in (through, through_async) for stack in (httpx, httpx2)]
    expected = play(in_python, kind("open_ticket"), seed=1)

    assert expected.ok
    for agent in (*agents, on_loopback):
        assert play(agent, kind("open_ticket"), seed=1) == expected


@STACKS
def test_an_error_is_a_status_with_its_headers(stack):
    def agent(env):
        response = stack.get(f"{API}/hours")
        return response.status_code, response.headers["Retry-After"], response.json()

    trial = play(agent, faults.RateLimit("GET /hours", retry_after=1.5, message="Slow down"))

    assert trial.answer == (429, "2", {"error": "Slow down"})


@pytest.mark.parametrize(
    ("method", "path", "options", "status", "args"),
    [
        ("GET", "/tickets?limit=5", {}, 200, {"limit": 5}),
        ("GET", "/tickets?limit=many", {}, 400, {"limit": "many"}),
        ("GET", "/tickets/7/", {}, 404, {"ticket": 7}),
        (
            "POST",
            "/tickets",
            {"data": {"title": "007", "priority": "2"}},
            200,
            {"title": "007", "priority": 2},
        ),
        (
            "POST",
            "/tickets",
            {"json": {"title": "a", "priority": "2"}},
            400,
            {"title": "a", "priority": "2"},
        ),
        (
            "POST",
            "/tickets",
            {"json": {"title": "a"}, "headers": {"Idempotency-Key": "k"}},
            200,
            {"title": "a", "idempotency_key": "k"},
        ),
        ("POST", "/tickets", {"content": b"{oops"}, 400, {}),
        ("POST", "/tickets", {"content": iter([b'{"title"', b': "a"}'])}, 200, {"title": "a"}),
        ("DELETE", "/tickets", {}, 405, {}),
        ("GET", "/nowhere", {}, 404, {}),
        ("POST", "/tools/escalate", {"json": {"reason": "stuck"}}, 200, {"reason": "stuck"}),
    ],
)
def test_a_request_becomes_one_step(method, path, options, status, args):
    def agent(env):
        return httpx.request(method, env.http_url + path, trust_env=False, **options).status_code

    trial = play(agent)

    assert (trial.answer, [step.args for step in trial.steps]) == (status, [args])


def test_an_object_parameter_can_be_the_whole_body():
    def agent(env):
        url = f"{env.http_url}/people/202"
        return fetch("PATCH", url, {"badge": 7})[1]["badge"], fetch(
            "PATCH", url, {"changes": {"badge": 8}}
        )[1]["badge"]

    assert play(agent, scenario=anything(chaos.mocks.Directory)).answer == (7, 8)


@STACKS
def test_trials_side_by_side_each_get_their_own_world(stack):
    together = threading.Barrier(6, timeout=30)
    with stack.Client(base_url=API) as client, ThreadPoolExecutor(3) as shared_pool:

        def agent(env):
            def post():
                client.post("/tickets", json={"title": str(env.seed)})

            together.wait()
            post()
            shared_pool.submit(post).result()
            thread = threading.Thread(target=post)
            thread.start()
            thread.join()

        result = chaos.run(agent, anything(), trials=12, concurrency=6)

    for trial in result.trials:
        assert [t["title"] for t in trial.state["tickets"].values()] == [str(trial.seed)] * 3


def test_async_trials_side_by_side_each_get_their_own_world():
    client = httpx2.AsyncClient(base_url=API)

    async def agent(env):
        await asyncio.gather(
            *(client.post("/tickets", json={"title": str(env.seed)}) for _ in range(3))
        )

    for trial in chaos.run(agent, anything(), trials=20, concurrency=10).trials:
        assert [t["title"] for t in trial.state["tickets"].values()] == [str(trial.seed)] * 3


def both(env):
    httpx.post(f"{API}/tickets", json={"title": "printer"})
    return httpx.get("https://desk.test/status").text


def test_the_users_own_routes_work_around_a_run():
    with respx.mock() as router:
        router.get("https://desk.test/status").respond(text="theirs")
        trial = play(both)

        assert (trial.answer, trial.correct, len(router.calls)) == ("theirs", True, 1)
        assert httpx.get("https://desk.test/status").text == "theirs"


def test_the_users_own_routes_work_inside_the_agent():
    def agent(env):
        with respx.mock() as router:
            router.get("https://desk.test/status").respond(text="theirs")
            answer = both(env)
        return answer, len(httpx.get(f"{API}/tickets").json())

    assert play(agent).answer == ("theirs", 1)


def test_the_patches_go_when_the_run_ends(pytester):
    program = pytester.makepyfile(
        f"""
        import sys, threading, httpx
        sys.path.insert(0, {__file__.rpartition("tests")[0]!r})
        from tests.helpdesk import play
        def patched():
            return httpx.HTTPTransport.handle_request, threading.Thread.start
        before = patched()
        print(play(lambda env: patched() != before).answer, patched() == before)
        """
    )

    assert pytester.runpython(program).outlines == ["True True"]


@pytest.mark.parametrize("base", [lambda env: API, lambda env: env.http_url])
def test_the_budget_stops_a_client_that_retries_for_ever(base):
    def stubborn(env):
        with httpx.Client(trust_env=False) as client:
            while client.get(f"{base(env)}/tickets/9").is_error:
                pass

    trial = play(stubborn, scenario=desk(budget=chaos.Budget(steps=4)))

    assert (trial.outcome, len(trial.steps)) == ("runaway", 4)


def test_a_bad_base_url_is_the_tests_error():
    class Odd(Desk):
        base_url = "ftp://"

    with pytest.raises(ValueError, match="base_url must be like"):
        play(in_python, scenario=desk(Odd))


def test_a_pydantic_model_goes_both_ways_as_a_web_framework_would_send_it():
    class Account(pydantic.BaseModel):
        user_id: int = pydantic.Field(alias="userId")
        password: pydantic.SecretStr

    class Accounts(chaos.World):
        @chaos.write(http="POST /accounts")
        def save(self, account: Account | None, dry: bool = False):
            return account

    sent = {"userId": 1, "password": "hunter2"}
    trial = play(
        lambda env: fetch("POST", f"{env.http_url}/accounts", sent), scenario=anything(Accounts)
    )

    assert trial.answer == (200, {"userId": 1, "password": "**********"})


def test_a_thread_from_an_earlier_trial_is_the_tests_error():
    jobs, workers = queue.SimpleQueue(), []

    def work():
        while done := jobs.get():
            with contextlib.suppress(BaseException):
                httpx.get(f"{API}/hours")
            done.set()

    def agent(env):
        if not workers:
            workers.append(threading.Thread(target=work))
            workers[0].start()
        jobs.put(done := threading.Event())
        done.wait()

    with pytest.raises(RuntimeError, match="a thread that an earlier trial started"):
        chaos.run(agent, anything(), trials=2)
    jobs.put(None)
