"""Guesses what a tool does from the verb in its name."""

from functools import lru_cache

from chaos.core.names import words


def _verbs(text: str) -> frozenset[str]:
    return frozenset(text.split())


READING = _verbs("""
    calculate check compute count describe fetch find get list lookup query read retrieve search
    show sleep think view wait
""")
OVERWRITING = _verbs("assign change modify patch put rename reschedule save set update write")
"""Writes whose effect a later one to the same record replaces."""
_REMOVING = frozenset({"cancel", "delete", "remove"})
UNDONE_BY = {
    **dict.fromkeys(("add", "book", "create", "insert", "reserve", "schedule"), _REMOVING),
    **{
        one: frozenset({other})
        for pair in (("enable", "disable"), ("lock", "unlock"), ("close", "reopen"))
        for one, other in (pair, pair[::-1])
    },
}
WRITING = _verbs("""
    append apply approve charge deploy edit exchange invite move pay post publish refund reject
    replace return send share submit transfer upload
""").union(OVERWRITING, _REMOVING, UNDONE_BY)
_ALSO_NOUNS = _verbs("""
    book charge deploy exchange invite lock pay post refund return schedule share transfer upload
""")
_HANDING_OVER = frozenset({"escalate", "handoff", "handover", "human"})


@lru_cache(maxsize=1024)
def verb_of(tool: str) -> str | None:
    """Return the verb in a tool's name, or None.

    A leading verb decides, as in `remove_from_list`. If it may be a noun, as in `refund_list`, a
    later verb that reads wins.
    """
    named = _own_words(tool)
    verbs = [word for word in named if word in READING or word in WRITING]
    if not verbs:
        return None
    if verbs[0] == named[0] and (verbs[0] not in _ALSO_NOUNS or "to" in named):
        return verbs[0]
    return next((verb for verb in verbs if verb in READING), verbs[0])


def hands_over(tool: str) -> bool:
    named = set(_own_words(tool))
    if named & {"resource", "resources", "readable"}:
        named.discard("human")
    return verb_of(tool) not in READING and not _HANDING_OVER.isdisjoint(named)


def _own_words(tool: str) -> list[str]:
    """Return a name's words, less a server's prefix such as `mcp__search__` if a verb follows."""
    own = words(tool.rpartition("__")[2])
    return own if not (READING | WRITING).isdisjoint(own) else words(tool)
