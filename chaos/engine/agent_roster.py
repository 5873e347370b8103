"""Works out, from its requests, which of several agents makes each model call.

A framework does not tell the model proxy of its agents. They are known by their instructions and
tools. Timelines show the result, and no score depends on it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from chaos.core.agent_tools import is_hand_off
from chaos.core.calls import PendingStep
from chaos.core.model_messages import Conversation, Message, Reply, ToolUse
from chaos.core.trajectory import Speaker, Turn
from chaos.engine.pending_tool_calls import same_tool

_NAME_IN_ADK_PROMPT = re.compile(r'Your internal name is "([^"\n]+)"')
_NAME_IN_AGENTS_SDK_RESULT = re.compile(r'\{"assistant": "([^"\\\n]+)"\}')
_NAME_IN_TOOL = re.compile(r"(?:^|_)to_(\w+)")
_NAME_ARGUMENTS = ("agent_name", "to_agent", "agent")


@dataclass(frozen=True)
class _AgentProfile:
    instructions: str
    tools: frozenset[str]

    def resembles(self, other: "_AgentProfile") -> bool:
        """Whether both could be one agent, whose prompt or tools change as it works."""
        if self.tools and self.tools == other.tools:
            return True
        return re.sub(r"\d+", "", self.instructions) == re.sub(r"\d+", "", other.instructions)


class AgentRoster:
    def __init__(self) -> None:
        self._latest: dict[int, _AgentProfile] = {}

    def identify(
        self, conversation: Conversation, last: Turn | None, steps: Sequence[PendingStep]
    ) -> Speaker:
        """Return the agent that sent a request. `last` is the turn before it."""
        system = (each.text for each in conversation.messages if each.role == "system")
        profile = _AgentProfile("\n".join(system), frozenset(conversation.tools))
        sender = last.speaker.number if last else None
        call = _hand_off_call(last, steps) if last else None
        number = self._number_of(profile, sender, has_left=call is not None)
        self._latest[number] = profile
        handed_off = (
            last is not None
            and number != sender
            and bool(call or _takes_over(profile, conversation.messages, last.told))
        )
        if own := _NAME_IN_ADK_PROMPT.search(profile.instructions):
            return Speaker(number, own[1], handed_off)
        return Speaker(number, _name_of(call, conversation) if handed_off else "", handed_off)

    def _number_of(self, profile: _AgentProfile, sender: int | None, *, has_left: bool) -> int:
        known = sorted(self._latest.items(), key=lambda each: each[0] != sender)
        for number, other in known:
            if other == profile:
                return number
        for number, other in known[has_left:]:
            if other.resembles(profile):
                return number
        return len(known) + 1


def _hand_off_call(turn: Turn, steps: Sequence[PendingStep]) -> ToolUse | None:
    """Return the turn's call that is named as a hand-off, and was no tool of the world's."""
    for call in turn.told.calls if isinstance(turn.told, Reply) else ():
        made = (step.name for step in steps[turn.steps_before :])
        if is_hand_off(call.name) and not any(same_tool(call.name, name) for name in made):
            return call
    return None


def _takes_over(profile: _AgentProfile, messages: Sequence[Message], reply: object) -> bool:
    """Whether an agent goes on with the conversation in which another got `reply`.

    A sub-agent starts its own, and a call that only sums one up has no tools.
    """
    if not (isinstance(reply, Reply) and profile.instructions and profile.tools):
        return False
    said = [each for each in messages if each.role == "assistant"]
    if not reply.calls:
        return bool(reply.text) and any(each.text == reply.text for each in said)
    first = reply.calls[0]
    alike = (call for each in said for call in each.calls if call.name == first.name)
    return any(call.id == first.id if first.id else call.args == first.args for call in alike)


def _name_of(call: ToolUse | None, conversation: Conversation) -> str:
    """Return what a hand-off calls the agent that takes over, or "" if it gives no name."""
    last = conversation.messages[-1] if conversation.messages else None
    if last and last.role == "tool" and (found := _NAME_IN_AGENTS_SDK_RESULT.fullmatch(last.text)):
        return found[1]
    if call is None:
        return ""
    for argument in _NAME_ARGUMENTS:
        if isinstance(name := call.args.get(argument), str):
            return name
    return found[1] if (found := _NAME_IN_TOOL.search(call.name)) else ""
