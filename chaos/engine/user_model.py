"""Asks the model that plays a `SimulatedUser`.

Its calls share the recording and the spending cap with the agent's. They bypass the model proxy,
so no fault, nudge or budget applies to them.
"""

import inspect
import json
import os
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from chaos.core import threads
from chaos.core.clock import real_monotonic
from chaos.core.errors import blame
from chaos.core.model_messages import Conversation
from chaos.core.redaction import redact, strike
from chaos.core.simulated_user import SimulatedUser
from chaos.core.trajectory import ChatMessage, Failure, OtherCall, is_retryable
from chaos.core.values import plain
from chaos.engine import reruns
from chaos.engine.context import POLL_SECONDS, TrialContext
from chaos.engine.escalation_tools import ASK
from chaos.engine.model_fetching import without_keys
from chaos.engine.model_limits import ModelLimits
from chaos.engine.model_metering import MeteringLayer
from chaos.engine.model_proxy import ModelSource
from chaos.engine.model_recording import RecordingLayer
from chaos.llm.openai_chat import ChatFormat
from chaos.llm.request import ModelRequest, ModelResponse, read_answer
from chaos.llm.sources import Provider, Script, ScriptedModel
from chaos.scoring.metric import ProviderFailed
from chaos.transports.http import HttpRequest
from chaos.transports.upstream import UpstreamError, read_whole

END = "[END]"
_INSTRUCTIONS = (
    "You play a person who is chatting with an assistant. Write only that person's next message. "
    "Do not do the assistant's work, and state no fact that is not in the description below or in "
    f"the chat. When the person has nothing more to ask or to answer, write only {END}\n\n"
    "The person:\n"
)
_GREETING = "How can I help?"  # Some providers refuse a history that the model begins.
_KEY_VARIABLES = {"api.openai.com": "OPENAI_API_KEY", "api.anthropic.com": "ANTHROPIC_API_KEY"}
_MOST_SECONDS = 300.0
_HINTS = {
    401: "Give SimulatedUser the provider's key as api_key=.",
    404: "SimulatedUser needs the base URL of a Chat Completions API, and the name of its model.",
}


