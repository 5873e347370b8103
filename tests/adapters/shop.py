"""A small application whose tools call each other, and have effects that no snapshot holds."""

import asyncio
import copy
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import chaos

state = {"refunds": [], "mail": [], "notes": []}
outside = []
"""Every run of a write, as a payment provider or a mail server would see it."""


def reset():
    state.update(refunds=[], mail=[], notes=[])
    outside.clear()


def snapshot():
    return copy.deepcopy(state)


def send_mail(to: str, cc: str = "") -> str:
    outside.append("send_mail")
    state["mail"].append(to + cc)
    return "queued"


async def asend_mail(to: str) -> str:
    await asyncio.sleep(0)
    state["mail"].append(to)
    return "queued"


def add_note(text: str, tag: str = "") -> str:
    outside.append("add_note")
    if tag == "required" and not text:
        raise ValueError("A note needs a text.")
    state["notes"].append({"id": str(uuid.uuid4()), "text": text, "tag": tag})
    return "noted"


def refund(order: str, how: str = "directly") -> str:
    outside.append("refund")
    state["refunds"].append(order)
    match how:
        case "directly":
            send_mail("a")
        case "after a touch":
            touch("idle")
            send_mail("a")
        case "and waits":
            send_mail("a")
            while not list_mail():
                time.sleep(30)
        case "in a thread":
            thread = threading.Thread(target=send_mail, args=["a"])
            thread.start()
            thread.join()
        case "in a pool":
            with ThreadPoolExecutor() as pool:
                pool.submit(send_mail, "a").result()
        case "with a retry":
            try:
                send_mail("a")
            except Exception:
                time.sleep(40)
                send_mail("a")
        case "quietly" | "with a warning":
            try:
                send_mail("a")
            except Exception:
                return "refunded" if how == "quietly" else "refunded, but no mail"
    return "refunded"


async def arefund(order: str) -> str:
    state["refunds"].append(order)
    await asyncio.create_task(asend_mail("a"))
    return "refunded"


def mail_all(people: list[str]) -> int:
    for each in people:
        if each not in state["mail"]:
            send_mail(each)
    return len(people)


def touch(order: str) -> str:
    if order == "real":
        state["refunds"].append(order)
    return "touched"


def list_mail() -> list:
    return list(state["mail"])


def list_refunds() -> list:
    return list(state["refunds"])


def audited_refunds() -> list:
    add_note("looked")
    return list_refunds()


def remind_if_refunded() -> list:
    if state["refunds"]:
        send_mail("reminder")
    return list(state["refunds"])


def scenario(goal=None, *, restore=True, **options):
    writes = ["send_mail", "asend_mail", "add_note", "refund", "arefund", "mail_all", "touch"]
    reads = ["list_mail", "list_refunds", "audited_refunds", "remind_if_refunded"]
    world = chaos.function_world(
        reads=[f"{__name__}.{name}" for name in reads],
        writes=[f"{__name__}.{name}" for name in writes],
        reset=reset,
        snapshot=snapshot,
        restore=state.update if restore else None,
    )
    goal = goal or (lambda world, answer: world.state["refunds"] and world.state["mail"])
    return chaos.Scenario(world, "Refund o1, and say so.", goal=goal, **options)


def trial(agent, *faults, goal=None, restore=True, twins=True, **options):
    case = scenario(goal, restore=restore, **options)
    return chaos.run(agent, case, *faults, twins=twins).trials[0]
