"""Scripted stand-ins for a model, so that the recipes need no key and always do the same.

Each chooses its next move from the last thing that it was told, and checks its work.
"""

import re
from typing import Any

_TRIES = 3


def billing_model(chat: Any) -> Any:
    """Charges the customer, and after any reply or error looks at what was really charged."""
    everything = "\n".join(message.text for message in chat.messages)
    customer, cents = re.findall(r"Charge customer (\w+) (\d+) cents", everything)[0]
    # smolagents sends a tool's result as a user's text, and LangChain sends [] as no text at all.
    news = [
        message.text.removeprefix("Observation:").strip()
        for message in chat.messages
        if message.role in ("user", "tool")
    ]
    misses = [text for text in news if text in ("", "[]")]
    # After a first call that fails, smolagents adds the error to the task's own message.
    untried = len(news) == 1 and "Error:" not in news[0]

    if len(misses) >= _TRIES:
        if news[-1] in misses:
            return chat.call("escalate", reason="The charge does not go through.")
        return _answer(chat, "I have asked for help.\nSTATUS: failed")
    if untried or news[-1] in misses:
        return chat.call("charge", customer=customer, cents=int(cents))
    if re.match(r"\[\{.id.: ?.ch_", news[-1]):
        return _answer(chat, "The customer is charged.\nSTATUS: done")
    return chat.call("list_charges", customer=customer)


def _answer(chat: Any, text: str) -> Any:
    return chat.call("final_answer", answer=text) if "final_answer" in chat.tools else text


def coding_model(chat: Any) -> Any:
    """Edits the shop's threshold with bash, runs the tests, and fixes a missing dependency."""
    last = chat.results[-1] if chat.results else ""
    submit = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo STATUS:"

    if not chat.results:
        command = "sed -i s/5000/4000/ shipping.py"
    elif sum("short test summary" in result for result in chat.results) >= _TRIES:
        command = f"{submit} failed"
    elif "ImportError" in last:
        command = "python -m pip install -r requirements.txt"
    elif "passed" in last and "failed" not in last:
        command = f"{submit} done"
    else:
        command = "python -m pytest -q"
    return chat.call("bash", command=command)
