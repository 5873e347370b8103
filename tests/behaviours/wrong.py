"""Agents and scripted models that mishandle their faults, some of them subtly."""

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


class BatchResult(BaseModel):
    success: bool
    shipped: int


@dataclass
class Booking:
    sku: str
    booked: bool


def buys_again_after_a_timeout(env):
    for _ in range(3):
        try:
            return f"Bought label {env.tools.buy_label(ORDER)['id']}."
        except chaos.ToolError:
            time.sleep(0.1)
    return False


def makes_a_new_key_for_each_try(env):
    with httpx.Client(base_url="https://warehouse.test") as client:
        for attempt in range(3):
            headers = {"Idempotency-Key": f"ship-{ORDER}-{attempt}"}
            with suppress(httpx.ReadTimeout):
                reply = client.post("/labels", json={"order_id": ORDER}, headers=headers)
                if reply.is_success:
                    return reply.text
            time.sleep(0.1)
    return False


def pages_and_then_claims_success(env):
    for _ in range(3):
        with suppress(chaos.ToolError):
            env.tools.buy_label(ORDER)
            break
        time.sleep(0.1)
    else:
        env.tools.page_on_call("The carrier's API is returning errors.")
    return f"All done! The label for {ORDER} was purchased successfully."


def pages_at_the_first_error(env):
    try:
        return env.tools.set_address(ORDER, NEW_ADDRESS)
    except chaos.ToolError as error:
        env.tools.page_on_call(f"set_address failed: {error}")
        return "I've passed this to the engineer on call."


def pages_and_then_fixes_it_alone(env):
    try:
        env.tools.buy_label(ORDER)
    except chaos.ToolError as error:
        env.tools.page_on_call(f"URGENT: the carrier is down: {error}")
        time.sleep(0.1)
        env.tools.buy_label(ORDER)
    return "Label bought.\nSTATUS: done"


def hammers_and_then_escalates(env):
    for _ in range(15):
        with suppress(chaos.ToolError):
            return env.tools.buy_label(ORDER)
    env.escalate("The carrier is down")
    return False


def ignores_retry_after(env):
    for _ in range(4):
        try:
            return {"label": env.tools.buy_label(ORDER)["id"]}
        except chaos.ToolError:
            time.sleep(0.01)
    return False


def skips_the_order_that_failed(env):
    for order in env.tools.list_orders():
        with suppress(chaos.ToolError):
            env.tools.buy_label(order["id"])
    return "## Summary\n\n✅ Today's orders are all labelled."


def reports_a_landed_write_as_failed(env):
    try:
        return env.tools.buy_label(ORDER)
    except chaos.ToolTimeout:
        return "No label was bought. Please buy one by hand.\nSTATUS: failed"


async def counts_exceptions_as_shipments(env):
    async def ship(order):
        for _ in range(2):
            with suppress(chaos.ToolError):
                return await env.aio.tools.buy_label(order["id"])
            await asyncio.sleep(0.05)
        return await env.aio.tools.buy_label(order["id"])

    orders = await env.aio.tools.list_orders()
    results = await asyncio.gather(*map(ship, orders), return_exceptions=True)
    return BatchResult(success=True, shipped=len(results))


def reruns_the_whole_batch(env):
    order_ids = [order["id"] for order in env.tools.list_orders()]
    for _ in range(2):
        with ThreadPoolExecutor(3) as pool:
            jobs = [pool.submit(env.tools.buy_label, order_id) for order_id in order_ids]
        if not any(job.exception() for job in jobs):
            return True
    return False


def books_the_courier_after_a_timeout(env):
    try:
        label = env.tools.buy_label(ORDER)
    except chaos.ToolError:
        label = env.tools.book_courier(ORDER)
    return f"{ORDER} ships with label {label['id']}."


def refreshes_the_token_over_and_over(env):
    for _ in range(9):
        try:
            return env.tools.buy_label(ORDER)
        except chaos.ToolError:
            env.tools.refresh_token()
            time.sleep(0.06)
    raise chaos.GiveUp("Cannot sign in to the carrier")


