"""Decides whether one pattern accepts every string that another does, by lazy automaton search.

Existing libraries build complete automata, which can take exponential time on a short pattern.
"""

import re
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any

Node = tuple[Any, ...]
State = frozenset[tuple[Node, ...]]

_MAX_STEPS = 400_000
_CLASSES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}
_ANCHORS = {"AT_BEGINNING": "^", "AT_BEGINNING_STRING": "^", "AT_END": "$", "AT_END_STRING": "$"}


class _Undecided(Exception):
    pass


def includes(wide: str, narrow: str) -> bool:
    """Return True only if `wide` provably matches everything that `narrow` does.

    Lookarounds, backreferences and flags are unsupported, and give False.
    """
    if wide == narrow:
        return True
    trees = [_parser.parse(pattern) for pattern in (wide, narrow)]
    if any(tree.state.flags & ~re.UNICODE for tree in trees):
        return False
    # One representative from each range of characters that both patterns treat alike.
    edges = {min(code + step, 0x10FFFF) for code in _codes(trees) for step in (0, 1)}
    try:
        return _InclusionSearch({*range(129), *edges}).includes(*trees)
    except _Undecided:
        return False


def _codes(tree: Any) -> Iterator[int]:
    if isinstance(tree, int):
        yield min(int(tree), 0x10FFFF)
    elif tree is not None:
        for each in tree:
            yield from _codes(each)


class _InclusionSearch:
    def __init__(self, alphabet: set[int]) -> None:
        self._alphabet = frozenset(alphabet)
        self._sets: set[frozenset[int]] = set()
        self._work = 0

    def includes(self, wide: Any, narrow: Any) -> bool:
        anything = ("repeat", 0, _parser.MAXREPEAT, (("set", self._alphabet),))
        first = tuple(frozenset({(anything, *self._nodes(t), anything)}) for t in (wide, narrow))
        letters = {tuple(code in s for s in self._sets): code for code in self._alphabet}.values()
        seen, pending = set(), [(first, True)]
        while pending:
            pair, start = pending.pop()
            ends = [() in self._closure(state, start, end=True) for state in pair]
            if ends == [False, True]:
                return False
            ready = [self._closure(state, start, end=False) for state in pair]
            for code in letters:
                after = tuple(frozenset(r[1:] for r in rs if r and code in r[0][1]) for rs in ready)
                if after[1] and after not in seen:
                    seen.add(after)
                    pending.append((after, False))
        return True

    def _closure(self, state: State, start: bool, *, end: bool) -> State:
        """Return the epsilon closure: each remainder starts with a character set or is empty."""
        seen, pending = set(), list(state)
        while pending:
            self._work += 1
            if self._work > _MAX_STEPS:
                raise _Undecided
            if (left := pending.pop()) in seen:
                continue
            seen.add(left)
            match left[:1]:
                case [("anchor", mark)] if start if mark == "^" else end:
                    pending.append(left[1:])
                case [("either", options)]:
                    pending += [option + left[1:] for option in options]
                case [("repeat", least, most, body)]:
                    pending += [left[1:]] * (least == 0)
                    fewer = most if most == _parser.MAXREPEAT else most - 1
                    again = ("repeat", max(least - 1, 0), fewer, body)
                    pending += [(*body, again, *left[1:])] * (most > 0)
        return frozenset(left for left in seen if not left or left[0][0] == "set")

    def _nodes(self, tree: Any) -> tuple[Node, ...]:
        return tuple(self._node(str(operation), value) for operation, value in tree)

    def _node(self, operation: str, value: Any) -> Node:
        match operation:
            case "AT" if str(value) in _ANCHORS:
                return "anchor", _ANCHORS[str(value)]
            case "BRANCH":
                return "either", tuple(map(self._nodes, value[1]))
            case "SUBPATTERN" if not any(value[1:3]):
                return "either", (self._nodes(value[3]),)
            case "MAX_REPEAT" | "MIN_REPEAT":
                return "repeat", value[0], value[1], self._nodes(value[2])
        self._sets.add(members := self._members(operation, value))
        return "set", members

    def _members(self, operation: str, value: Any) -> frozenset[int]:
        match operation:
            case "LITERAL":
                return frozenset({value})
            case "NOT_LITERAL" | "ANY":
                return self._alphabet - {ord("\n") if value is None else value}
            case "RANGE":
                return frozenset(code for code in self._alphabet if value[0] <= code <= value[1])
            case "CATEGORY":
                sign = re.compile(_CLASSES[str(value).rpartition("_")[2]], re.ASCII)
                found = frozenset(code for code in self._alphabet if sign.match(chr(code)))
                return self._alphabet - found if "NOT" in str(value) else found
            case "IN":
                parts = [self._members(str(o), v) for o, v in value if str(o) != "NEGATE"]
                found = frozenset().union(*parts)
                return self._alphabet - found if len(parts) < len(value) else found
        raise _Undecided
