import dataclasses

import pytest

from chaos.core.calls import PendingStep
from chaos.core.freezing import quick
from chaos.core.trajectory import Change, Nature, Step, Turn


def test_a_record_made_quickly_is_like_any_other():
    made = quick(Change)("file", "a.py", "added", "+a", Nature.OTHER, ())
    assert type(made) is Change
    assert made == Change("file", "a.py", "added", "+a")
    with pytest.raises(dataclasses.FrozenInstanceError):
        made.name = "b.py"


def test_each_fact_of_a_draft_goes_to_the_steps_field_of_its_name():
    shared = {f.name for f in dataclasses.fields(PendingStep)} - {"name", "tool", "targeted"}
    step = PendingStep(name="pay", tool=None, **{name: (name,) for name in shared}).freeze()
    assert isinstance(step, Step)
    assert {name: getattr(step, name) for name in shared} == {name: (name,) for name in shared}
    assert (step.tool, step.unknown, step.writes) == ("pay", True, False)


def test_a_record_that_extends_another_can_be_made_too():
    names = [field.name for field in dataclasses.fields(Turn)]
    assert quick(Turn)(*names) == Turn(**{name: name for name in names})
