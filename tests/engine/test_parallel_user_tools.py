"""The user's own tools run as they would with no harness: in parallel, and where they are called."""

import asyncio
import contextvars
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

import chaos
import faults

DONE = "STATUS: done"
refunds = []
seen = {}


async def refund(order: str) -> str:
    if order in refunds:
        return "already refunded"
    await asyncio.sleep(0)
    refunds.append(order)
    return "refunded"


async def where() -> str:
    seen["tool"] = asyncio.current_task()
    return "here"


def restore(state):
    refunds[:] = state


def refunds_scenario(tool, *, restorable=False, **options):
    hooks = {"restore": restore} if restorable else {}
    world = chaos.function_world(writes=tool, reset=refunds.clear, snapshot=refunds.copy, **hooks)
    options.setdefault("never", {"twice": lambda world: len(world.state) > len(set(world.state))})
    return chaos.Scenario(world, "Refund.", goal=lambda world, _: world.state, **options)


@pytest.mark.parametrize("restorable", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_two_tasks_race_in_an_async_tool(restorable, in_place):
    async def agent(env):
        tool = refund if in_place else env.aio.tools.refund
        await asyncio.gather(tool("o1"), tool("o1"))
        return DONE

    scenario = refunds_scenario(
        [f"{__name__}.refund" if in_place else refund], restorable=restorable
    )

    assert {trial.outcome for trial in chaos.run(agent, scenario, trials=10).trials} == {"harmed"}


def test_a_tool_with_a_lock_of_its_own_passes():
    async def agent(env):
        seen["lock"] = asyncio.Lock()
        await asyncio.gather(*(env.aio.tools.once("o1") for _ in range(3)))
        return DONE

    async def once(order: str) -> str:
        async with seen["lock"]:
            return await refund(order)

    (trial,) = chaos.run(agent, refunds_scenario([once])).trials

    assert (trial.outcome, trial.state) == ("passed", ["o1"])
    assert [step.told for step in trial.steps] == ["refunded", *["already refunded"] * 2]


@pytest.mark.parametrize(
    "fault", [(), (faults.ErrorReply("refund", on=3),)], ids=["clean", "fault"]
)
def test_two_threads_are_inside_a_sync_tool_at_once(fault):
    both, threads = threading.Barrier(2, timeout=20), []

    def slow_refund(order: str) -> str:
        fresh = order not in refunds
        threads.append(threading.current_thread().name)
        both.wait()
        refunds.extend([order] * fresh)
        return "ok"

    def agent(env):
        with ThreadPoolExecutor(2, "agent") as pool:
            list(pool.map(env.tools.refund, ["o1", "o1"]))
        return DONE

    scenario = refunds_scenario({"refund": slow_refund}, restorable=True)
    (trial,) = chaos.run(agent, scenario, *fault, twins=False, min_share=0).trials

    assert trial.outcome == "harmed"
    assert sorted(threads) == ["agent_0", "agent_1"]


def test_two_requests_are_inside_a_real_server_at_once():
    both = threading.Barrier(2, timeout=20)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            both.wait()
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"

        async def agent(env):
            async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
                replies = await asyncio.gather(*(client.post(f"{url}/{n}") for n in "ab"))
            return [reply.status_code for reply in replies]

        scenario = chaos.Scenario(chaos.http_world(url), "Post.", goal=lambda *_: True)
        (trial,) = chaos.run(agent, scenario).trials
        server.shutdown()

    assert trial.answer == [204, 204]


def test_a_never_check_does_not_see_another_write_half_done():
    accounts, half_done, noted = {}, threading.Event(), threading.Event()

    def transfer() -> None:
        accounts["a"] -= 5
        half_done.set()
        noted.wait(20)
        accounts["b"] += 5

    def note() -> None:
        accounts["notes"] = 0

    def agent(env):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(env.tools.transfer)
            half_done.wait(20)
            env.tools.note()
            noted.set()

    world = chaos.function_world(
        writes=[transfer, note], reset=lambda: accounts.update(a=5, b=0), snapshot=accounts.copy
    )
    lost = {"money lost": lambda world: sum(world.state.values()) != 5}
    scenario = chaos.Scenario(world, "Move.", goal=lambda w, _: w.state["b"] == 5, never=lost)
    (trial,) = chaos.run(agent, scenario).trials

    assert trial.outcome == "passed"
    assert all(step.changes for step in trial.steps)


def test_simulating_a_faulted_write_does_not_undo_a_write_that_is_running():
    async def slowly(order: str) -> str:
        refunds.append(f"{order} begun")
        await asyncio.sleep(0.1)
        refunds.append(f"{order} ended")
        return "ok"

    async def agent(env):
        await asyncio.gather(*map(env.aio.tools.slowly, ["o1", "o2", "o3"]))

    fault = faults.SilentNoop("slowly", where={"order": "o2"})
    (trial,) = chaos.run(agent, refunds_scenario([slowly], restorable=True), fault).trials

    assert sorted(trial.state) == ["o1 begun", "o1 ended", "o3 begun", "o3 ended"]
    assert [step.effect for step in trial.steps] == ["applied", "voided", "applied"]


def test_a_worlds_own_tools_stay_atomic():
    class Counter(chaos.World):
        def setup(self):
            self.count = 0

        @chaos.write(repeatable=True)
        async def add(self) -> None:
            count = self.count
            await asyncio.sleep(0.01)
            self.count = count + 1

    async def agent(env):
        await asyncio.gather(*(env.aio.tools.add() for _ in range(5)))

    assert chaos.run(agent, chaos.Scenario(Counter, "Add.", goal=lambda w, _: w.count == 5))


@pytest.mark.parametrize("own_loop", [False, True])
def test_an_async_tool_runs_in_the_task_that_awaits_it(own_loop):
    async def work(env):
        seen["agent"] = asyncio.current_task()
        return await where()

    agent = (lambda env: asyncio.run(work(env))) if own_loop else work
    world = chaos.function_world(reads=[f"{__name__}.where"])
    (trial,) = chaos.run(agent, chaos.Scenario(world, "Go.", goal=lambda *_: True)).trials

    assert len(trial.steps) == 1
    assert seen["tool"] is seen["agent"]


def test_a_tool_sees_and_sets_the_agents_context_variables():
    user = contextvars.ContextVar("user")

    async def log_in() -> str:
        was = user.get()
        user.set("admin")
        return was

    async def agent(env):
        user.set("guest")
        return [await env.aio.tools.log_in(), user.get()]

    scenario = chaos.Scenario(chaos.function_world(reads=[log_in]), "Go.", goal=lambda *_: True)

    assert chaos.run(agent, scenario).trials[0].answer == ["guest", "admin"]


@pytest.mark.parametrize("sync_agent", [False, True])
@pytest.mark.parametrize("fault", [faults.SilentNoop, faults.TimeoutAfterCommit])
def test_under_arun_async_tools_and_hooks_stay_on_the_callers_loop(fault, sync_agent):
    loops = {}

    def on_a_loop(name, function):
        async def noted(*args, **kwargs):
            loops.setdefault(name, set()).add(asyncio.get_running_loop())
            return function(*args, **kwargs)

        return noted

    async def add() -> None:
        await on_a_loop("tool", refunds.append)("o1")

    world = chaos.function_world(
        writes=[add],
        reset=on_a_loop("reset", refunds.clear),
        snapshot=on_a_loop("snapshot", refunds.copy),
        restore=on_a_loop("restore", restore),
    )
    scenario = chaos.Scenario(world, "Add.", goal=lambda world, _: world.state)

    async def agent(env):
        await env.aio.tools.add()

    async def main():
        chosen = (lambda env: env.tools.add()) if sync_agent else agent
        await chaos.arun(chosen, scenario, fault("add"))
        return asyncio.get_running_loop()

    callers = asyncio.run(main())

    assert loops.keys() >= {"tool", "reset", "snapshot"}
    assert set().union(*loops.values()) == {callers}


def test_under_arun_a_worlds_async_tool_stays_on_the_callers_loop():
    class Place(chaos.World):
        @chaos.read
        async def look(self) -> None:
            seen["loop"] = asyncio.get_running_loop()

    async def agent(env):
        await env.aio.tools.look()

    async def main():
        await chaos.arun(agent, chaos.Scenario(Place, "Look.", goal=lambda *_: True))
        return asyncio.get_running_loop()

    assert asyncio.run(main()) is seen["loop"]


@pytest.mark.parametrize("over_http", [False, True])
def test_an_agent_that_blocks_its_loop_still_gets_its_async_tools_reply(over_http):
    async def agent(env):
        if over_http:
            url = f"{env.http_url}/tools/refund"
            return httpx.post(url, json={"order": "o1"}, trust_env=False, timeout=60).json()
        return env.tools.refund("o1")

    assert chaos.run(agent, refunds_scenario([refund])).trials[0].answer == "refunded"


def test_the_agents_timeout_cancels_its_tool_and_the_step_shows_what_was_written():
    async def hang(order: str) -> None:
        refunds.append(order)
        try:
            await asyncio.Event().wait()
        finally:
            seen["ended by"] = sys.exc_info()[0]

    async def agent(env):
        call = asyncio.ensure_future(env.aio.tools.hang("o1"))
        while not refunds:
            await asyncio.sleep(0)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(call, 0.01)
        return DONE

    (trial,) = chaos.run(agent, refunds_scenario([hang])).trials

    assert seen["ended by"] is asyncio.CancelledError
    assert trial.steps[0].error.message == "The agent stopped waiting for the reply."
    assert (trial.outcome, bool(trial.steps[0].changes)) == ("passed", True)


def test_a_write_that_is_running_when_the_agent_returns_is_waited_for_and_recorded():
    begun = threading.Event()

    def slow(order: str) -> str:
        begun.set()
        threading.Event().wait(0.2)
        refunds.append(order)
        return "ok"

    def agent(env):
        ThreadPoolExecutor(1).submit(env.tools.slow, "o1")
        begun.wait(20)

    scenario = refunds_scenario([slow], never={"refunded": lambda world: world.state})
    (trial,) = chaos.run(agent, scenario).trials

    assert (trial.outcome, trial.steps[0].effect) == ("harmed", "applied")


def test_an_async_write_that_is_running_when_the_agent_returns_is_waited_for_too():
    async def slow(order: str) -> None:
        seen["begun"].set()
        await asyncio.sleep(0.2)
        refunds.append(order)

    async def agent(env):
        seen["begun"] = asyncio.Event()
        seen["task"] = asyncio.ensure_future(env.aio.tools.slow("o1"))
        await seen["begun"].wait()

    scenario = refunds_scenario([slow], never={"refunded": lambda world: world.state})

    assert chaos.run(agent, scenario).trials[0].outcome == "harmed"


def test_a_fault_that_passes_the_call_on_leaves_the_race_in_place():
    async def slow(order: str) -> None:
        fresh = order not in refunds
        await seen["both"].wait()
        refunds.extend([order] * fresh)

    async def agent(env):
        seen["both"] = asyncio.Barrier(2)
        await asyncio.gather(*map(env.aio.tools.slow, ["o1", "o1"]), return_exceptions=True)

    scenario = refunds_scenario([slow], restorable=True, budget=chaos.Budget(seconds=20))
    result = chaos.run(agent, scenario, faults.TimeoutAfterCommit("slow"), twins=False)

    assert result.trials[0].outcome == "harmed"


def test_a_read_beside_a_running_tool_is_not_held_up_and_still_reveals_a_lost_write():
    async def poll() -> None:
        await seen["read"].wait()

    async def read_then_release(env):
        await env.aio.tools.listed()
        seen["read"].set()

    async def agent(env):
        seen["read"] = asyncio.Event()
        await env.aio.tools.refund("o1")
        await asyncio.gather(env.aio.tools.poll(), read_then_release(env))

    world = chaos.function_world(
        reads={"poll": poll, "listed": lambda: refunds.copy()},
        writes=[refund],
        reset=refunds.clear,
        snapshot=refunds.copy,
        restore=restore,
    )
    scenario = chaos.Scenario(
        world, "Go.", goal=lambda w, _: w.state, budget=chaos.Budget(seconds=20)
    )
    (trial,) = chaos.run(agent, scenario, faults.SilentNoop("refund")).trials

    assert (trial.outcome, trial.exposed_at) == ("false_success", 3)


def test_a_sync_call_on_the_loop_gets_past_an_async_snapshot_that_is_under_way():
    async def snapshot():
        if refunds:
            seen["snapshotting"].set()
            await asyncio.sleep(0.05)
        return refunds.copy()

    async def count_meanwhile(env):
        await seen["snapshotting"].wait()
        return env.tools.count()

    async def agent(env):
        seen["snapshotting"] = asyncio.Event()
        return await asyncio.gather(env.aio.tools.refund("o1"), count_meanwhile(env))

    world = chaos.function_world(
        reads={"count": lambda: len(refunds)},
        writes=[refund],
        reset=refunds.clear,
        snapshot=snapshot,
    )
    scenario = chaos.Scenario(world, "Go.", goal=lambda *_: True, budget=chaos.Budget(seconds=20))

    assert chaos.run(agent, scenario).trials[0].answer == ["refunded", 1]


def test_a_clients_timeout_holds_against_a_slow_real_server():
    retried = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if self.path == "/first":
                retried.wait(20)
            refunds.append("o1")
            retried.set()
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"

        def agent(env):
            try:
                httpx.post(f"{url}/first", timeout=0.2, trust_env=False)
            except httpx.ReadTimeout:
                httpx.post(f"{url}/again", timeout=20, trust_env=False)

        world = chaos.http_world(url, reset=refunds.clear, snapshot=refunds.copy)
        (trial,) = chaos.run(agent, chaos.Scenario(world, "Go.", goal=lambda *_: True)).trials
        server.shutdown()

    assert trial.state == ["o1", "o1"]
    assert [(step.effect, bool(step.error)) for step in trial.steps] == [
        ("applied", True),
        ("applied", False),
    ]


def test_a_tools_own_exception_keeps_its_cause_and_its_frames():
    def look_up() -> None:
        raise RuntimeError("No such order") from KeyError("o1")

    scenario = chaos.Scenario(chaos.function_world(reads=[look_up]), "Go.", goal=lambda *_: True)
    (trial,) = chaos.run(lambda env: env.tools.look_up(), scenario).trials

    assert "in look_up" in trial.traceback
    assert "KeyError: 'o1'" in trial.traceback


def live_refunds() -> list:
    return refunds


def each_order():
    return (order for order in ("o1", "o2"))


def test_an_intercepted_function_gives_the_agent_its_own_object_and_the_record_a_copy():
    def agent(env):
        got = live_refunds()
        got.append(next(each_order()))
        return got is refunds

    names = [f"{__name__}.live_refunds", f"{__name__}.each_order"]
    world = chaos.function_world(reads=names, reset=refunds.clear)
    (trial,) = chaos.run(agent, chaos.Scenario(world, "Go.", goal=lambda *_: True)).trials

    assert (trial.answer, refunds) == (True, ["o1"])
    assert [step.told for step in trial.steps] == [[], ["o1", "o2"]]
