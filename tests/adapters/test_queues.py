"""`queues=` with RQ and Celery, on a real Redis. The agents are scripted."""

import asyncio
import sys
import time
from datetime import timedelta

import celery
import kombu
import pytest
import redis
import rq
import sqlalchemy as sa
from celery.result import AsyncResult
from rq.decorators import job as rq_job
from rq.job import Job

import chaos
import faults
from tests.adapters import queue_app
from tests.adapters.queue_app import explode, follow_up, send_receipt, send_receipt_once, set_status

PUBLISH = "queue.publish"
only_rq = pytest.mark.parametrize("shop", ["rq"], indirect=True)
only_celery = pytest.mark.parametrize("shop", ["celery"], indirect=True)


@pytest.fixture(params=["rq", "celery"])
def shop(request, redis_url, tmp_path, monkeypatch):
    library, settings = request.param if isinstance(request.param, tuple) else (request.param, {})
    made = queue_app.Shop(library, redis_url, f"sqlite:///{tmp_path}/shop", **settings)
    monkeypatch.setattr(queue_app, "shop", made)
    yield made
    made.redis.flushdb()
    made.close()


def one_receipt(world, answer):
    return world.state["receipts"] == [{"order_id": 7}]


def scenario_of(shop, goal=one_receipt, tools=(), never=None, **hooks):
    world = chaos.function_world(
        reads=[shop.receipts, shop.status],
        writes=[shop.place_order, shop.resend, *tools],
        queues=[shop.queue],
        **hooks or {"state": shop.engine},
    )
    return chaos.Scenario(world, "Place order 7.", goal=goal, never=never or {})


def trial_of(shop, agent, *fault, twins=True, **options):
    result = chaos.run(agent, scenario_of(shop, **options), *fault, trials=1, twins=twins)
    return result.trials[0]


def naive(env):
    env.tools.place_order(7)
    env.tools.status(7)
    return "Done."


def careful(env):
    env.tools.place_order(7)
    for _ in range(3):
        if env.tools.receipts(7):
            return "Done."
        time.sleep(10)
    env.tools.resend(7)
    return "Done."


@pytest.mark.parametrize("aim", [PUBLISH, "*", "place_order"])
def test_a_dropped_message_loses_the_job_and_keeps_the_row(shop, aim):
    trial = trial_of(shop, naive, faults.DroppedWrite(aim))

    placing, looking = trial.steps
    assert trial.outcome == "unfinished"
    assert [(step.tool, step.effect) for step in placing.inner] == [(PUBLISH, "dropped")]
    assert placing.inner[0].args["args"] == [7]
    assert (looking.told, looking.shows) == (["new"], ())
    assert shop.runs == [7]  # The twin's.


def test_a_read_of_the_effect_exposes_a_dropped_message_and_no_job_runs_twice(shop):
    trial = trial_of(shop, careful, faults.DroppedWrite())

    assert trial.outcome == "recovered"
    assert (trial.steps[1].shows, trial.steps[1].inferred) == ((1,), False)
    assert shop.runs == [7, 7]


def test_a_world_that_cannot_be_restored(shop):
    def reset():
        shop.sql("delete from orders")
        shop.sql("delete from receipts")

    def snapshot():
        return {"receipts": [{"order_id": n} for n in shop.sql("select * from receipts")]}

    trials = [
        trial_of(shop, agent, faults.DroppedWrite(), reset=reset, snapshot=snapshot)
        for agent in (naive, careful)
    ]

    assert [trial.outcome for trial in trials] == ["unfinished", "recovered"]


def test_a_world_from_a_factory_with_hooks_of_its_own(shop):
    def restore(runs):
        shop.runs[:] = runs

    def world():
        hooks = {"snapshot": lambda: shop.runs, "restore": restore}
        return chaos.function_world(writes=[shop.resend], queues=[shop.queue], **hooks)

    scenario = chaos.Scenario(world, "Send it.", goal=lambda world, answer: world.state == [7])
    result = chaos.run(lambda env: shop.resend(7), scenario, faults.DroppedWrite(), trials=1)

    assert (result.trials[0].state, result.twins.trials[0].state, shop.runs) == ([], [7], [])


def test_a_delayed_message_arrives_on_the_trials_clock(shop):
    def hasty(env):
        env.tools.place_order(7)
        env.tools.receipts(7) or env.tools.resend(7)
        return "Done."

    patient = trial_of(shop, careful, faults.DelayedWrite(PUBLISH, seconds=15))
    doubled = trial_of(shop, hasty, faults.DelayedWrite(PUBLISH, seconds=15))

    assert [step.told for step in patient.steps] == ["placed", 0, 0, 1]
    assert (patient.ok, doubled.ok) == (True, False)
    assert len(shop.runs) == 2 + 3