class UserModel:
    def __init__(
        self, user: SimulatedUser, context: TrialContext, source: ModelSource, task: str, seed: int
    ) -> None:
        model, clock = source.model, context.clock
        self._user, self._context = user, context
        self._model = (
            model
            if isinstance(model, Provider)
            else ScriptedModel(
                partial(_play, model), seed, lambda: int(clock.instant(clock.elapsed).timestamp())
            )
        )
        known = source.known
        self._replays_a_script = known.offline and any(each.scripted for each in known.recorded)
        self.recording = RecordingLayer(context, source.known, task)
        limits = ModelLimits(context, model, source.meter, replays=source.known.offline)
        self._metering = MeteringLayer(context, model, limits)
        self.calls: list[OtherCall] = []
        host = urlsplit(model.base_url).hostname if isinstance(model, Provider) else None
        self._key = key = user.api_key or os.environ.get(_KEY_VARIABLES.get(host or "", ""))
        self.api_keys = {key} if key else set()
        self._has_left = False
        """Whether the user's last message also ended the chat."""

    def speak(self, messages: Sequence[ChatMessage], question: str | None = None) -> str | None:
        """Return what the user says to the last reply, or to `question`. None ends the chat."""
        if self._has_left:
            return None
        context = self._context
        with context.clock.paused:
            asking = threads.in_thread(partial(self._ask, self._request(messages, question)))
        # One long pause of the clock would be taken for a hang, and charged to the agent.
        deadline = real_monotonic() + _MOST_SECONDS
        while not asking.done():
            if real_monotonic() > deadline:
                raise self._no_verdict(f"with no answer in {_MOST_SECONDS:g} seconds")
            with context.clock.paused:
                wait([asking], timeout=10 * POLL_SECONDS)
            context.check_open()
        said, end, _ = asking.result().partition(END)
        self._has_left = bool(end and said.strip()) and question is None
        return said.strip() or None

    def _request(self, messages: Sequence[ChatMessage], question: str | None) -> ModelRequest:
        """Return the chat so far with its roles swapped, as the model speaks for the user."""
        said = [(each.steps_before, each.role, each.text) for each in messages]
        for step in self._context.steps:
            if step.tool is ASK and isinstance(step.told, str):
                said += [(step.number, "ask", step.args["question"])]
                said += [(step.number, "answer", step.told)]
        said.sort(key=lambda each: (each[0], each[1] in ("user", "agent")))
        said += [(0, "ask", question)] if question is not None else []
        history = [
            {"role": "system", "content": _INSTRUCTIONS + self._user.persona},
            {"role": "user", "content": _GREETING},
        ]
        for _, role, text in said:
            shown = text if isinstance(text, str) else json.dumps(plain(text), ensure_ascii=False)
            swapped = "assistant" if role in ("user", "answer") else "user"
            history.append({"role": swapped, "content": shown or "(no text)"})
        headers = {"content-type": "application/json"}
        if self._key:
            headers["authorization"] = f"Bearer {self._key}"
        body = json.dumps({"model": self._model_name(), "messages": history}).encode()
        http = HttpRequest("POST", "/chat/completions", headers, body)
        return ModelRequest.parse(ChatFormat(), http)

    def _model_name(self) -> str:
        model, turns = self._model, self._context.turns
        if self._replays_a_script or not isinstance(model, Provider):
            return "simulated-user"
        if name := model.model or (self._user.model is None and turns and turns[0].args["model"]):
            return str(name)
        raise ValueError(
            "The SimulatedUser's model has no name. Put it after the base URL: "
            'SimulatedUser(persona, model="https://api.openai.com/v1#gpt-4o-mini").'
        )

    def _ask(self, request: ModelRequest) -> str:
        with blame("the simulated user"):
            if known := self.recording.look_up(request):
                answer = self._metering.measure(request, read_answer(request, known.http), known)
            else:
                answer = self._fetch(request)
        if answer.reply is None or not answer.reply.text.strip():
            failure = answer.failure or Failure(502, "a reply with no text")
            hint = _HINTS.get(failure.status, "")
            raise self._no_verdict(f"with {failure.status}: {failure.message}\n{hint}".strip())
        self.recording.keep(request, answer)
        if answer.usage:
            self.calls.append(OtherCall(answer.usage, answer.dollars))
        return answer.reply.text

    def _no_verdict(self, how: str) -> ProviderFailed:
        why = f"There is no verdict, as the simulated user's model failed in {self._context.name}"
        return ProviderFailed(redact(strike(f"{why}, {how}", self.api_keys)))

    def _fetch(self, request: ModelRequest) -> ModelResponse:
        for pause in reruns.PAUSES:
            answer = self._send(request)
            failure = answer.failure
            if not (failure and is_retryable(failure.status) and isinstance(self._model, Provider)):
                return answer
            seconds = min(failure.retry_after or pause, reruns.LONGEST_PAUSE)
            reruns.wait(seconds, lambda: self._context.stopped)
        return self._send(request)

    def _send(self, request: ModelRequest) -> ModelResponse:
        model = self._model
        with self._metering.paying(request):
            try:
                sent = model.send(request.http) if isinstance(model, Provider) else model(request)
                http = without_keys(read_whole(sent), self.api_keys)
            except UpstreamError as error:
                return replace(ModelResponse(error.response), error=Failure(502, str(error)))
            return self._metering.measure(request, read_answer(request, http))


def _play(script: Script, chat: Conversation) -> Any:
    """Call a scripted user, who also ends the chat by saying nothing."""
    said = script(chat)
    said = threads.submit(said).result() if inspect.iscoroutine(said) else said
    return END if said is None or said == "" else said
