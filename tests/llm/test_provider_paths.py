"""A call to `env.model_url` reaches the path that the client would have used directly."""

import pytest

from chaos.transports.http import json_response
from tests.helpdesk import play
from tests.llm.live_provider import CLIENT
from tests.llm.sdk_agents import provider

AZURE = "/openai/deployments/gpt-4o/chat/completions?api-version=2024-10-21"
GEMINI = "/models/gemini-2.5-flash:generateContent"
VERTEX = "/projects/p/locations/l/publishers/anthropic/models/claude:rawPredict"
BEDROCK = "/model/us.amazon.nova-pro-v1%3A0/converse"


@pytest.mark.parametrize("suffix", ["", "/v1"])
@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ("/v1beta/openai", "/chat/completions", "/v1beta/openai/chat/completions"),
        ("/api/paas/v4/", "/chat/completions", "/api/paas/v4/chat/completions"),
        ("/serving-endpoints", "/embeddings", "/serving-endpoints/embeddings"),
        ("/openai/v1", "/responses", "/openai/v1/responses"),
        ("/anthropic", "/v1/messages", "/anthropic/v1/messages"),
        ("/api/v1", "/v1/messages/count_tokens", "/api/v1/messages/count_tokens"),
        ("", AZURE, AZURE),
        ("/openai", AZURE, AZURE),
        ("/openai/v1", AZURE, AZURE),
        ("/openai/deployments/gpt-4o", AZURE, AZURE),
        ("/gateway", AZURE, f"/gateway{AZURE}"),
        ("", f"/v1beta{GEMINI}", f"/v1beta{GEMINI}"),
        ("", f"/v1{GEMINI}", f"/v1{GEMINI}"),
        ("/v1beta", f"/v1beta{GEMINI}", f"/v1beta{GEMINI}"),
        ("/v1/account/gemini", f"/v1beta{GEMINI}", f"/v1/account/gemini/v1beta{GEMINI}"),
        ("/v1", VERTEX, f"/v1{VERTEX}"),
        ("", VERTEX, f"/v1{VERTEX}"),
        ("", f"/v1beta1{VERTEX}", f"/v1beta1{VERTEX}"),
        ("", BEDROCK, BEDROCK),
        ("/bedrock", BEDROCK, f"/bedrock{BEDROCK}"),
    ],
)
def test_the_base_path_holds(base, path, expected, suffix):
    with provider(lambda http: json_response(400, {})) as (url, seen):
        play(lambda env: CLIENT.post(env.model_url + suffix + path, json={}).text, model=url + base)

    assert [http.target for http in seen] == [expected]
