"""Compares the `if` rules of two input shapes.

The shape for an `else` does not say that the condition fails. So it seems to take any value, and
would hide a change to `then`.
"""

from chaos.core.equality import canonical
from chaos.schemas.schema_expansion import Shape, Shapes


def on_same_branches(old: Shape, options: list[Shape]) -> list[Shape]:
    """Return the options that take the same branch as `old` of each condition that both have."""
    if not (taken := _branches(old)):
        return options
    return [
        option
        for option in options
        if all(taken.get(key, holds) == holds for key, holds in _branches(option).items())
    ]


def adds_rule(old_schema: Shapes, old: Shape, new_schema: Shapes, new: Shape) -> bool:
    """Return whether `new` has a condition of its own that a value of `old` may come under."""
    known = _branches(old)
    for part in new.parts:
        if isinstance(part.get("if"), dict) and canonical(part["if"]) not in known:
            may_hold = any(
                _may_meet(old_schema, old, new_schema, s) for s in new_schema.of([part["if"]])
            )
            if "else" in part or ("then" in part and may_hold):
                return True
    return False


def _branches(shape: Shape) -> dict[str, bool]:
    """Return whether each condition holds in the shape."""
    return {
        canonical(condition): any(part is condition for part in shape.parts)
        for condition in shape.values_of("if")
        if isinstance(condition, dict)
    }


def _may_meet(old_schema: Shapes, old: Shape, new_schema: Shapes, condition: Shape) -> bool:
    """Return False if the condition needs a field, or a field's value, that `old` does not have."""
    for name in condition.names:
        if name not in old.names:
            if name in condition.required and not old.is_open:
                return False
        elif name in old.required or name in condition.required:
            wanted = [each.choices for each in new_schema.of(condition.property_schemas(name))]
            values = (value for choices in wanted for value in choices or ())
            allowed = old.property_schemas(name)
            if None not in wanted and not any(old_schema.accepts(allowed, v) for v in values):
                return False
    return True