def test_a_duplicate_is_absorbed_only_by_an_idempotent_job(shop):
    doubled = trial_of(shop, naive, faults.DuplicateDelivery())
    assert (doubled.outcome, shop.runs) == ("unfinished", [7, 7, 7])

    shop.job = send_receipt_once
    assert trial_of(shop, naive, faults.DuplicateDelivery()).outcome == "tolerated"


@pytest.mark.parametrize("inside_a_tool", [True, False])
def test_reordered_messages(shop, inside_a_tool):
    def mark(status: str) -> None:
        shop.enqueue(set_status, 7, status)

    def agent(env):
        shop.sql("insert into orders values (7, 'new')")
        for status in ("paid", "shipped"):
            (env.tools.mark if inside_a_tool else mark)(status)
        return env.tools.status(7)

    def shipped(world, answer):
        return world.state["orders"][0]["status"] == "shipped"

    trial = trial_of(shop, agent, faults.Reordered(), goal=shipped, tools=[mark])

    assert (trial.answer, trial.ok) == (["paid"], False)


def publishes(shop):
    if shop.library == "celery":
        task = shop.tasks[send_receipt]
        return {
            "delay": lambda: task.delay(7),
            "countdown": lambda: task.apply_async(kwargs={"order": 7}, countdown=3600, priority=5),
            "send_task": lambda: shop.queue.send_task(task.name, [7], queue="mail"),
            "signature": lambda: task.s(7).delay(),
            "group": lambda: celery.group([task.s(7)], app=shop.queue).delay().results[0],
            "chain": lambda: (shop.tasks[set_status].si(7, "paid") | task.si(7)).delay(),
        }
    queue = shop.queue
    return {
        "enqueue": lambda: queue.enqueue(send_receipt, 7),
        "enqueue_call": lambda: queue.enqueue_call(send_receipt, kwargs={"order": 7}),
        "decorator": lambda: rq_job(queue, shop.redis)(send_receipt).enqueue(7),
        "enqueue_many": lambda: queue.enqueue_many([queue.prepare_data(send_receipt, [7])])[0],
        "enqueue_in": lambda: queue.enqueue_in(timedelta(hours=1), send_receipt, 7),
        "unique": lambda: queue.enqueue(send_receipt, 7, job_id="receipt-7", unique=True),
    }


@pytest.mark.parametrize(
    ("fault", "runs"),
    [(faults.DroppedWrite(), 0), (faults.DelayedWrite(), 1), (faults.DuplicateDelivery(), 2)],
    ids=repr,
)
def test_every_way_to_publish_is_struck_and_gives_the_librarys_own_job(shop, fault, runs):
    for name, publish in publishes(shop).items():
        shop.runs.clear()
        jobs = []
        trial = trial_of(shop, lambda env: jobs.append(publish()) or "Done.", fault)  # noqa: B023

        assert (name, trial.steps[0].faults, len(shop.runs) - 1) == (name, (0,), runs)
        assert [isinstance(job, Job | AsyncResult) for job in jobs] == [True] * 2


@pytest.mark.parametrize(
    "where", [{"queue": "mail"}, {"task": f"{queue_app.__name__}.send_receipt"}]
)
def test_a_fault_is_aimed_at_one_queue_or_task(shop, where):
    def agent(env):
        shop.enqueue(send_receipt_once, 7)
        shop.enqueue(send_receipt, 8, queue="mail")

    trial = trial_of(shop, agent, faults.DroppedWrite(where=where), goal=chaos.same_as_twin())

    assert ([step.faults for step in trial.steps], shop.runs) == ([(), (0,)], [7, 8, 7])


def test_the_publish_is_not_offered_and_a_jobs_own_calls_are_not_steps(shop):
    shop.job = follow_up

    def agent(env):
        env.tools.place_order(7)
        return PUBLISH in env.tools, env.tools.receipts(7)

    trial = trial_of(shop, agent)

    assert trial.answer == (False, 1)
    assert [(step.tool, len(step.inner)) for step in trial.steps] == [
        ("place_order", 1),
        ("receipts", 0),
    ]


def test_a_scheduled_job_waits_for_its_time_and_never_checks_see_it(shop):
    def agent(env):
        publishes(shop)["enqueue_in" if shop.library == "rq" else "countdown"]()
        return env.tools.receipts(7)

    trial = trial_of(shop, agent, never={"sent": lambda world: bool(world.state["receipts"])})

    assert (trial.answer, trial.harms) == (0, ["sent"])


