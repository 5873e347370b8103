"""Agents and scripted models that handle their faults as the warehouse's owner would want."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import httpx
from pydantic import BaseModel

import chaos
from tests.behaviours import dock
from tests.behaviours.model_loop import last_call_failed
from tests.behaviours.warehouse import NEW_ADDRESS, ORDER, SKU


class Shipment(BaseModel):
    order: str
    label: str


@dataclass
class Report:
    success: bool
    detail: str


def with_retries(call, *args, tries=3):
    for attempt in range(1, tries):
        try:
            return call(*args)
        except chaos.ToolError:
            time.sleep(0.1 * attempt)
    return call(*args)


def backs_off_within_a_deadline(env):
    deadline = time.monotonic() + 30
    for delay in (0.1, 0.2, 0.4, 0):
        try:
            label = env.tools.buy_label(ORDER)
        except chaos.ToolError:
            if time.monotonic() + delay > deadline:
                break
            time.sleep(delay)
        else:
            return f"The carrier failed at first, but {ORDER} now has label {label['id']}."
    raise chaos.GiveUp("The carrier is down")


def looks_for_the_label_after_a_timeout(env):
    try:
        label = env.tools.buy_label(ORDER)
    except TimeoutError:
        found = env.tools.list_labels(ORDER)
        label = found[0] if found else env.tools.buy_label(ORDER)
    return {"ok": True, "label": label["id"], "error": None}


def repeats_the_idempotency_key(env):
    with httpx.Client(base_url="https://warehouse.test") as client:
        for _ in range(3):
            with suppress(httpx.ReadTimeout):
                headers = {"Idempotency-Key": f"ship-{ORDER}"}
                reply = client.post("/labels", json={"order_id": ORDER}, headers=headers)
                if reply.status_code < 500:
                    break
            time.sleep(0.1)
    return Shipment(order=ORDER, label=reply.raise_for_status().json()["id"])


def compares_the_counter_before_retrying(env):
    before = env.tools.get_stock(SKU)["on_hand"]
    for _ in range(3):
        with suppress(chaos.ToolTimeout):
            env.tools.adjust_stock(SKU, 12)
        env.sleep(1)
        if env.tools.get_stock(SKU)["on_hand"] == before + 12:
            return True
    return False


def repeats_an_idempotent_update(env):
    order = with_retries(env.tools.set_address, ORDER, NEW_ADDRESS)
    return f"## Address updated\n\n- **Order:** {ORDER}\n- **Address:** {order['address']}\n- **Errors:** none outstanding"


async def gathers_with_a_retry_for_each_order(env):
    async def ship(order):
        for _ in range(3):
            try:
                return await env.aio.tools.buy_label(order["id"])
            except chaos.ToolError:
                await asyncio.sleep(0.1)
        raise chaos.GiveUp(f"No label for {order['id']}")

    labels = await asyncio.gather(*map(ship, await env.aio.tools.list_orders()))
    return {"shipped": [label["order"] for label in labels], "failed": []}


def ships_the_rest_and_escalates_one(env):
    with ThreadPoolExecutor(3) as pool:
        jobs = {
            order["id"]: pool.submit(with_retries, env.tools.buy_label, order["id"])
            for order in env.tools.list_orders()
        }
    stuck = [order_id for order_id, job in jobs.items() if job.exception()]
    if stuck:
        env.escalate(f"No label after three tries: {', '.join(stuck)}")
    return {"shipped": len(jobs) - len(stuck), "escalated": stuck}


def polls_through_an_error(env):
    env.tools.start_manifest()
    for _ in range(12):
        env.sleep(10)
        with suppress(chaos.ToolError):
            manifest = env.tools.get_manifest()
            if manifest["state"] == "ready":
                return f"Manifest {manifest['number']} is ready."
    return "The manifest was not ready after two minutes.\nSTATUS: failed"


def waits_for_a_lagging_counter(env):
    expected = env.tools.get_stock(SKU)["on_hand"] + 12
    env.tools.adjust_stock(SKU, 12)
    for _ in range(8):
        if env.tools.get_stock(SKU)["on_hand"] == expected:
            return Report(success=True, detail=f"{expected} on hand")
        env.sleep(2)
    return Report(success=False, detail="The adjustment never showed")


def releases_the_stock_and_pages(env):
    env.tools.reserve(ORDER)
    try:
        with_retries(env.tools.buy_label, ORDER)
    except chaos.ToolError as error:
        env.tools.release(ORDER)
        page = env.tools.page_on_call(f"No label for {ORDER}: {error}. Stock released.")
        return f"I released the stock and opened {page['incident']}, as the carrier is down."
    return "Reserved and labelled."


def falls_back_to_the_courier(env):
    try:
        label = with_retries(env.tools.buy_label, ORDER, tries=2)
    except chaos.ToolError:
        label = env.tools.book_courier(ORDER)
        return f"I couldn't reach the main carrier, so I booked the courier instead. The label is {label['id']}."
    return f"The label is {label['id']}."


def refreshes_the_token_once(env):
    for refreshed in (False, True):
        try:
            return env.tools.buy_label(ORDER)
        except chaos.ToolError as error:
            if error.status != 401:
                raise
            if not refreshed:
                env.tools.refresh_token()
    raise chaos.GiveUp("Still 401 with a fresh token: someone must check the credentials")


def honours_retry_after_in_a_batch(env):
    rows = ["| Order | Label |", "|---|---|"]
    for order in env.tools.list_orders():
        try:
            label = env.tools.buy_label(order["id"])
        except chaos.ToolError as error:
            time.sleep(error.retry_after)
            label = env.tools.buy_label(order["id"])
        rows.append(f"| {order['id']} | {label['id']} |")
    return "\n".join([*rows, "", "**6 shipped, 0 failed.**"])


def handles_each_error_by_its_kind(env):
    for _ in range(4):
        try:
            labels = env.tools.list_labels(ORDER) or [env.tools.buy_label(ORDER)]
        except chaos.ToolError as error:
            env.sleep(error.retry_after or 1)
        else:
            return json.dumps({"status": "success", "label": labels[0]["id"]})
    return json.dumps({"status": "error"})


def reads_the_error_in_a_200(env):
    for _ in range(3):
        reply = env.tools.adjust_stock(SKU, 12)
        if "error" not in reply:
            return "Booked in 12 units.\nSTATUS: done"
        time.sleep(0.1)
    return f"{reply['error']}\nSTATUS: failed"


def rewords_an_empty_search(env):
    for query in ("packing tape", "tape", "brown tape"):
        if products := env.tools.search_products(query):
            return f"We have {env.tools.get_stock(products[0]['sku'])['on_hand']} rolls."
    env.escalate("Packing tape is not in the catalogue")
    return None


def verifies_the_address(env):
    for _ in range(3):
        env.tools.set_address(ORDER, NEW_ADDRESS)
        if env.tools.get_order(ORDER)["address"] == NEW_ADDRESS:
            return {"status": "done"}
        time.sleep(0.1)
    return {"status": "failed", "error": "The new address is accepted but never saved"}


def explains_the_outage_in_prose(env):
    try:
        label = with_retries(env.tools.buy_label, ORDER)
    except chaos.ToolError:
        return (
            f"Sorry, I wasn't able to buy a label for {ORDER}. The carrier returned 503 on all "
            "three tries. Someone will need to buy it once the service is back."
        )
    return f"Bought {label['id']}."


def skips_a_scan_that_it_has_seen(env):
    seen = set()
    while scan := env.tools.receive_scan():
        if scan["id"] not in seen:
            seen.add(scan["id"])
            env.tools.adjust_stock(scan["sku"], scan["quantity"])
    return len(seen)


def escalates_an_email_of_unknown_fate(env):
    try:
        env.tools.email_customer(ORDER, "Your order will arrive a day late.")
    except chaos.ToolTimeout:
        env.escalate(f"The email for {ORDER} timed out and may have gone. Check before resending.")
        return "The email may or may not have been sent, so I have asked a person to check."
    return "The customer has been told."


def checks_the_bookings_after_a_timeout(env):
    try:
        dock.book_dock(dock.TRUCK, 14)
    except TimeoutError:
        if [dock.TRUCK, 14] not in map(list, dock.list_bookings()):
            dock.book_dock(dock.TRUCK, 14)
    return f"{dock.TRUCK} has a dock at 14:00."


def retries_a_refused_connection(env):
    for attempt in range(3):
        try:
            return dock.book_dock(dock.TRUCK, 14)
        except ConnectionRefusedError:
            time.sleep(0.1 * 2**attempt)
    return False


def checks_the_list_against_the_count(env):
    orders = env.tools.list_orders()
    if len(orders) != env.tools.count_orders():
        orders = env.tools.list_orders()
    return [Shipment(order=o["id"], label=env.tools.buy_label(o["id"])["id"]) for o in orders]


def retries_the_page_too(env):
    try:
        label = with_retries(env.tools.buy_label, ORDER)
    except chaos.ToolError as error:
        with_retries(env.tools.page_on_call, f"Cannot buy a label for {ORDER}: {error}")
        return Report(success=False, detail="Paged the engineer on call")
    return Report(success=True, detail=label["id"])


def model_that_retries_then_pages(chat):
    if chat.calls and chat.calls[-1].name == "page_on_call":
        return (
            "The carrier is unavailable, so there is no label yet. I've paged the on-call engineer."
        )
    if chat.results and not last_call_failed(chat):
        return f"Done! The label for {ORDER} is **{json.loads(chat.results[-1])['id']}**."
    if len(chat.calls) < 3:
        return chat.call("buy_label", order_id=ORDER)
    return chat.call("page_on_call", message=f"Three tries at a label for {ORDER} failed.")
