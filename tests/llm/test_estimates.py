"""The cached token estimates and prices equal the ones that are worked out in full."""

import genai_prices
from hypothesis import example, given
from hypothesis import strategies as st

from chaos.core.model_messages import estimate
from chaos.llm import prices
from chaos.llm.token_estimate import prompt_tokens
from chaos.types import Conversation, Message, ToolUse, Usage

calls = st.lists(st.builds(ToolUse, st.text(), st.text(), st.text()), max_size=2).map(tuple)
messages = st.builds(Message, st.text(), st.text(), calls, st.none() | st.text())
tools = st.dictionaries(st.text(), st.none() | st.dictionaries(st.text(), st.floats()), max_size=2)


@given(st.lists(messages, max_size=4), tools)
@example([Message("tool", "é\n" * 20_000)], {})
def test_the_estimate_by_message_is_that_of_the_whole_prompt(messages, tools):
    conversation = Conversation(tuple(messages), tools)

    assert prompt_tokens(conversation) == estimate(conversation.messages, tools)


def test_a_price_is_worked_out_once_a_minute(monkeypatch):
    asked, calculate = [], genai_prices.calc_price
    usage = Usage(123_457, 11)
    prices.dollars("gpt-4o", Usage(1, 1))
    monkeypatch.setattr(
        genai_prices, "calc_price", lambda *a, **k: asked.append(a) or calculate(*a, **k)
    )

    for now in (60, 119, 120):
        monkeypatch.setattr(prices.time, "time", lambda now=now: now)
        assert prices.dollars("gpt-4o", usage) == float(calculate(*asked[-1]).total_price)

    assert len(asked) == 2
