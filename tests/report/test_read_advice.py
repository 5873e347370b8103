"""A timeline's advice names only reads that show the write. Every agent here is scripted."""

from contextlib import suppress

import pytest

import chaos
import faults
from chaos.report.timeline import timeline

NOOP, LOST = faults.SilentNoop("create"), faults.TimeoutAfterCommit("create")


class Blind(chaos.World):
    def setup(self):
        self.invoices = {}

    @chaos.write
    def create(self, customer: str) -> dict:
        self.invoices[made := f"in_{self.next_id()}"] = customer
        return {"id": made}

    @chaos.read
    def list_invoices(self) -> list[str]:
        return []

    @chaos.read
    def opening_hours(self) -> str:
        return "9 to 5"


class ById(Blind):
    @chaos.read
    def get(self, invoice: str) -> str | None:
        return self.invoices.get(invoice)


class Filtered(Blind):
    @chaos.read
    def list_invoices(self, drafts: bool = False) -> list[str]:
        return list(self.invoices) if drafts else []


def retries(env):
    for _ in range(2):
        with suppress(chaos.ToolError):
            return env.tools.create("c1")
    return False


def advice(world, fault, goal=lambda world, _: len(world.invoices) == 1):
    trial = chaos.run(retries, chaos.Scenario(world, "Bill c1.", goal=goal), fault).trials[0]
    return "\n".join(timeline(trial))


@pytest.mark.parametrize(
    ("world", "fault", "said"),
    [
        (Blind, NOOP, "No read shows that write"),
        (Blind, LOST, "No read shows that write"),
        (ById, NOOP, "Read it back with get."),
        (ById, LOST, "No read shows that write"),
        (Filtered, NOOP, "Read it back with list_invoices(drafts=True)."),
        (Filtered, LOST, "Read it back with list_invoices(drafts=True)."),
    ],
)
def test_advice_names_the_reads_that_show_the_write(world, fault, said):
    text = advice(world, fault)

    assert said in text
    assert "opening_hours" not in text


@pytest.mark.parametrize(
    ("restorable", "said"), [(True, "Read it back with count."), (False, "is not known")]
)
def test_the_users_write_is_not_run_to_find_advice(restorable, said):
    rows, sent = [], []

    def create(customer: str) -> str:
        rows.append(customer)
        sent.append(customer)
        return "ok"

    def count() -> int:
        return len(rows)

    def hours() -> str:
        return "9 to 5"

    def restore(kept):
        rows[:] = kept

    hooks = {"restore": restore} if restorable else {"reset": rows.clear}
    world = chaos.function_world(reads=[count, hours], writes=[create], snapshot=rows.copy, **hooks)

    assert said in advice(world, NOOP, goal=lambda *_: len(rows) == 1)
    assert len(sent) == 1  # By the twin.
