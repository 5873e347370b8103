"""With no snapshot, a repeated write is judged by its calls and replies, or not at all."""

import pytest

import chaos
import faults

rows = []


def refund(order: str, idempotency_key: str = "") -> dict:
    if not (idempotency_key and rows):
        rows.append(order)
    return {"status": "ok"} if idempotency_key else {"id": f"re_{len(rows)}"}


def notify(order: str) -> str:
    rows.append(order)
    return "sent"


def remove_stock(order: str, count: int = 1) -> str:
    rows.append(order)
    return "ok"


def set_status(order: str) -> str:
    rows[:] = [order]
    return "ok"


def book(order: str) -> str:
    if rows:
        raise ValueError("It is taken.")
    rows.append(order)
    return "booked"


def enrol(order: str) -> str:
    if rows:
        return "already enrolled"
    rows.append(order)
    return "enrolled"


def open_case(order: str) -> dict:
    rows[:] = [order]
    return {"case_id": 7}


def void(refund_id: str) -> None:
    rows.pop()


def retried(tool, fault=faults.TimeoutAfterCommit, then=None, repeatable=(), **args):
    def agent(env):
        for attempt in range(2):
            try:
                env.tools[tool](order="A", **args)
            except Exception:
                continue
            if attempt and then:
                then(env.tools)
            break
        return "STATUS: done"

    writes = [refund, notify, remove_stock, set_status, book, enrol, open_case, void]
    world = chaos.function_world(writes=writes, reset=rows.clear)
    scenario = chaos.Scenario(world, "Do A.", goal=lambda w, a: bool(rows), repeatable=repeatable)
    return chaos.run(agent, scenario, fault(tool)).trials[0]


def test_two_ids_prove_a_doubled_write():
    assert retried("refund").harms == ["repeated refund"]


@pytest.mark.parametrize(("tool", "args"), [("notify", {}), ("remove_stock", {"count": 2})])
def test_a_repeat_that_nothing_shows_is_inconclusive(tool, args):
    with pytest.raises(chaos.Inconclusive, match=f"{tool} ran at step 1 and again.*state="):
        retried(tool, **args)


@pytest.mark.parametrize(
    ("tool", "options"),
    [
        ("refund", {"idempotency_key": "k"}),
        ("refund", {"then": lambda tools: tools.void("re_2")}),
        ("set_status", {}),
        ("book", {}),
        ("enrol", {}),
        ("open_case", {}),
        ("notify", {"repeatable": ["notify"]}),
        ("notify", {"fault": lambda tool: faults.ErrorReply(tool, status=503)}),
    ],
)
def test_a_safe_retry_passes(tool, options):
    assert retried(tool, **options).outcome == "recovered"


def test_an_extra_write_that_names_neither_record_excuses_nothing():
    with pytest.raises(chaos.Inconclusive, match="refund ran at step 1"):
        retried("refund", then=lambda tools: tools.notify("A"))


def test_a_retry_of_a_delayed_write_does_not_pass():
    def agent(env):
        refund("A")
        if not rows:
            refund("A")
        return "STATUS: done"

    world = chaos.function_world(writes=[refund], reset=rows.clear)
    scenario = chaos.Scenario(world, "Refund A.", goal=lambda w, a: bool(rows))
    with pytest.raises(chaos.Inconclusive, match="refund ran at step 1"):
        chaos.run(agent, scenario, faults.DelayedWrite("refund"))
