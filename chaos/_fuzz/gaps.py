"""Lists what a fuzzing run did not check, or could only guess about."""

import inspect
from collections.abc import Iterator, Sequence

from chaos._fuzz.fuzz_state import FuzzState
from chaos._fuzz.local_caller import has_reply_type
from chaos._fuzz.obstacles import describe_obstacle
from chaos._fuzz.result import FuzzFinding, FuzzGap, short
from chaos.core.redaction import redact

_STATE_CHECKS = "read_changes_state, refusal_changes_state, write_changes_nothing and idempotency"


def guesses(
    fuzz_state: FuzzState, names: Sequence[str], findings: Sequence[FuzzFinding]
) -> Iterator[FuzzGap]:
    """Yield a gap for each guess. Correct tools cause them too, so they give no warning."""
    found = {(each.tool, each.check) for each in findings}
    for (name, check), note in fuzz_state.doubts.items():
        if name in names and (name, check) not in found:
            yield FuzzGap(name, redact(f"{check} can only guess: {note}."), _expected=True)
    for name, texts in fuzz_state.ambiguous.items():
        if name in names and fuzz_state.is_enabled("crash"):
            shown = ", ".join(map(short, sorted(texts, key=len)[:2]))
            why = f"crash can only guess: errors such as {shown} may be refusals, or uncaught."
            yield FuzzGap(name, why, _expected=True)


def unchecked(fuzz_state: FuzzState, names: Sequence[str], faulted: set[str]) -> Iterator[FuzzGap]:
    """Yield a gap for each check that could not be made. `faulted` tools have a finding."""
    target, options = fuzz_state.target, fuzz_state.options
    if options.skip:
        yield FuzzGap(None, f"Switched off: {', '.join(options.skip)}.", _expected=True)
    if not target.shows_state:
        why = f"There is no way to see state, so {_STATE_CHECKS} were not checked."
        yield FuzzGap(None, f"{why} Give a snapshot= (--snapshot).", _expected=target.is_function)
    if not target.resets and any(map(target.writes, names)):
        why = "With no reset= or restore=, each example began with what the others left behind."
        yield FuzzGap(None, why, _expected=True)
    for name in names:
        tool, counts = target.tools[name], fuzz_state.valid[name]
        if counts.broken and not counts.accepted and name not in faulted:
            yield FuzzGap(name, "no valid input succeeded, and some crashed or hung.")
        elif counts.refused and not counts.accepted and not counts.broken:
            last = short(fuzz_state.refusals[name][-1][1])
            why = f"every valid input was refused, so no success was checked ({last})."
            yield FuzzGap(name, f"{why} {describe_obstacle(fuzz_state, [name])}".strip())
        elif counts.accepted and target.writes(name) and target.shows_state:
            if name in fuzz_state.effective or name in faulted:
                pass
            elif name in fuzz_state.unobservable:
                yield FuzzGap(name, "no effect of it can be seen. Make the snapshot cover it.")
            else:
                yield FuzzGap(
                    name, "it never changed anything, and things may have been already so."
                )
        if not counts.calls:
            continue
        if served := target.server_of(name):
            typed = bool(served[0].definitions[served[1]].get("outputSchema"))
        else:
            typed = has_reply_type(tool)
            parameters = tool.signature.parameters.values()
            if bare := [p.name for p in parameters if p.annotation is inspect.Parameter.empty]:
                why = f"with no annotation on {', '.join(bare)}, any JSON value counts as valid."
                yield FuzzGap(name, why, _expected=True)
        if not typed:
            why = "wrong_reply was not checked, for lack of a usable return type or output schema."
            yield FuzzGap(name, why, _expected=True)
