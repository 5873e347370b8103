"""The `WrongValue` fault: a read gives a believable value that is not the true one."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from chaos import Call, ToolFault
from faults import _traversal as shapes
from faults._plausible_values import plausible_other
from faults._validation import Steps, check_optional_name

_PAGING = (shapes.MORE, shapes.CURSOR, shapes.PAGES)


@dataclass(frozen=True)
class WrongValue(ToolFault):
    """The read gives a plausible wrong number, name or date, which only another read can show up.

    Attributes:
        field: A key at any depth, or a dotted path such as "owner.name". By default, every value
            but ids, paging fields and the call's own arguments.
    """

    family = "data"
    needs = "read"
    believable = True
    alters_values = True

    _: KW_ONLY
    field: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_optional_name("field", self.field)

    def inject(self, call: Call) -> Steps:
        reply = yield call.proceed()
        is_page = self.field is None and shapes.items_path(reply) is not None

        def falsify(path: shapes.Path, value: Any, _: object) -> Any:
            if self.field is not None:
                meant = shapes.is_within(path, self.field)
            else:
                meant = not _is_structural(path, value, call, is_page)
            return plausible_other(value, shapes.last_name(path), call) if meant else None

        return shapes.apply_inside_json(partial(shapes.map_leaves, falsify), reply)


def _is_structural(path: shapes.Path, value: Any, call: Call, is_page: bool) -> bool:
    """Whether a value identifies the record or pages the list, so that a change would show."""
    name = shapes.last_name(path)
    if shapes.is_id(name) or any(pattern.fullmatch(name) for pattern in _PAGING):
        return True
    if is_page and len(path) == 1 and shapes.TOTAL.fullmatch(name):
        return True
    return any(
        type(each) is type(value) and shapes.equal(each, value) for each in call.args.values()
    )
