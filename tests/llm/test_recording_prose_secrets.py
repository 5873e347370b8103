"""A secret in a prompt's prose stays out of a recording. The model is scripted."""

import openai
import pytest

import chaos
from tests.helpdesk import anything


@pytest.mark.parametrize("secret", ["hunter2", "swordfish"])
@pytest.mark.parametrize("api", ["chat", "stream", "stored history"])
def test_it_is_not_recorded_and_the_replay_repeats_it(tmp_path, secret, api):
    prompt = f"Sign in as ada with password={secret} and say what you typed."

    def agent(env):
        with openai.OpenAI(base_url=env.model_url, api_key="unused") as client:
            if api == "stored history":
                first = client.responses.create(model="gpt-4o", input=prompt)
                return client.responses.create(
                    model="gpt-4o", input="Again.", previous_response_id=first.id
                ).output_text
            messages = [{"role": "user", "content": prompt}]
            reply = client.chat.completions.create(
                model="gpt-4o", messages=messages, stream=api == "stream"
            )
            if api == "chat":
                return reply.choices[0].message.content
            return "".join(c.delta.content or "" for chunk in reply for c in chunk.choices)

    file = tmp_path / "recording.json"
    chaos.run(agent, anything(), model=lambda chat: f"I typed {secret}", record=file)

    assert "password=[redacted]" in file.read_text()
    assert secret not in file.read_text()
    assert chaos.run(agent, anything(), replay=file).trials[0].answer == f"I typed {secret}"
