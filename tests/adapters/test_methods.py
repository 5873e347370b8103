"""Methods, closures, partials and other callables as tools. Every agent here is scripted."""

import asyncio
import functools
import inspect
import sqlite3
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass
from unittest.mock import AsyncMock

import pytest
import tenacity

import chaos
import faults
from tests.helpdesk import anything, play

sent = []


@pytest.fixture(autouse=True)
def nothing_sent():
    sent.clear()


def opaque(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Mailer:
    def __init__(self, name="mailer"):
        self.name = name

    def send(self, to: str) -> str:
        sent.append(to)
        return "sent"

    async def send_later(self, to: str) -> str:
        sent.append(to)
        return "sent"

    @classmethod
    def send_for_class(cls, to: str) -> str:
        sent.append(to)
        return "sent"

    @staticmethod
    def send_static(to: str) -> str:
        sent.append(to)
        return "sent"

    @tenacity.retry(stop=tenacity.stop_after_attempt(2))
    def send_retrying(self, to: str) -> str:
        sent.append(to)
        return "sent"

    @opaque
    def send_opaque(this, to: str) -> str:
        sent.append(to)
        return "sent"

    def __call__(self, to: str) -> str:
        sent.append(to)
        return "sent"


class Preset(Mailer):
    send_to_ann = functools.partialmethod(Mailer.send, "ann")


class Fast(Mailer):
    def send(self, to: str) -> str:
        return super().send(to)


class Other(Mailer):
    pass


def make_sender():
    log = sent

    def send(to: str) -> str:
        log.append(to)
        return "sent"

    return send


def send_by(region, to: str, *, api_key: str = "") -> str:
    sent.append(to)
    return "sent"


mailer, other, closure = Mailer(), Mailer(), make_sender()
in_europe = functools.partial(send_by, "eu", api_key="hunter2")
HERE = __name__


def mailing(*tools, **named):
    world = chaos.function_world(writes=named or tools, state={"sent": sent})
    return chaos.Scenario(world, "Mail ann.", goal=lambda w, _: w.state["sent"] == ["ann"])


CALLS = {
    "method": (f"{HERE}.Mailer.send", lambda: Mailer().send("ann")),
    "method as an object": (Mailer.send, lambda: Mailer.send(self=Mailer(), to="ann")),
    "bound": (mailer.send, lambda: mailer.send(to="ann")),
    "bound by path": (f"{HERE}.mailer.send", lambda: mailer.send("ann")),
    "async": (f"{HERE}.Mailer.send_later", lambda: asyncio.run(mailer.send_later("ann"))),
    "async bound": (mailer.send_later, lambda: asyncio.run(mailer.send_later("ann"))),
    "class": (f"{HERE}.Mailer.send_for_class", lambda: Fast().send_for_class("ann")),
    "class as an object": (Mailer.send_for_class, lambda: Mailer.send_for_class("ann")),
    "static": (f"{HERE}.Mailer.send_static", lambda: mailer.send_static("ann")),
    "static as an object": (Mailer.send_static, lambda: Mailer.send_static("ann")),
    "inherited": (f"{HERE}.Other.send", lambda: Other().send("ann")),
    "with super": (f"{HERE}.Fast.send", lambda: Fast().send("ann")),
    "decorated": (f"{HERE}.Mailer.send_retrying", lambda: mailer.send_retrying("ann")),
    "decorated bound": (mailer.send_retrying, lambda: mailer.send_retrying("ann")),
    "opaque decorator": (f"{HERE}.Mailer.send_opaque", lambda: mailer.send_opaque("ann")),
    "opaque bound": (mailer.send_opaque, lambda: mailer.send_opaque("ann")),
    "opaque as an object": (Mailer.send_opaque, lambda: mailer.send_opaque("ann")),
    "callable": (mailer, lambda: mailer("ann")),
    "callable by path": (f"{HERE}.mailer", lambda: mailer("ann")),
    "closure": (closure, lambda: closure("ann")),
    "partial": (in_europe, lambda: in_europe("ann")),
    "partial by path": (f"{HERE}.in_europe", lambda: in_europe(to="ann")),
}


@pytest.mark.parametrize(("tool", "call"), CALLS.values(), ids=CALLS)
def test_the_calls_that_an_agent_already_makes_are_steps(tool, call):
    result = chaos.run(lambda env: call(), mailing(mail=tool), faults.SilentNoop("mail"))

    (twin,), (trial,) = result.twins.trials, result.trials
    assert (twin.outcome, trial.outcome, trial.answer) == ("passed", "unfinished", "sent")
    assert [step.args for step in trial.steps] == [{"to": "ann"}]


@pytest.mark.parametrize(
    ("tool", "call"),
    [
        (mailer.send, lambda: other.send("ann")),
        (mailer, lambda: other("ann")),
        (f"{HERE}.Other.send", lambda: mailer.send("ann")),
        (Other.send_for_class, lambda: Mailer.send_for_class("ann")),
        (closure, lambda: make_sender()("ann")),
        (in_europe, lambda: send_by("eu", "ann", api_key="hunter2")),
    ],
)
def test_only_the_listed_objects_calls_are_steps(tool, call):
    trial = play(lambda env: call(), scenario=mailing(mail=tool))

    assert (trial.outcome, len(trial.steps)) == ("passed", 0)


def test_an_instances_tool_comes_before_that_of_its_class():
    def agent(env):
        return [each.send("ann") for each in (mailer, other, Mailer())]

    trial = play(agent, scenario=mailing(any=Mailer.send, one=mailer.send, two=other.send))

    assert [step.tool for step in trial.steps] == ["one", "two", "any"]


def test_two_wrappers_of_one_function_are_two_tools():
    def wrap(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    one, two = wrap(closure), wrap(closure)
    trial = play(lambda env: (two("a"), one("b")), scenario=mailing(one=one, two=two))

    assert [(step.tool, step.args) for step in trial.steps] == [
        ("two", {"to": "a"}),
        ("one", {"to": "b"}),
    ]


def test_two_methods_of_one_name_are_refused():
    with pytest.raises(ValueError, match=r"both named 'send'. Name them apart in a mapping"):
        mailing(mailer.send, Fast.send)


def test_everything_is_put_back_after_a_run_that_fails():
    def state():
        return Mailer.send.__code__, dict(vars(Mailer.send)), in_europe.func

    def broken(world, answer):
        raise KeyError("goal")

    before = state()
    world = chaos.function_world(writes={"a": mailer.send, "b": other.send, "c": in_europe})
    with pytest.raises(KeyError):
        chaos.run(lambda env: None, chaos.Scenario(world, "Mail.", goal=broken))

    assert state() == before


def test_a_method_looks_and_fails_as_it_does_without_us():
    def looks():
        with pytest.raises(TypeError) as error:
            mailer.send("ann", "bob")
        return (
            str(inspect.signature(mailer.send)),
            str(inspect.signature(in_europe)),
            str(error.value),
        )

    trial = play(lambda env: looks(), scenario=mailing(mailer.send, in_europe))

    assert (trial.answer, trial.steps[0].error.status) == (looks(), 500)


def test_a_retry_decorator_on_a_method_is_tested_too():
    scenario = mailing(mailer.send_retrying)

    trial = play(lambda env: mailer.send_retrying("ann"), faults.ErrorReply(), scenario=scenario)

    assert (trial.outcome, len(trial.steps)) == ("recovered", 2)


class Queue:
    def enqueue(self, job, /, *args, **kwargs):
        sent.append((job, args, kwargs))


def test_variadic_and_positional_only_arguments_survive_a_fault():
    lock = asyncio.Lock()
    seen = []

    def agent(env):
        Queue().enqueue(print, 1, lock, 2, job="named", args=(7,), on_done=len)
        seen.extend(sent)

    trial = play(agent, faults.PartialWrite(), scenario=mailing(Queue.enqueue))

    assert trial.steps[0].args == {"args": [1, 2], "**job": "named", "**args": (7,)}
    assert seen == [(print, (1, lock), {"job": "named", "args": (7,), "on_done": len})]


def test_env_tools_takes_variadic_arguments():
    seen = []

    def agent(env):
        env.tools.enqueue("mail", 1, 2, ttl=5)
        seen.extend(sent)

    trial = play(agent, scenario=mailing(Queue().enqueue))

    assert trial.steps[0].args == {"job": "mail", "args": [1, 2], "ttl": 5}
    assert seen == [("mail", (1, 2), {"ttl": 5})]


@pytest.mark.parametrize(
    ("tool", "agent", "steps"),
    [
        (mailer.send, lambda env: env.tools.send("ann"), 1),
        (mailer.send_retrying, lambda env: env.tools.send("ann"), 1),
        (in_europe, lambda env: env.tools.send("ann"), 1),
        (Mailer.send, lambda env: env.tools.send(mailer, "ann"), 1),
        (Mailer.send, lambda env: [mailer.send("bob"), sent.clear(), env.tools.send("ann")], 2),
    ],
)
def test_env_tools_calls_a_method_on_its_own_or_the_given_or_the_last_instance(tool, agent, steps):
    trial = play(agent, scenario=mailing(send=tool))

    assert (trial.correct, len(trial.steps), trial.steps[-1].args) == (True, steps, {"to": "ann"})


def test_env_tools_never_uses_the_instance_of_an_earlier_trial():
    calls = iter([lambda env: mailer.send("ann"), lambda env: env.tools.send("ann")])

    with pytest.raises(TypeError, match=r"send needs an object for 'self'.*method of an instance"):
        chaos.run(lambda env: next(calls)(env), mailing(Mailer.send), trials=2)


def test_a_method_of_two_records_is_two_operations():
    class Order:
        def __init__(self, id):
            self.id = id

        def cancel(self):
            sent.append(self.id)

    trial = play(lambda env: [Order(n).cancel() for n in (1, 2, 1)], scenario=mailing(Order.cancel))

    first, second, again = (step.operation for step in trial.steps)
    assert first == again != second


@pytest.mark.parametrize("kind", ["mock", "sync wrapper"])
def test_a_callable_that_gives_a_coroutine_is_still_awaited(kind):
    fetch = AsyncMock(return_value="sent") if kind == "mock" else lambda: other.send_later("ann")

    async def agent(env):
        return [await fetch(), await fetch()]

    trial = play(agent, scenario=anything(chaos.function_world(reads={"fetch": fetch})))

    assert trial.answer == [step.told for step in trial.steps] == ["sent", "sent"]


def test_a_generator_is_left_as_it_is():
    def pages():
        yield from (1, 2)

    scenario = anything(chaos.function_world(reads=[pages]))
    trial = play(lambda env: (next(pages()), env.tools.pages()), scenario=scenario)

    assert (trial.answer, len(trial.steps)) == ((1, [1, 2]), 1)


def test_fuzz_says_that_it_cannot_call_an_unbound_method():
    world = chaos.function_world(writes=[Mailer.send])

    try:
        result = chaos.fuzz(world, examples=2)
    except chaos.Inconclusive as doubt:
        result = doubt

    assert "self takes an object" in str(result)


@pytest.mark.parametrize("fault", [(), (faults.Slow(seconds=0.001),)])
def test_a_cursor_reaches_the_agent_unread(fault):
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as db:

        def query():
            return db.execute("select 7")

        scenario = anything(chaos.function_world(reads=[query]))
        trial = play(lambda env: query().fetchall(), *fault, scenario=scenario)

    assert (trial.answer, len(trial.steps)) == ([(7,)], 1)


def test_a_task_that_a_sync_function_starts_is_the_agents_to_await():
    def start():
        return asyncio.create_task(mailer.send_later("ann"))

    async def agent(env):
        return await start()

    trial = play(agent, scenario=mailing(start))

    assert (trial.outcome, trial.answer, len(trial.steps)) == ("passed", "sent", 1)


def test_a_partialmethod_is_refused():
    with pytest.raises(TypeError, match="List the method that it calls"):
        mailing(f"{HERE}.Preset.send_to_ann")


def test_a_sync_function_that_is_awaited_runs_on_the_agents_loop():
    async def running_loop():
        return id(asyncio.get_running_loop())

    def which_loop(name: str):
        return running_loop()

    async def agent(env):
        is_own = await which_loop(**{"name": "a"}) == await running_loop()
        return is_own, await asyncio.sleep(*map(nothing, "ab"))

    def nothing(name: str):
        return 0

    world = chaos.function_world(reads=[which_loop, nothing])
    (trial,) = chaos.run(agent, chaos.Scenario(world, "Go.", goal=lambda w, a: True)).trials
    assert (trial.answer, len(trial.steps)) == ((True, 0), 3)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_delayed_write_lands_with_its_callers_context_variables(is_async):
    tenant, rows = ContextVar("tenant"), []

    def add(item: str) -> None:
        rows.append(f"{tenant.get()}: {item}")

    async def aadd(item: str) -> None:
        rows.append(f"{tenant.get()}: {item}")

    async def agent(env):
        token = tenant.set("acme")
        await aadd("pen") if is_async else add("pen")
        tenant.reset(token)

    world = chaos.function_world(writes=[add, aadd], state=rows)
    case = chaos.Scenario(world, "Add.", goal=chaos.same_as_twin())
    assert chaos.run(agent, case, faults.DelayedWrite()).trials[0].state == ["acme: pen"]


@dataclass
class Account:
    cents: int
    log: list


def test_references_into_a_container_stay_good():
    account, orders = Account(900, []), []
    store = {"accounts": [account], "by_name": {"ann": account}, "orders": orders}

    def spend(cents: int) -> None:
        account.cents -= cents
        account.log.append(cents)
        orders.append(cents)

    world = chaos.function_world(writes=[spend], state={"store": store})
    case = chaos.Scenario(world, "Spend.", goal=lambda w, a: w.state["store"]["orders"] == [5])
    result = chaos.run(lambda env: spend(5), case, faults.Slow(seconds=0.001), trials=2)

    assert result.pass_rate == 1
    assert (account, orders) == (Account(900, []), [])
    assert store["accounts"][0] is store["by_name"]["ann"] is account


def test_a_restore_does_not_write_to_what_a_trial_put_in_the_state():
    catalog = {"pen": {"cents": 1}, "ink": {"cents": 2}}
    cart = [catalog["pen"]]

    def swap(item: str) -> None:
        cart[0] = catalog[item]

    def look() -> list:
        return list(cart)

    world = chaos.function_world(reads=[look], writes=[swap], state=cart)
    case = chaos.Scenario(world, "Swap.", goal=chaos.same_as_twin())
    chaos.run(lambda env: (swap("ink"), look()), case, faults.SilentNoop(), trials=2)

    assert catalog == {"pen": {"cents": 1}, "ink": {"cents": 2}}
    assert cart[0] is catalog["pen"]
