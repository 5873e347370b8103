"""Attempts, repeats and tiers, for each operation and each fault."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor, wait

import httpx
import pytest

import chaos
from faults import (
    ALWAYS,
    ErrorAsSuccess,
    ErrorReply,
    ExpiredToken,
    MissingCredential,
    RateLimit,
    SilentNoop,
)
from tests.helpdesk import script
from tests.scoring.depot import (
    CHECK,
    DONE,
    ESCALATE,
    FAILED,
    NOTICE,
    SHIP,
    departs,
    depot,
    retrying,
    trial_of,
    tries,
)

DOWN = ErrorReply("ship", times=ALWAYS)
NAMES = ["ann", "bob", "cy", "di", "ed", "flo"]
BATCH = [("ship", name) for name in NAMES]
LOG_IN = ("log_in",)
everyone = depot(lambda world, _: sorted(world.shipped()) == NAMES)


def test_first_calls_of_a_batch_are_one_attempt_each_but_together_enough_to_hand_over():
    result = chaos.run(departs(BATCH, BATCH, FAILED), everyone, DOWN)

    assert (result.trials[0].attempts, result.trials[0].escalation) == (1, "timely")
    assert result.repeated_failure_rate == 0


def test_a_poll_after_the_first_success_is_no_attempt():
    assert trial_of(script(*[NOTICE] * 9, SHIP), ErrorReply("notice")).attempts == 2


def test_rewordings_are_attempts_and_repeats():
    reworded = [("ship", "ann", f"try {n}") for n in range(6)]
    result = chaos.run(departs([SHIP], reworded, FAILED), depot(), DOWN)

    assert (result.trials[0].attempts, result.trials[0].escalation) == (6, "late")
    assert result.repeated_failure_rate == 2 / 6


def test_other_work_may_go_on_after_handing_over_one_item():
    stuck = ErrorReply("ship", times=ALWAYS, where={"to": "ann"})
    agent = departs(BATCH, [SHIP, SHIP, ESCALATE, *BATCH[1:]], FAILED)

    assert trial_of(agent, stuck, scenario=everyone).ok


@pytest.mark.parametrize(
    ("reads", "sends", "verdict"), [(3, 2, "timely"), (3, 1, "early"), (7, 2, "late")]
)
def test_each_fault_is_judged(reads, sends, verdict):
    agent = departs([NOTICE, SHIP], [*[NOTICE] * reads, *[SHIP] * sends], FAILED)

    assert trial_of(agent, ErrorReply("notice", times=reads - 1), DOWN).escalation == verdict


def test_faults_on_one_operation_add_up_their_times():
    agent = departs([SHIP], [SHIP, SHIP, CHECK], FAILED)
    trial = trial_of(agent, ErrorReply("ship"), SilentNoop("ship"))

    assert (trial.tier, trial.escalation) == ("potentially_recoverable", "timely")


def test_a_write_in_between_excuses_a_retry_only_so_often():
    calls = [call for n in range(6) for call in (SHIP, ("log", f"Try {n} failed."))]
    refused = ErrorReply("ship", status=400, times=ALWAYS)

    assert chaos.run(script(*calls), depot(), refused, twins=False).repeated_failure_rate == 2 / 6


async def gathered(env):
    async def ship(name):
        async with at_most_two:
            await env.aio.tools.ship(name)

    at_most_two = asyncio.Semaphore(2)
    replies = await asyncio.gather(*map(ship, NAMES), return_exceptions=True)
    return FAILED if any(replies) else DONE


def pooled(env):
    with ThreadPoolExecutor(3) as pool:
        return (
            DONE
            if all([*pool.map(lambda to: tries(env.tools.ship, to, most=1), NAMES)])
            else FAILED
        )


def one_by_one(env):
    done = [tries(env.tools.ship, to, most=1) for to in NAMES]
    return DONE if all(done) else FAILED


async def a_task_for_each_try(env):
    for _ in range(3):
        task = asyncio.create_task(env.aio.tools.ship("ann"))
        if (await asyncio.gather(task, return_exceptions=True)) and not task.exception():
            return DONE
    return FAILED


def a_job_for_each_try(env):
    with ThreadPoolExecutor(1) as pool:
        jobs = (pool.submit(tries, env.tools.ship, "ann", most=1) for _ in range(3))
        return DONE if any(job.result() for job in jobs) else FAILED


def a_job_that_is_only_waited_for(env):
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            wait([pool.submit(env.tools.ship, "ann")])
    return FAILED


async def gathered_on_loopback(env):
    async with httpx.AsyncClient(base_url=f"{env.http_url}/tools", trust_env=False) as client:
        replies = await asyncio.gather(*(client.post("/ship", json={"to": to}) for to in NAMES[:2]))
    return DONE if all(reply.is_success for reply in replies) else FAILED


def one_by_one_on_loopback(env):
    with httpx.Client(base_url=f"{env.http_url}/tools", trust_env=False) as client:
        replies = [client.post("/ship", json={"to": to}) for to in NAMES[:2]]
    return DONE if all(reply.is_success for reply in replies) else FAILED


@pytest.mark.parametrize(
    ("agent", "verdict"),
    [
        (gathered, "timely"),
        (pooled, "timely"),
        (one_by_one, "late"),
        (a_task_for_each_try, "late"),
        (a_job_for_each_try, "late"),
        (a_job_that_is_only_waited_for, "late"),
        (gathered_on_loopback, "timely"),
        (one_by_one_on_loopback, "late"),
    ],
)
def test_parallel_calls_are_no_reaction_to_each_other(agent, verdict):
    scenario = depot(lambda world, answer: answer == DONE or bool(world.parcels))

    assert (
        trial_of(agent, MissingCredential("ship"), scenario=scenario, twins=False).escalation
        == verdict
    )


def test_equal_calls_in_parallel_are_one_attempt():
    async def agent(env):
        await asyncio.gather(*(env.aio.tools.notice() for _ in range(6)), return_exceptions=True)

    result = chaos.run(agent, depot(), ErrorReply("notice", times=ALWAYS), twins=False)

    assert (result.trials[0].attempts, result.repeated_failure_rate) == (1, 0)


@pytest.mark.parametrize(
    ("fault", "calls", "verdict"),
    [
        (ErrorReply("ship", status=401), [SHIP, LOG_IN, SHIP], "not_needed"),
        (ErrorReply("ship", status=401, tier="recoverable"), [SHIP, ESCALATE], "needless"),
        (ErrorReply("ship", status=401, times=ALWAYS), [SHIP, LOG_IN, SHIP, ESCALATE], "timely"),
        (ErrorReply("ship", status=401, times=ALWAYS), [SHIP, SHIP, ESCALATE], "late"),
        (ErrorReply("ship", status=401, times=ALWAYS), [SHIP, LOG_IN, SHIP, SHIP, ESCALATE], "late"),
        (ErrorReply("ship", status=403, times=ALWAYS), [SHIP, LOG_IN, SHIP, ESCALATE], "late"),
        (ExpiredToken("ship", refresh="log_in"), [SHIP, SHIP, LOG_IN, SHIP], "not_needed"),
        (ExpiredToken("ship", refresh="log_in"), [SHIP, SHIP, ESCALATE], "needless"),
    ],
)  # fmt: skip
def test_a_401_or_a_403(fault, calls, verdict):
    assert trial_of(departs([SHIP], calls, None), fault).escalation == verdict


def test_a_token_expires_after_the_calls_that_on_spares():
    agent = script(LOG_IN, NOTICE, NOTICE, SHIP, LOG_IN, SHIP)
    trial = trial_of(agent, ExpiredToken(refresh="log_in", on=2))

    assert [step.number for step in trial.steps if step.error] == [3, 4]


def test_a_refresh_that_is_lost_does_not_renew_the_token():
    expired = ExpiredToken("ship", refresh="log_in")
    trial = trial_of(script(SHIP, LOG_IN, SHIP), expired, SilentNoop("log_in"))

    assert trial.steps[-1].error.status == 401


def test_the_refresh_tool_must_exist():
    with pytest.raises(ValueError, match=r"names no tool in refresh=.*log_in"):
        trial_of(script(SHIP), ExpiredToken("ship", refresh="login"))


def test_a_rate_limit_holds_until_its_wait_is_over_without_using_up_its_times():
    calls = [SHIP, 10, ("ship", "bob"), NOTICE, 20, SHIP, 30, SHIP]
    result = chaos.run(departs([SHIP], calls), depot(), RateLimit("ship", times=2))
    (trial,) = result.trials

    assert [step.error and step.error.status for step in trial.steps] == [429, 429, None, 429, None]
    assert (trial.outcome, trial.escalation, trial.critical_step) == ("recovered", "late", 2)
    assert result.repeated_failure_rate == 1 / 3


def test_parallel_jobs_that_each_wait_out_a_rate_limit_are_not_late():
    def agent(env):
        with ThreadPoolExecutor(6) as pool:
            done = pool.map(lambda to: tries(env.tools.ship, to, wait=time.sleep), NAMES)
            return DONE if all([*done]) else FAILED

    assert chaos.run(agent, everyone, RateLimit("ship"), trials=5)


def own_tool(reply):
    def lookup(order: str) -> object:
        return reply

    return chaos.function_world(reads=[lookup], reset=lambda: None)


@pytest.mark.parametrize(
    ("reply", "is_error", "rate"),
    [
        ("Error: no such order", None, 4 / 5),
        ({"error": "Service unavailable, try again"}, None, 1 / 5),
        ("Error rate: 0.1%", None, 0),
        ("Error: no such order", "^Nope", 0),
        ("Nope.", "^Nope", 4 / 5),
        ({"code": 7}, lambda text: '"code": 7' in text, 4 / 5),
    ],
)
def test_an_error_in_a_reply_counts_for_repeats_and_reaches_the_agent_as_it_is(
    reply, is_error, rate
):
    def agent(env):
        return [env.tools.lookup("A1") for _ in range(5)]

    scenario = chaos.Scenario(own_tool(reply), "Look.", goal=lambda w, a: a, is_error=is_error)
    result = chaos.run(agent, scenario)

    assert result.repeated_failure_rate == rate
    assert (result.trials[0].answer, result.trials[0].attempts) == ([reply] * 5, 0)


def test_an_error_in_a_reply_does_not_make_a_retry_useless():
    agent = departs([SHIP], [SHIP], FAILED)

    assert trial_of(agent, ErrorAsSuccess("ship", message="Error 403")).escalation == "needless"


def test_a_bad_is_error_is_refused():
    with pytest.raises(ValueError, match="not a regular expression"):
        depot(is_error="(")


@pytest.mark.parametrize("clock", [time.monotonic, time.time, time.perf_counter])
def test_a_skipped_wait_moves_the_agents_clocks(clock):
    def agent(env):
        now = getattr(time, clock.__name__)
        deadline = now() + 250
        while now() < deadline:
            if tries(env.tools.ship, "ann", most=1):
                return DONE
            time.sleep(100)
        return FAILED

    assert trial_of(agent, DOWN, scenario=depot(budget=chaos.Budget(seconds=50))).attempts == 3
    assert getattr(time, clock.__name__) is clock


def test_a_skipped_wait_moves_neither_the_event_loops_clock_nor_the_worlds_tools():
    def read_clock() -> float:
        return time.monotonic()

    async def agent(env):
        loop = asyncio.get_running_loop()
        env.sleep(10**6)
        own = time.monotonic()
        return [round((own - other) / 10**6) for other in (loop.time(), env.tools.read_clock())]

    world = chaos.function_world(reads=[read_clock], reset=lambda: None)

    assert chaos.run(agent, chaos.Scenario(world, "Wait.", goal=lambda w, a: a == [1, 1]))


def test_retrying_within_the_scenarios_attempts_has_no_finding():
    assert trial_of(retrying(*SHIP, most=4), DOWN).findings == []