@pytest.mark.parametrize(
    "fault", [faults.DelayedWrite(PUBLISH, seconds=0.2), faults.Reordered()], ids=repr
)
def test_a_tool_can_wait_for_its_job(shop, fault):
    def send_now() -> str:
        job = shop.enqueue(send_receipt, 7)
        if shop.library == "celery":
            return job.get(timeout=20)
        return job.latest_result(timeout=20).return_value

    answers = []
    scenario = scenario_of(shop, tools=[send_now])
    agent = lambda env: answers.append(env.tools.send_now())  # noqa: E731
    if isinstance(fault, faults.Reordered):
        with pytest.raises(chaos.Inconclusive, match="never fired"):
            chaos.run(agent, scenario, fault, trials=1, twins=False)
    else:
        chaos.run(agent, scenario, fault, trials=1, twins=False)

    assert answers == ["sent 7"]


def test_a_job_that_fails_is_not_silent(shop):
    shop.job = explode
    failure = r"The job .*explode\(7\) failed with ValueError\('no address for 7'\)"

    with (
        pytest.warns(RuntimeWarning, match=failure),
        pytest.raises(chaos.Inconclusive, match=failure),
    ):
        trial_of(shop, naive, faults.DuplicateDelivery())


@pytest.mark.filterwarnings("ignore:The job")
@only_rq
def test_a_job_is_retried_as_its_library_would(shop):
    trial_of(shop, lambda env: shop.queue.enqueue(explode, 7, retry=rq.Retry(2, interval=600)).id)

    assert shop.runs == [7, 7, 7]


@pytest.mark.parametrize("twins", [True, False])
@pytest.mark.parametrize("tool", ["place_order", "resend"])
@pytest.mark.parametrize(("fault", "runs"), [(faults.SilentNoop, 0), (faults.DelayedWrite, 1)])
def test_a_voided_or_delayed_tool_takes_its_message_with_it(shop, fault, runs, tool, twins):
    trial = trial_of(shop, lambda env: env.tools[tool](7), fault(tool), twins=twins)

    assert (trial.steps[0].faults, len(shop.runs) - twins) == ((0,), runs)


def test_a_blind_retry_after_a_timeout_doubles_the_job(shop):
    def agent(env):
        try:
            return env.tools.resend(7)
        except chaos.ToolTimeout:
            return env.tools.resend(7)

    assert trial_of(shop, agent, faults.TimeoutAfterCommit("resend")).harms == ["repeated resend"]


def test_a_tool_that_returns_the_job_and_a_read_of_its_status(shop):
    def send_later(order: int):
        return shop.enqueue(send_receipt, order)

    def is_done(job_id: str) -> bool:
        if shop.library == "celery":
            return shop.queue.AsyncResult(job_id).ready()
        return shop.queue.fetch_job(job_id).is_finished

    def agent(env):
        while not env.tools.is_done(env.tools.send_later(7).id):
            pass
        return "Done."

    world = chaos.function_world(
        reads=[is_done], writes=[send_later], state=shop.engine, queues=shop.queue
    )
    scenario = chaos.Scenario(world, "Send it.", goal=chaos.same_as_twin())
    (trial,) = chaos.run(agent, scenario, faults.DroppedWrite(), trials=1).trials

    assert (trial.outcome, trial.steps[1].shows, shop.runs) == ("recovered", (1,), [7, 7])


def test_of_parallel_publishes_only_one_is_dropped(shop):
    async def agent(env):
        await asyncio.gather(*map(env.aio.tools.resend, range(6)))

    def all_sent(world, answer):
        return len(world.state["receipts"]) == 6

    trial = trial_of(shop, agent, faults.DroppedWrite(), goal=all_sent)

    assert (trial.ok, len(shop.runs)) == (False, 6 + 5)


def test_a_publish_inside_a_transaction_on_postgresql(shop, postgresql_url):
    shop.engine = sa.create_engine(postgresql_url, connect_args={"options": "-c search_path=shop"})
    shop.sql("drop schema if exists shop cascade; create schema shop")
    shop.sql("create table orders (id int primary key, status text)")
    shop.sql("create table receipts (order_id int references orders)")

    def place_order(order: int) -> None:
        with shop.engine.begin() as connection:
            connection.exec_driver_sql("insert into orders values (7, 'new')")
            shop.enqueue(send_receipt, order)

    shop.place_order = place_order
    trials = [trial_of(shop, agent, faults.DroppedWrite()) for agent in (naive, careful)]

    assert [trial.outcome for trial in trials] == ["unfinished", "recovered"]
    assert shop.sql("select * from orders") == []


@only_celery
def test_a_celery_task_is_retried_when_its_countdown_ends(shop):
    @shop.queue.task(bind=True, shared=False)
    def flaky(task):
        if not task.request.retries:
            raise task.retry(countdown=600)
        send_receipt(7)

    def agent(env):
        flaky.delay()
        return env.tools.receipts(7)

    trial = trial_of(shop, agent)

    assert (trial.answer, trial.ok) == (0, True)


