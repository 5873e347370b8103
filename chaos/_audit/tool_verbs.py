"""Guesses what a tool does from the verb in its name."""

from functools import lru_cache

from chaos.scoring.findings.evidence import words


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
_HANDING_OVER = frozenset({"escalate", "handoff", "handover", "human"})


@lru_cache(maxsize=1024)
def verb_of(tool: str) -> str | None:
    """Return the verb in a tool's name, or None. One that reads wins, as in `refund_list`."""
    verbs = [word for word in words(tool) if word in READING or word in WRITING]
    if (
        verbs
        and verbs[0] == words(tool)[0]
        and verbs[0] in (*OVERWRITING, "add", "create", "delete")
    ):
        return verbs[0]  # As in `add_to_list`.
    return next((verb for verb in verbs if verb in READING), verbs[0] if verbs else None)


def hands_over(tool: str) -> bool:
    return verb_of(tool) not in READING and not _HANDING_OVER.isdisjoint(words(tool))
