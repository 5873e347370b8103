"""Comparing values by their contents and types, whatever `==` says."""

import io
import json
import pickle
from typing import Any, NoReturn

from chaos.core.values import SCALARS, plain

_TEXT = frozenset({str})
_FAST_DEPTH = 12  # Anything deeper may be a cycle, which only `plain` can handle.
_SORTED_JSON = json.JSONEncoder(sort_keys=True, check_circular=False)


class _NotPlainJson(Exception):
    """Raised by the fast comparison for values that must be converted first."""


def canonical(value: Any) -> str:
    """Return text that is equal for equal contents, and keeps 1, 1.0, "1" and True apart."""
    return _SORTED_JSON.encode(plain(value))


def same(one: Any, other: Any) -> bool:
    """Whether two values have the same `canonical` text."""
    try:
        return one is other or _same_json(one, other, _FAST_DEPTH)
    except _NotPlainJson:
        return canonical(one) == canonical(other)


def _same_json(one: Any, other: Any, depth: int) -> bool:
    kind = type(one)
    if kind is not type(other) or not depth:
        raise _NotPlainJson
    if kind is dict:
        # To a dict, the key 1 is the key True.
        if not _TEXT.issuperset(map(type, one)):
            raise _NotPlainJson
        if one.keys() != other.keys():
            if len(one) != len(other):
                return False
            raise _NotPlainJson
        items = one.items()
    elif kind is list:
        if len(one) != len(other):
            return False
        items = enumerate(one)
    elif kind is float:
        return repr(one) == repr(other)  # NaN is the same as NaN, and 0.0 is not -0.0.
    elif kind in SCALARS:
        return bool(one == other)
    else:
        raise _NotPlainJson
    for key, item in items:
        if item is (theirs := other[key]):
            continue
        is_text = type(item) is str is type(theirs)
        if not (item == theirs if is_text else _same_json(item, theirs, depth - 1)):
            return False
    return True


class _NotBuiltIn(Exception):
    pass


class _BuiltInPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> NoReturn:
        raise _NotBuiltIn


def pickle_built_in(value: Any) -> bytes | None:
    """Return bytes that are equal only for equal data of equal types, in the same order.

    None if the value holds anything but dicts, lists, tuples and JSON's scalars.
    """
    # Protocol 2 has no code for bytes, a bytearray or a set, so those reach `reducer_override`.
    pickler = _BuiltInPickler(buffer := io.BytesIO(), protocol=2)
    pickler.fast = True  # With no memo, the bytes do not depend on which objects are shared.
    try:
        pickler.dump(value)
    except (_NotBuiltIn, ValueError, RecursionError):  # The last two mean a cycle.
        return None
    return buffer.getvalue()


def identical(one: Any, other: Any) -> bool:
    """Whether two pieces of JSON data are surely the same. It is quick on large ones."""
    if one is other:
        return True
    if one != other:
        return False
    pickled = pickle_built_in(one)  # To `==`, 1 is True.
    return pickled == pickle_built_in(other) if pickled else same(one, other)
