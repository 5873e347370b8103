"""The record layer of the model proxy: makes the `Turn` of each model call."""

import json
from collections.abc import Sequence
from dataclasses import replace

from chaos.core.calls import NOTHING
from chaos.core.model_messages import Conversation, Reply, Usage
from chaos.core.trajectory import Failure, Moment, Turn
from chaos.engine.agent_roster import AgentRoster
from chaos.engine.context import TrialContext
from chaos.engine.model_injection import PendingTurn
from chaos.engine.model_metering import MeteringLayer
from chaos.llm.cassette import Exchange
from chaos.llm.request import ENDED_EARLY, ModelRequest

_DEFECT_FAILURES = {
    "html": Failure(502, "an HTML page"),
    "no_choices": Failure(502, "an empty reply"),
    "disconnect": Failure(502, "the connection was dropped"),
    "severed": Failure(502, "the stream was severed"),
    "ended_early": ENDED_EARLY,
    "in_stream": Failure(500, "an error inside the reply"),
    "stall": Failure(504, "the reply never came"),
}


class TurnRecorder:
    """Makes the record of each model call. `exchanges` is the trial's own list, which grows."""

    def __init__(
        self, context: TrialContext, exchanges: Sequence[Exchange], metering: MeteringLayer
    ) -> None:
        self._metering = metering
        self._context = context
        self._exchanges = exchanges
        self._last_request = ""
        self._heard: set[str] = set()
        self._offered: dict[str, object] = {}
        self._agents = AgentRoster()

    def make(
        self,
        request: ModelRequest,
        pending: PendingTurn,
        told: Reply | Failure,
        paid: bool,
        began: Moment,
        steps_before: int,
    ) -> Turn:
        context, model = self._context, request.conversation.model
        usages = [answer.usage for answer in pending.answers if answer.usage]
        prices = [answer.dollars for answer in pending.answers if answer.usage]
        if not pending.answers and isinstance(told, Reply) and told.defect not in _DEFECT_FAILURES:
            usages.append(request.estimate(told))  # A fault's own reply costs what it claims to.
            prices.append(self._metering.price_estimate(request, usages[0]))
        usage = _sum(usages) if usages else None
        true = pending.answers[-1] if pending.answers else None
        error = told if isinstance(told, Failure) else _DEFECT_FAILURES.get(told.defect or "")
        last = context.turns[-1] if context.turns else None
        asks_again = last is not None and (
            request.key == self._last_request
            or (
                _was_damaged(last)
                and all(step.error for step in context.steps[last.steps_before :])
            )
        )
        # A fault that keeps giving one reply is one failure, though each call of it succeeds.
        stuck = (
            last is not None and bool(pending.faults) and _was_damaged(last) and told == last.told
        )
        self._last_request = request.key
        return Turn(
            number=len(context.turns) + 1,
            tool="the model",
            args={"model": model, "api": request.wire.name, "stream": request.stream},
            told=told,
            true=(true.reply or true.failure) if true else NOTHING,
            error=error,
            began=began,
            ended=context.clock.moment,
            operation=last.operation if last and (asks_again or stuck) else str(len(context.turns)),
            keyed=True,
            faults=tuple(sorted(pending.faults)),
            symptoms=tuple(sorted(pending.symptoms)),
            steps_before=steps_before,
            usage=usage,
            dollars=None if None in prices or not prices else sum(filter(None, prices), 0.0),
            paid=paid,
            asks_again=asks_again,
            exchanges=len(self._exchanges),
            heard=self._new_texts(request.conversation),
            unknown_tools=_not_offered(told, request.conversation),
            speaker=self._agents.identify(request.conversation, last, context.steps),
        )

    def _new_texts(self, conversation: Conversation) -> tuple[str, ...]:
        texts = [message.text for message in conversation.messages if message.role != "assistant"]
        if conversation.tools != self._offered:
            self._offered = conversation.tools
            texts.append(json.dumps(conversation.tools, ensure_ascii=False))
        new = [text for text in dict.fromkeys(texts) if text not in self._heard]
        self._heard.update(new)
        return tuple(new)


def _not_offered(told: Reply | Failure, conversation: Conversation) -> tuple[str, ...]:
    # With no tools in the request, they are described in the prompt or kept by the provider.
    if isinstance(told, Failure) or not conversation.tools:
        return ()
    return tuple(call.name for call in told.calls if call.name not in conversation.tools)


def _was_damaged(turn: Turn) -> bool:
    """Return whether the agent did not get the words that the model gave."""
    told, true = turn.told, turn.true
    whole = (
        isinstance(told, Reply) and isinstance(true, Reply) and replace(told, defect=None) == true
    )
    return turn.error is not None or not whole


def _sum(usages: Sequence[Usage]) -> Usage:
    counts = zip(*((u.input, u.output, u.cache_read, u.cache_write) for u in usages), strict=True)
    sent, written, read, cached = map(sum, counts)
    return Usage(sent, written, read, cached, any(usage.estimated for usage in usages))
