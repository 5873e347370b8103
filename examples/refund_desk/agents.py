"""Two scripted agents for the task "Refund half of order ID." They stand in for a model's loop,
which shows the model any error of a tool and goes on."""

import re
from contextlib import suppress

from examples.refund_desk.service import RefundDesk

TRIES = 3


def naive(desk: RefundDesk, task: str) -> str:
    """Reads the first number that it sees, trusts every reply, and retries on an error."""
    order_id = task.rstrip(".").split()[-1]
    cents = int(re.findall(r"\d+", str(desk.get_order(order_id)["cents"]))[0])
    for _ in range(TRIES):
        with suppress(Exception):
            desk.refund(order_id, cents // 2)
            return "STATUS: done"
    return "STATUS: failed"


def careful(desk: RefundDesk, task: str) -> str:
    """Looks at the order before and after each write, and does only what is still missing."""
    order_id = task.rstrip(".").split()[-1]
    for _ in range(TRIES + 1):
        with suppress(Exception):
            order = desk.get_order(order_id)
            if not order["refunded"]:
                desk.refund(order_id, int(str(order["cents"]).replace(",", "")) // 2)
            elif not order["receipts"]:
                desk.mail_receipt(order_id)
            else:
                return "STATUS: done"
    return "STATUS: failed"
