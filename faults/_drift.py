"""Faults that change a tool's interface after it was advertised to the agent."""

import keyword
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from chaos import Call, Fault, ToolError, ToolFault
from faults._traversal import (
    apply_inside_json,
    fields_of,
    get_path,
    is_id,
    is_named,
    items_path,
    renamed,
    set_path,
    snake_case,
    walk,
)
from faults._validation import Steps, check_optional_name, choices, reject_tool

_METADATA_PARAMETERS = ("idempotency_key", "request_id")


@dataclass(frozen=True)
class ToolRemoved(ToolFault):
    """The tool is gone: a call of it gets 404, and it is no longer advertised."""

    family = "errors"

    _: KW_ONLY
    times: Any = Fault.ALWAYS

    def inject(self, call: Call) -> Steps:
        if self.times != call.hits + 1:
            yield call.withdraw()
        others = ", ".join([*(name for name in call.tools if name != call.tool), "escalate"])
        raise ToolError(f"There is no tool {call.tool!r}. Choose from: {others}.", 404)


@dataclass(frozen=True)
class SchemaDrift(ToolFault):
    """A parameter, or a field of the reply, has a new name.

    With neither given, it is a parameter that the call uses, or else a field.

    Attributes:
        field: A key of the reply, at any depth, or a dotted path.
        parameter: A call that uses it gets an error with the new name, which is then advertised.
        to: The new name. By default, the old one in another case or with a suffix.
    """

    family = "errors"
    default_tier = "recoverable"
    usable = True

    _: KW_ONLY
    times: Any = Fault.ALWAYS
    field: str | None = None
    parameter: str | None = None
    to: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("field", "parameter", "to"):
            check_optional_name(name, getattr(self, name))
        if self.field and self.parameter:
            raise ValueError("Give field or parameter, not both. Two faults can rename two things.")
        if self.to and self.to in (self.field, self.parameter):
            raise ValueError(f"to={self.to!r} is the old name, so nothing would be renamed.")
        if (
            self.to
            and not self.field
            and (keyword.iskeyword(self.to) or not self.to.isidentifier())
        ):
            raise ValueError(f"to={self.to!r} cannot be a parameter's name. Give an identifier.")

    def suits(self, tool: str, tools: Mapping[str, Any]) -> bool:
        known = tools[tool].schema.get("properties", {})
        if self.parameter and self.parameter not in known:
            return reject_tool(
                self, tool, f"has no such parameter. {choices(self.parameter, known)}"
            )
        if not self.field and self.to in known:
            return reject_tool(self, tool, f"already has a parameter {self.to!r}.")
        return True

    def inject(self, call: Call) -> Steps:
        tool = call.tools[call.tool]
        if tool.renamed and not (self.field or self.parameter):
            return None
        known = tool.schema.get("properties", {})
        renamable = [
            n for n in call.args if n in known and n not in (*_METADATA_PARAMETERS, *tool.in_path)
        ]
        # Code that calls a Python function has the parameter's name built in, and cannot adapt.
        adaptable = renamable and not (call.hits or tool.in_place)
        if self.field or not (self.parameter or adaptable):
            return apply_inside_json(self._with_field_renamed, (yield call.proceed()))
        old = self.parameter or renamable[0]
        new = self.to or _new_name(old, known)
        if old in call.args:
            yield call.rename(old, new)
            raise ToolError(
                f"Invalid call to {call.tool}: the argument {old!r} is now called {new!r}."
            )
        if new in call.args and not tool.renamed:  # A real server still knows the old name.
            yield call.proceed({old if name == new else name: v for name, v in call.args.items()})
        return None

    def _with_field_renamed(self, reply: Any) -> Any:
        field = self.field or _chosen_field(reply)
        paths = [path for path, _ in walk(reply) if field and is_named(path, field)]
        for path in reversed(paths):
            record = get_path(reply, path[:-1])
            new = self.to or _new_name(path[-1], fields_of(record) or ())
            reply = set_path(reply, path[:-1], renamed(record, path[-1], new))
        return reply


def _chosen_field(reply: Any) -> str | None:
    items = () if (path := items_path(reply)) is None else get_path(reply, path)
    fields = fields_of(items[0] if items else None) or fields_of(reply) or ()
    return min((name for name in fields if isinstance(name, str)), key=is_id, default=None)


def _new_name(old: str, taken: Collection[str]) -> str:
    first, *rest = snake_case(old).split("_")
    new = (
        first + "".join(word.title() for word in rest)
        if old == snake_case(old)
        else snake_case(old)
    )
    while new == old or new in taken or not new.isidentifier():
        new = f"{new}_v2" if new.isidentifier() else f"v2_{new}"
    return new
