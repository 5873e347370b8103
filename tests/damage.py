"""Hypothesis strategies that corrupt a valid input in one place."""

import copy

from hypothesis import strategies as st

from tests.properties.effort import examples

SEEDED = examples(100)
_ODD = st.sampled_from(
    [None, True, 0, -1, 1.5, 1e400, 10**30, "", "x", "\ud800", [], {}, [[]], [1], {"a": 1}]
)
_GONE = object()


@st.composite
def damaged(draw, data):
    """Draw the bytes with one range deleted or replaced."""
    start = draw(st.integers(0, len(data)))
    length = draw(st.integers(0, 8) | st.just(len(data)))
    return data[:start] + draw(st.binary(max_size=8)) + data[start + length :]


@st.composite
def misshapen(draw, value):
    """Draw the JSON data with one part removed, or changed to another type."""
    root = [copy.deepcopy(value)]
    holder, key = draw(st.sampled_from(list(_places(root))))
    holder[key] = draw(_ODD if holder is root else _ODD | st.just(_GONE))
    if holder[key] is _GONE:
        del holder[key]
    return root[0]


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
