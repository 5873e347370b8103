from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import faults
from scenarios.shop_task import make_scenario
from tests.helpdesk import play, script
from tests.properties.effort import examples
from tests.properties.invariants import VERDICT, facts
from tests.properties.run_strategies import CALLS, IN_REPOS, ON_MODELS, ON_TOOLS, a_fault, runs
from tests.repo.steps import FIX, sh

pytestmark = pytest.mark.slow


def check_nothing_changes(run, *idle):
    """Idle faults go last, as a fault's random choices follow from its place."""
    (with_it,) = replace(run, faults=(*run.faults, *idle)).play().trials
    (without,) = run.play().trials

    assert all(index < len(run.faults) for index in with_it._fired)
    assert facts(with_it) == facts(without)
    if run.faults:  # With none there is no twin, which findings read.
        assert VERDICT(with_it) == VERDICT(without)


@pytest.mark.parametrize("kind", ON_TOOLS)
@examples(6)
@given(data=st.data())
def test_a_tool_fault_that_cannot_fire_changes_nothing(kind, data):
    run = data.draw(runs())
    calls = {tool: args for tool, args in CALLS[run.mock] if args}
    fault = data.draw(a_fault([kind], run.mock, calls))
    idle = [
        replace(fault, tool="*", on=1000),
        replace(fault, tool="*", probability=0),
        replace(fault, where={min(calls[fault.tool]): "nothing has this"}),
    ]
    called = {move[0] for move in run.moves if isinstance(move, tuple)}
    if fault.tool not in called and not run.fixes:  # A guard makes calls of its own.
        idle.append(fault)

    check_nothing_changes(run, *idle)


@pytest.mark.parametrize("kind", ON_MODELS)
@examples(2)
@given(data=st.data())
def test_a_model_fault_that_cannot_fire_changes_nothing(kind, data):
    run = data.draw(runs(model=True))

    check_nothing_changes(run, replace(data.draw(a_fault([kind], run.mock, [])), on=1000))


def test_nor_does_a_fault_on_a_repos_tools(tmp_path, quick):
    shop = replace(make_scenario(tmp_path), sandbox=quick)
    agent = script(FIX, sh("touch new"))
    idle = [
        *(kind(on=2) for kind in IN_REPOS),
        faults.LostEdit("apply_patch"),
        faults.CommandNoop(where={"command": "true"}),
    ]

    with_them, without = (play(agent, *plan, scenario=shop) for plan in (idle, ()))

    assert (with_them.outcome, facts(with_them)) == ("passed", facts(without))


def check_same_trials(run, concurrency):
    by_chance = faults.ErrorReply(probability=0.3, times=faults.ALWAYS)
    run = replace(run, faults=(*run.faults, by_chance))
    alone, together = (run.play(trials=3, concurrency=n) for n in (1, concurrency))

    for one, other in zip(alone.trials, together.trials, strict=True):
        assert (one.seed, facts(one), VERDICT(one)) == (other.seed, facts(other), VERDICT(other))
    assert [*map(facts, alone.twins.trials)] == [*map(facts, together.twins.trials)]


@examples(15)
@given(runs(), st.integers(2, 8))
def test_a_seed_gives_the_same_trials_at_any_concurrency(run, concurrency):
    check_same_trials(run, concurrency)


@examples(3)
@given(runs(model=True), st.integers(2, 8))
def test_so_it_does_through_a_model(run, concurrency):
    check_same_trials(run, concurrency)
