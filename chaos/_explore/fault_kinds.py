"""The kinds of fault that a search tries, their priority, and the tools that each applies to."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from chaos.core.brokers import PUBLISH
from chaos.core.fault import Fault, ModelFault, ToolFault
from chaos.core.fault_aim import check_aim
from chaos.core.fault_entry_points import OWN, OWN_FILE, load_catalogues
from chaos.core.tool import Tool
from chaos.core.trajectory import Step, Trajectory

_ONLY_OVER_MCP = ("ExpiredToken", "SessionExpired")
# The kinds that most often do harm come first. Any other comes after these.
_PRIORITY = (
    *("TimeoutAfterCommit", "SilentNoop", "LostEdit", "CommandNoop", "DroppedWrite", "ErrorReply"),
    *("TimeoutBeforeCommit", "EmptyResult", "DelayedWrite", "ErrorAsSuccess", "Coerce"),
    *("CrashAfterCommit", "PartialWrite", "StaleRead", "Truncated", "RateLimit", "Disconnect"),
)
_READ_ONLY_KINDS = ("Coerce", "Oversized", "PromptInjection", "ExternalEdit")
# Only the user knows which values an agent is meant to cross-check.
_ON_REQUEST = ("WrongValue",)
_SILENT = ("DroppedWrite", "DelayedWrite")
_CONSUMER_NAME = re.compile(r"receive|recv|poll|consume|pull|pop|dequeue", re.IGNORECASE)
_VERSION_PARAMETER = re.compile(r"version|revision|etag|if_?match|expected", re.IGNORECASE)


@dataclass(frozen=True)
class FaultKind:
    """A fault with its settings, not yet aimed at a particular call."""

    template: ToolFault | ModelFault
    rank: int
    requested: bool
    """Whether the user listed this kind in `faults=`."""

    @property
    def name(self) -> str:
        return type(self.template).__name__

    @property
    def is_silent(self) -> bool:
        """Whether the faulted call's own reply looks normal."""
        return self.name in _SILENT or bool(getattr(self.template, "believable", False))

    @property
    def alters_values(self) -> bool:
        return isinstance(self.template, ToolFault) and self.template.alters_values

    def at(self, tool: str, on: int) -> Fault:
        """Return the fault, aimed at call number `on` of `tool`."""
        if isinstance(self.template, ModelFault):
            return replace(self.template, on=on)
        return replace(self.template, tool=tool, on=on)

    @property
    def after_message(self) -> int | None:
        return getattr(self.template, "after_message", None)

    def between_messages(self, step: Step, trial: Trajectory) -> list["FaultKind"]:
        """Return this kind, set to wait for each later message that the agent writes after."""
        if not (trial.messages and hasattr(self.template, "after_message")) or self.after_message:
            return []
        later = {trial.message_at(each.number) for each in trial.steps if each.writes}
        template: Any = self.template
        return [
            replace(self, template=replace(template, after_message=number))
            for number in sorted(later)
            if number > trial.message_at(step.number)
        ]

    def applies_to(self, tool: Tool, tools: Mapping[str, Tool]) -> bool:
        if isinstance(self.template, ModelFault):
            return False
        try:
            hits = check_aim(self.template, {**tools, tool.name: tool})(tool)
        except ValueError:
            return False
        if not hits or self.requested:
            return hits
        if self.name in ("DuplicateDelivery", "Reordered"):  # These test a consumer.
            return tool.name == PUBLISH or bool(_CONSUMER_NAME.search(tool.name))
        if self.name in ("LostEdit", "CommandNoop", "DroppedWrite"):
            return tool.delivery is not None  # On other tools, these equal SilentNoop.
        return not (tool.writes and self.name in _READ_ONLY_KINDS)

    def unavoidable_reason(self, tools: Mapping[str, Tool]) -> str:
        """Return why no agent with these tools could survive the fault, or "" if one could."""
        names = (
            name for tool in tools.values() if tool.writes for name in tool.signature.parameters
        )
        if self.after_message:  # The agent can read again when the message comes.
            return ""
        if self.name == "ExternalEdit" and "edit_file" not in tools and not self.requested:
            return (
                ""
                if any(map(_VERSION_PARAMETER.search, names))
                else "no write takes a version to check"
            )
        return ""


def resolve_kinds(given: Iterable[object] | None) -> list[FaultKind]:
    """Validate the `faults` option, and return its kinds in priority order."""
    if isinstance(given, type | Fault):
        given = [given]
    if isinstance(given, str) or not isinstance(given, Iterable | None):
        raise TypeError(f"faults must be a list, such as [faults.SilentNoop], not {given!r}.")
    usual = (fault for name, fault in catalogue().items() if name not in _ON_REQUEST)
    templates = [*map(_template, usual if given is None else given)]
    if not templates:
        raise ValueError(
            "faults is empty, so nothing would be tried. Leave it out to try them all."
        )

    def rank(template: Fault) -> int:
        name = type(template).__name__
        return _PRIORITY.index(name) if name in _PRIORITY else len(_PRIORITY)

    return [FaultKind(each, rank(each), given is not None) for each in sorted(templates, key=rank)]


@cache
def catalogue() -> dict[str, ToolFault | ModelFault]:
    """Return each built-in tool or model fault that needs no setting or transport, by name."""
    kinds, errors = load_catalogues(Fault, only=OWN)
    if errors:
        raise ImportError(errors[0])
    found = {}
    for kind in (each for each in kinds.values() if each.__name__ not in _ONLY_OVER_MCP):
        try:
            found[kind.__name__] = _template(kind)
        except TypeError:
            continue
    if not found:
        raise ImportError(
            f"The catalogue, {OWN_FILE}, holds no fault. Another package may have overwritten "
            "it. Install pytest-chaos again."
        )
    return found


def _template(given: object) -> ToolFault | ModelFault:
    kind = given if isinstance(given, type) else type(given)
    if not issubclass(kind, ToolFault | ModelFault):
        raise TypeError(
            f"faults holds {given!r}. Give faults on tool or model calls, as classes or with their "
            "settings. A fault that is planted in a repo belongs to no call: give it to chaos.run."
        )
    try:
        return given if isinstance(given, ToolFault | ModelFault) else kind()
    except TypeError as error:
        raise TypeError(f"{kind.__name__} needs settings, so give an instance: {error}") from None
