"""Joins the external state of worlds that are combined by inheritance."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from chaos.core.external_state import ExternalState


def combined(name: str, parts: Sequence[ExternalState]) -> ExternalState:
    """Return the state of the world `name`, whose bases have these."""
    server = _only(name, parts, "upstream", "an http_world. Combine at most one")
    queued = _only(name, parts, "queues", "queues=. Give them all to one")
    watched = _only(name, parts, "snapshot", "state= or snapshot=. Give all the state to one")

    def reset() -> None:
        for part in parts:
            part.objects.clear()
            part.start_afresh()

    @contextmanager
    def attach() -> Iterator[None]:
        with ExitStack() as stack:
            for part in parts:
                stack.enter_context(part.running())
            yield

    # What another base resets is not in the snapshot, so a restore would not bring it back.
    is_whole = not any(part.reset for part in parts if part is not watched)
    return ExternalState(
        reset if any(part.reset or part.restore for part in parts) else None,
        watched.snapshot,
        watched.restore if is_whole else None,
        upstream=server.upstream,
        reads=server.reads,
        attach=attach,
        queues=queued.queues,
        mcp_servers=tuple(each for part in parts for each in part.mcp_servers),
    )


def _only(name: str, parts: Sequence[ExternalState], field: str, refusal: str) -> ExternalState:
    """Return the one part that has this field, or any part if none does."""
    having = [part for part in parts if getattr(part, field)]
    if len(having) > 1:
        raise TypeError(f"{name} has more than one base with {refusal}.")
    return (having or parts)[0]
