import dataclasses
import datetime
import decimal
import io
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from chaos.core.copying import clone
from chaos.core.equality import canonical, same
from chaos.core.values import plain


@dataclasses.dataclass
class Point:
    x: int


class Bare:
    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (Point(1), {"x": 1}),
        (Bare((1, 2)), {"value": [1, 2]}),
        ({1: {3, 2}}, {"1": [2, 3]}),
        (float("nan"), "nan"),
        (decimal.Decimal("1.10"), "1.10"),
        (datetime.date(2026, 7, 30), "2026-07-30"),
        (b"\xff", "\\xff"),
    ],
)
def test_any_value_becomes_strict_json(value, data):
    assert json.loads(json.dumps(plain(value), allow_nan=False)) == data


def test_contents_that_have_no_attributes_are_still_seen():
    assert plain(io.StringIO("a")) != plain(io.StringIO("b"))


def test_cycles_are_copied_and_shown():
    loop = []
    loop.append(loop)

    copy = clone(loop)

    assert copy[0] is copy is not loop
    assert plain(loop) == ["<cycle>"]


def test_types_are_kept_apart_and_key_order_is_not():
    assert len({canonical(value) for value in (1, 1.0, "1", True)}) == 4
    assert canonical({"a": 1, "b": 2}) == canonical({"b": 2, "a": 1})


ALIKE = st.sampled_from([0, 0.0, -0.0, False, 1, 1.0, True, "1", "true", None, float("nan")])
VALUES = st.recursive(
    ALIKE,
    lambda inner: st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(ALIKE, inner),
    max_leaves=3,
)


@given(VALUES, VALUES)
@example({1: "a"}, {True: "a"})
@example([{1: "a"}], [{1.0: "a"}])
@example({(1,): "a"}, {(True,): "a"})
@example({1: "a", "1": "b"}, {1: "c", "1": "b"})
def test_values_are_the_same_just_when_their_canonical_text_is(one, other):
    assert same(one, other) == (canonical(one) == canonical(other))


def test_keys_that_read_alike_keep_their_own_values():
    assert plain({1: "a", "1": "b"}) == {"int 1": "a", "1": "b"}
