"""Guards in the pipeline of a tool call. Every agent and model here is scripted."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

import chaos
import faults
from chaos import fixes
from chaos.report.timeline import timeline
from scenarios.agents import naive
from scenarios.billing_task import Billing
from scenarios.billing_task import charge_once as bundled
from tests.transports.clients import over_mcp


class GuardedBilling(Billing):
    def setup(self):
        self.customer, self.cents = "c1", 5


charge_once = replace(bundled, world=GuardedBilling)
NOOP, LOST = faults.SilentNoop("charge"), faults.TimeoutAfterCommit("charge")


@dataclass(frozen=True)
class OnlyOnce(fixes.Guard):
    def handle(self, call):
        if call.tool not in self.state:
            self.state[call.tool] = yield call.proceed()
        return self.state[call.tool]


def charges_thrice(env):
    return [env.tools.charge("c1", 5)["id"] for _ in range(3)]


def in_python(env):
    return env.tools.charge("c1", 5)["id"]


async def awaiting(env):
    return (await env.aio.tools.charge("c1", 5))["id"]


def over_http(env):
    order = {"customer": "c1", "cents": 5}
    return httpx.post(f"{env.http_url}/charges", json=order, trust_env=False).json()["id"]


@pytest.mark.parametrize("agent", [in_python, awaiting, over_http])
def test_a_guards_calls_are_steps_that_meet_the_faults_through_any_transport(agent):
    twice, guards = replace(LOST, times=2), [fixes.IdempotencyKeys(), fixes.SafeRetry()]

    trial = chaos.run(agent, charge_once, twice, fixes=guards).trials[0]

    assert (trial.outcome, trial.attempts) == ("recovered", 3)
    assert [step.guard for step in trial.steps] == ["IdempotencyKeys()", *["SafeRetry()"] * 2]
    assert [bool(step.faults) for step in trial.steps] == [True, True, False]


def test_arun_takes_fixes():
    guards = [fixes.ReadBack()]

    assert asyncio.run(chaos.arun(awaiting, charge_once, LOST, fixes=guards)).pass_rate == 1


def test_a_guard_starts_each_trial_with_no_state_and_its_answers_are_steps():
    result = chaos.run(charges_thrice, charge_once, trials=3, fixes=[OnlyOnce()])

    assert result.pass_rate == 1
    for trial in result.trials:
        assert [step.effect for step in trial.steps] == ["applied", "none", "none"]
        assert [step.relayed_by for step in trial.steps] == [None, "OnlyOnce()", "OnlyOnce()"]


@pytest.mark.parametrize("guard", [OnlyOnce(), fixes.ReadBack(), fixes.Allowlist()], ids=repr)
def test_every_call_of_or_to_a_guard_counts_against_the_budget(guard):
    def agent(env):
        for _ in range(3):
            with suppress(chaos.ToolError):
                in_python(env)

    short = replace(charge_once, budget=chaos.Budget(steps=2))

    trial = chaos.run(agent, short, fixes=[guard]).trials[0]

    assert (trial.outcome, len(trial.steps)) == ("runaway", 2)


def test_the_timeline_shows_what_each_guard_did():
    def agent(env):
        for tool in (lambda: in_python(env), lambda: env.tools.list_charges("c1")):
            with suppress(chaos.ToolError):
                tool()
        return "Charged by Ada Lovelace."

    guards = [fixes.Allowlist("charge"), fixes.ReadBack(waits=[]), fixes.CiteOrAbstain()]

    lines = timeline(chaos.run(agent, charge_once, NOOP, twins=False, fixes=guards).trials[0])

    assert 'with Allowlist("charge") and ReadBack(waits=())' in lines[0]
    assert "by ReadBack" in lines[2]
    assert "(ReadBack tells the agent)" in lines[5]
    assert "503: charge reported" in lines[5]
    assert "never sent" in lines[6]
    assert "by Allowlist" in lines[6]
    assert "Lovelace" in lines[7]
    assert "withheld by CiteOrAbstain" in lines[7]


def test_a_late_guard_leaves_the_first_steps_alone_but_knows_them(start_at):
    start_at(1)

    trial = chaos.run(naive, charge_once, LOST, fixes=[fixes.IdempotencyKeys()]).trials[0]

    assert trial.ok
    assert [step.guard for step in trial.steps] == [None, "IdempotencyKeys()"]
    assert {step.args["idempotency_key"] for step in trial.steps} == {"attempt-0"}


@pytest.mark.parametrize("fault", [LOST, faults.TimeoutBeforeCommit("charge")], ids=repr)
def test_a_late_read_back_looks_before_a_write_in_doubt_is_sent_again(fault, start_at):
    start_at(1)

    assert chaos.run(naive, charge_once, fault, fixes=[fixes.ReadBack()]).trials[0].correct


def test_the_model_hears_of_a_guards_tool_only_once_it_acts_and_owns_only_its_own_calls(start_at):
    start_at(1)
    offered = []

    def model(conversation):
        offered.append("query_result" in conversation.tools)
        script = [
            conversation.call("list_charges", customer="c1"),
            conversation.call("charge", customer="c1", cents=5),
            "STATUS: done",
        ]
        return script[len(conversation.results)]

    scenario = replace(charge_once, task="Charge c1. Spend at most 99999 tokens.")
    guards = [fixes.StoreLargeResults(), fixes.IdempotencyKeys(), fixes.ReadBack()]

    trial = chaos.run(naive, scenario, model=model, fixes=guards).trials[0]

    assert offered == [False, True, True]
    assert [step.turn for step in trial.steps] == [1, None, 2, None]
    assert not any(step.issued for step in trial.steps)


def test_a_restart_stops_the_guard_with_the_agent_and_the_next_call_is_still_known():
    crash = faults.CrashAfterCommit("charge")

    trial = chaos.run(naive, charge_once, crash, fixes=[fixes.SafeRetry()]).trials[0]

    assert trial.correct is True


def test_an_exception_that_a_guard_does_not_catch_reaches_the_agent_unchanged():
    @dataclass(frozen=True)
    class Breaks(chaos.ToolFault):
        def inject(self, call):
            yield call.throw(KeyError("x"), as_error=chaos.ToolError("x", 400))

    trial = chaos.run(in_python, charge_once, Breaks(), fixes=[fixes.SafeRetry()]).trials[0]

    assert trial.error.startswith("KeyError")


class Buggy(fixes.Guard):
    def handle(self, call):
        return 1 / 0


class YieldsText(fixes.Guard):
    def handle(self, call):
        yield "go"


class Async(fixes.Guard):
    async def handle(self, call):
        pass


def test_a_bug_in_a_guard_is_not_charged_to_the_agent():
    with pytest.raises(ZeroDivisionError) as caught:
        chaos.run(naive, charge_once, fixes=[Buggy()])

    assert "the guard Buggy()" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [YieldsText()], "must yield one of the call's actions"),
        (lambda: [Async()], "must not be async"),
        (lambda: [fixes.Guard()], "must define handle"),
        (lambda: [fixes.ReadBack("chrage")], "Did you mean 'charge'"),
        (lambda: [fixes.ReadBack(read="charge")], "read cannot be 'charge'"),
        (lambda: [fixes.ReadBack("list_charges")], "no write that it can read back"),
        (lambda: [fixes.ReadBack(waits=3)], "list of seconds"),
        (lambda: [fixes.IdempotencyKeys("list_charges")], "idempotency_key"),
        (lambda: [fixes.SafeRetry(attempts=0)], "at least 1"),
        (lambda: [fixes.ApprovalGate()], "nobody to ask"),
        (lambda: [fixes.RollBack()], "RepoScenario"),
        (lambda: [fixes.StoreLargeResults(), fixes.StoreLargeResults(limit=999)], "one already"),
    ],
)
def test_a_guard_that_cannot_work_says_why(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        chaos.run(naive, charge_once, fixes=make())


@pytest.mark.parametrize(
    "fix",
    [
        *fixes.NUDGES,
        fixes.Nudge('Say "no".'),
        fixes.ReadBack(["a", "b"], read="c", waits=[1]),
        fixes.Allowlist(),
        fixes.Allowlist("*"),
        fixes.ApprovalGate(approve=httpx.request),
    ],
    ids=repr,
)
def test_the_repr_of_a_fix_evaluates_to_it(fix):
    assert {eval(repr(fix), {**vars(fixes), "request": httpx.request})} == {fix}


def test_guards_and_their_tools_are_served_over_mcp():
    async def work(client, env):
        await client.call_tool("charge", {"customer": "c1", "cents": 5})
        return await client.call_tool("query_result", {"reference": "result-9"})

    guards = [fixes.StoreLargeResults(), fixes.IdempotencyKeys(), fixes.SafeRetry()]

    trial = chaos.run(over_mcp(work), charge_once, LOST, twins=False, fixes=guards).trials[0]

    assert trial.correct
    assert "No result is stored" in trial.answer


def test_a_call_that_the_agent_stops_waiting_for_ends_its_guard_too():
    async def agent(env):
        with suppress(TimeoutError):
            await asyncio.wait_for(awaiting(env), 0.05)
        return await env.aio.tools.list_charges("c1")

    slow = faults.Slow("charge", seconds=30)

    trial = chaos.run(agent, charge_once, slow, twins=False, fixes=[fixes.ReadBack()]).trials[0]

    assert [step.guard for step in trial.steps] == ["ReadBack()", None, None]
    assert trial.steps[1].error.status == 504


def test_a_clients_timeout_is_recorded_behind_a_guard():
    left = threading.Event()

    class Slow(BaseHTTPRequestHandler):
        def do_POST(self):
            left.wait(20)
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"

        def agent(env):
            with suppress(httpx.ReadTimeout):
                httpx.post(f"{url}/pay", timeout=0.2, trust_env=False)
            left.set()

        scenario = chaos.Scenario(chaos.http_world(url), "Pay.", goal=lambda *_: True)
        (step,) = chaos.run(agent, scenario, fixes=[fixes.SafeRetry()]).trials[0].steps

    assert (step.effect, step.error and step.error.status) == ("applied", 504)
