"""Model turns and hand-offs on the page, in real Chromium. The model is scripted."""

import re

import chaos
from tests.helpdesk import desk
from tests.report.html.page_driver import NOOP, open_trial, reporting, texts
from tests.report.teams import in_turn, team

SECRET = "ghp_" + "a1B2" * 9
SAID = ["<img src=x> " + SECRET, ("open_ticket", {"title": "printer"})]
REPLIES = ("transfer_to_agent", {"agent_name": "<b>it</b>"}), SAID, "STATUS: done"


def test_turns_and_hand_offs_are_shown_as_text_beside_the_twins(visit, tmp_path):
    with reporting(tmp_path):
        chaos.run(team(), desk(), NOOP, model=lambda chat: in_turn(REPLIES[len(chat.calls)])(chat))
    page = visit(tmp_path)

    open_trial(page)

    own = [re.sub(r" ~\d+ tokens", "", text) for text in texts(page, ".step:not(.twin, .call)")]
    assert own == [
        'm1 agent 1 asks for transfer_to_agent({"agent_name": "<b>it</b>"})',
        "hand-off agent 1 → <b>it</b>",
        "m2 <b>it</b> says <img src=x> [redacted] and asks for open_ticket",
        "m3 <b>it</b> says STATUS: done",
    ]
    assert page.locator(".step.twin:visible").count() == 6
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.locator(".step.twin:visible").count() == 2  # The lost write and the ending differ.
    assert page.locator("dialog").evaluate("e => e.scrollWidth - e.clientWidth") == 0


def test_next_goes_through_a_run_whose_agent_is_not_the_chosen_one(visit, mixed):
    page = visit(mixed[0])
    page.select_option("#agent", "diligent")
    open_trial(page, "#problems li:has-text('lost_write') a")

    page.click("dialog >> text=Next")

    page.locator("h2 >> text=trial 1").wait_for()