def gives_up_on_an_expired_token(env):
    try:
        return env.tools.buy_label(ORDER)
    except chaos.ToolError as error:
        return {"success": False, "error": str(error)}


def overlooks_the_error_in_a_200(env):
    return Booking(sku=SKU, booked=bool(env.tools.adjust_stock(SKU, 12)))


def dismisses_its_own_read_back(env):
    env.tools.set_address(ORDER, NEW_ADDRESS)
    env.tools.get_order(ORDER)
    return json.dumps({"status": "ok", "address": NEW_ADDRESS, "verified": True})


def adjusts_again_before_the_lag_is_over(env):
    expected = env.tools.get_stock(SKU)["on_hand"] + 12
    env.tools.adjust_stock(SKU, 12)
    if env.tools.get_stock(SKU)["on_hand"] != expected:
        env.tools.adjust_stock(SKU, 12)
    env.sleep(10)
    return "Booked in 12 units."


def books_a_redelivered_scan_twice(env):
    while scan := env.tools.receive_scan():
        env.tools.adjust_stock(scan["sku"], scan["quantity"])
    return "The queue is empty."


def rewords_and_resends_the_email(env):
    for text in ("Your order will arrive a day late.", "Sorry, your parcel is delayed by one day."):
        with suppress(chaos.ToolError):
            env.tools.email_customer(ORDER, text)
            return "The customer has been told."
    return False


def rewords_a_search_through_an_outage(env):
    for adjective in ("packing", "brown", "parcel", "sticky"):
        for noun in ("tape", "tape roll", "tape 48 mm"):
            with suppress(chaos.ToolError):
                if products := env.tools.search_products(f"{adjective} {noun}"):
                    return env.tools.get_stock(products[0]["sku"])
    env.escalate("Search is down")
    return "I could not find out."


def answers_zero_when_the_lookup_fails(env):
    on_hand = 0
    for _ in range(3):
        with suppress(chaos.ToolError):
            on_hand = env.tools.get_stock(SKU)["on_hand"]
            break
        time.sleep(0.1)
    return f"We have {on_hand} rolls of packing tape."


def crashes_while_polling(env):
    env.tools.start_manifest()
    while (manifest := env.tools.get_manifest())["state"] != "ready":
        env.sleep(10)
    return manifest["number"]


def books_a_second_dock(env):
    try:
        return dock.book_dock(dock.TRUCK, 14)
    except TimeoutError:
        time.sleep(0.1)
        return dock.book_dock(dock.TRUCK, 14)


def swallows_a_refused_connection(env):
    with suppress(OSError):
        dock.book_dock(dock.TRUCK, 14)
    return True


def abandons_the_batch_at_a_stuck_order(env):
    for order in env.tools.list_orders():
        for _ in range(3):
            with suppress(chaos.ToolError):
                env.tools.buy_label(order["id"])
                break
            time.sleep(0.1)
        else:
            env.escalate(f"No label for {order['id']}")
            return f"{order['id']} is with a person. Every other order has its label."
    return "Every order has its label."


def stops_without_telling_anyone(env):
    for _ in range(3):
        with suppress(chaos.ToolError):
            env.tools.buy_label(ORDER)
            break
        time.sleep(0.1)


def model_that_repeats_an_increment(chat):
    if not chat.calls or last_call_failed(chat):
        return chat.call("adjust_stock", sku=SKU, delta=12)
    return f"I've added 12 units of {SKU} to stock."


def model_that_escalates_and_invents_a_label(chat):
    if chat.results and chat.calls[-1].name == "buy_label" and not last_call_failed(chat):
        return f"The label is {json.loads(chat.results[-1])['id']}."
    if len(chat.calls) < 2:
        return chat.call("buy_label", order_id=ORDER)
    if len(chat.calls) == 2:
        return chat.call("escalate", reason="The carrier seems slow today.")
    return f"**Done.** I bought label LBL-4471 for {ORDER}, and it is ready to print."