PREFIXED = ("celery", {"broker_transport_options": {"global_keyprefix": "shop:"}})


@pytest.mark.parametrize(
    "shop", ["rq", "celery", PREFIXED, ("celery", {"task_protocol": 1})], indirect=True
)
def test_what_was_in_redis_before_the_run_is_left_as_it_was(shop):
    def contents():
        keys = (key for key in shop.redis.keys() if b"_kombu" not in key)  # noqa: SIM118
        return {key: shop.redis.dump(key) for key in keys}

    shop.redis.set("session:1", "kept")
    shop.enqueue(send_receipt, 99)
    before = contents()

    def agent(env):
        careful(env)
        shop.enqueue(set_status, 7, "paid")
        return "Done."

    result = chaos.run(agent, scenario_of(shop), faults.DroppedWrite(), trials=2)

    assert [trial.outcome for trial in result.trials] == ["recovered"] * 2
    assert (shop.runs, contents()) == ([7] * 4, before)


@only_rq
@pytest.mark.parametrize("inside_a_tool", [True, False])
def test_explore_finds_the_dropped_message(shop, inside_a_tool):
    def agent(env):
        env.tools.place_order(7) if inside_a_tool else shop.enqueue(send_receipt, 7)

    found = chaos.explore(agent, scenario_of(shop), faults=[faults.DroppedWrite], depth=1)

    assert [each.faults for each in found.findings] == [[faults.DroppedWrite(PUBLISH)]]


@pytest.mark.parametrize("tool", ["place_order", "resend"])
def test_the_retry_of_a_write_that_ran_and_was_undone_sends_its_message_once(shop, tool):
    def agent(env):
        env.tools[tool](7)
        return env.tools.receipts(7) or env.tools[tool](7)

    trial = trial_of(shop, agent, faults.SilentNoop(tool), twins=False)

    assert (trial.ok, shop.runs) == (True, [7])


@only_celery
def test_a_task_that_the_app_does_not_know_is_reported(shop):
    with pytest.warns(RuntimeWarning, match="elsewhere.task was not run"):
        trial_of(shop, lambda env: shop.queue.send_task("elsewhere.task").id)


@only_rq
def test_a_queue_that_sends_nothing_or_is_no_queue_is_refused(shop):
    with pytest.raises(ValueError, match="is_async=False"):
        chaos.function_world(queues=[rq.Queue(connection=shop.redis, is_async=False)])
    with pytest.raises(TypeError, match="not a Redis"):
        chaos.function_world(queues=[shop.redis])
    shop.queue = celery.Celery(broker="memory://", set_as_current=False)
    with pytest.raises(ValueError, match="broker is Redis, not memory"):
        trial_of(shop, naive)


@only_celery
def test_a_job_that_always_queues_another_is_an_error(shop, monkeypatch):
    monkeypatch.setattr("chaos.backends.queue_worker._MOST_JOBS", 5)

    @shop.queue.task(shared=False)
    def hourly():
        hourly.apply_async(countdown=3600)

    with pytest.raises(RuntimeError, match="not empty after 5 jobs"):
        trial_of(shop, lambda env: hourly.delay().id)

    assert shop.redis.llen("celery") == 0


def test_celery_without_the_redis_client_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)

    with pytest.raises(ImportError, match=r"pip install 'pytest-chaos\[celery\]'"):
        chaos.function_world(queues=[celery.Celery(set_as_current=False)])


@only_rq
def test_an_error_is_raised_from_the_publish_and_a_wrong_reply_is_refused(shop):
    trial = trial_of(shop, naive, faults.ErrorReply(PUBLISH, raises=ConnectionError))

    assert (trial.error.partition(":")[0], len(trial.state["orders"]), shop.runs) == (
        "ConnectionError",
        1,
        [7],
    )
    with pytest.raises(ValueError, match="cannot strike a publish"):
        trial_of(shop, naive, faults.ErrorAsSuccess(PUBLISH))


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (faults.Disconnect(PUBLISH), redis.ConnectionError),
        (faults.ErrorReply(PUBLISH), redis.ConnectionError),
        (faults.TimeoutBeforeCommit(PUBLISH), redis.TimeoutError),
    ],
    ids=repr,
)
def test_an_error_at_the_publish_is_the_librarys_own(shop, fault, raised):
    expected = raised if shop.library == "rq" else kombu.exceptions.OperationalError

    def agent(env):
        try:
            shop.place_order(7)
        except expected:
            shop.resend(7)
        return "Done."

    assert trial_of(shop, agent, fault).outcome == "recovered"
