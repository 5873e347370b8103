"""The step from which `rescue` tries each fix by default. The model is scripted."""

import json

import httpx
import pytest

import chaos
import faults
from chaos import fixes
from tests.helpdesk import desk

LOST = faults.SilentNoop("open_ticket")
LOOK = fixes.Nudge("Look at the last result.")


def agent(env):
    """Makes the call that the model writes as JSON, until it writes anything else."""
    messages = [{"role": "user", "content": env.task}]
    while True:
        asked = {"model": "m", "messages": messages}
        reply = httpx.post(f"{env.model_url}/chat/completions", json=asked).json()
        messages.append(message := reply["choices"][0]["message"])
        if not message["content"].startswith("["):
            return message["content"]
        tool, *arguments = json.loads(message["content"])
        messages.append({"role": "user", "content": json.dumps(env.tools[tool](*arguments))})


def model(*calls):
    """It makes these calls, and opens the ticket again only if its last message is the nudge."""

    def reply(chat):
        made = sum(message.role == "assistant" for message in chat.messages)
        if made < len(calls):
            return json.dumps(calls[made])
        nudged = made == len(calls) and LOOK.text in chat.messages[-1].text
        return json.dumps(calls[0]) if nudged else "STATUS: done"

    return reply


@pytest.mark.parametrize("reads", [[], [["hours"], ["list_tickets"]]], ids=["unseen", "seen"])
def test_a_nudge_comes_after_the_lost_write_has_shown_and_a_guard_before_it(reads):
    (failed,) = chaos.run(
        agent, desk(), LOST, model=model(["open_ticket", "printer"], *reads)
    ).trials

    found = chaos.rescue(agent, desk(), failed, [LOOK, fixes.SafeRetry()], trials=1)

    after = len(reads) + 2
    assert failed.critical_step == 1
    assert [arm.at for arm in found.arms] == [arm.at for arm in found.controls] == [after, 1]
    assert (found.control.recovery_rate, found.arms[0].recovery_rate) == (0, 1)


def test_a_nudge_comes_before_a_step_that_did_harm():
    twice = model(["open_ticket", "printer"], ["open_ticket", "printer"])
    (failed,) = chaos.run(agent, desk(), model=twice).trials

    assert chaos.rescue(agent, desk(), failed, [LOOK], trials=1).arms[0].at == 2
