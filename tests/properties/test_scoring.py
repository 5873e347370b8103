import pytest
from hypothesis import given
from hypothesis import strategies as st

import chaos
from chaos.scoring.trial import score
from tests.properties.effort import examples
from tests.properties.invariants import check_result
from tests.properties.run_strategies import ON_MODELS, ON_TOOLS, runs
from tests.properties.trajectory_strategies import built_runs


@examples(80)
@given(built_runs)
def test_any_trajectory_is_scored_within_the_rules_and_the_same_once_stored(pairs):
    trials = [score(trial, twin) for trial, twin in pairs]
    twins = [score(twin) for _, twin in pairs]

    check_result(chaos.Result(trials, seed=0, twins=twins, clean=not pairs[0][0].faults))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ON_TOOLS)
@examples(6)
@given(data=st.data())
def test_so_is_any_agent_under_any_faults(kind, data):
    check_result(data.draw(runs(first=kind)).play())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ON_MODELS)
@examples(2)
@given(data=st.data())
def test_so_is_any_model_under_any_faults(kind, data):
    check_result(data.draw(runs(first=kind, model=True)).play())
