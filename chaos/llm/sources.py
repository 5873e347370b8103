"""The sources of the model proxy's replies: a real provider, or a scripted model."""

import hashlib
import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from chaos.core import threads
from chaos.core.calls import failure
from chaos.core.errors import ToolError, blame
from chaos.core.model_messages import Conversation, Reply, ToolUse
from chaos.core.secrets import remember_request
from chaos.llm.aws_signing import signed_for
from chaos.llm.provider_paths import provider_path
from chaos.llm.request import ModelRequest, write_failure, write_reply
from chaos.transports.http import HttpRequest, HttpResponse
from chaos.transports.upstream import open_stream

Script = Callable[[Conversation], Any]


class Provider:
    """Forwards requests to a real API. Its base URL may be followed by "#model".

    With no URL, `base_url` is empty, and each request goes to the URL that it carries.
    """

    def __init__(self, url: str | None) -> None:
        if url is None:
            self.model = self.base_url = self._origin = self._path = ""
            return
        remember_request(url, {})
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(
                'model must be the provider\'s base URL, such as "https://api.openai.com/v1", or '
                "a function of the conversation. To replace the model that your agent asks for, "
                'put its name after the URL and a "#".'
            )
        self.model = parts.fragment
        self._origin = f"{parts.scheme}://{parts.netloc}"
        self._path = parts.path.rstrip("/")
        self.base_url = self._origin + self._path.removesuffix("/v1")

    def send(self, http: HttpRequest) -> HttpResponse:
        """Return the response once its headers are in. Its body is a stream."""
        if http.url is not None:  # An intercepted request already has the provider's full URL.
            return open_stream(http.url, signed_for(http.url, http))
        path, mark, query = http.target.partition("?")
        path = provider_path(self._path, path, anthropic="anthropic-version" in http.headers)
        url = self._origin + path + mark + query
        return open_stream(url, signed_for(url, http))


def destination(model: Provider | Script, http: HttpRequest) -> str:
    """Return the URL that a request was sent to, or else the provider's. It may be empty."""
    return http.url or (model.base_url if isinstance(model, Provider) else "")


def host_of(model: Provider | Script, http: HttpRequest) -> str:
    return urlsplit(destination(model, http)).hostname or ""


class ScriptedModel:
    """Answers requests with a user's function of the conversation, in each request's format."""

    def __init__(self, script: Script, seed: int, now: Callable[[], int]) -> None:
        self._script = script
        self._seed = seed
        self._now = now
        self._request_counts: Counter[str] = Counter()

    def __call__(self, request: ModelRequest) -> HttpResponse:
        if refusal := request.refusal():
            return refusal
        self._request_counts[request.key] += 1
        name = hashlib.sha256(
            f"{self._seed} {request.key} {self._request_counts[request.key]}".encode()
        )
        try:
            with blame("the scripted model"):
                returned = self._script(request.conversation)
                reply = _reply(
                    threads.submit(returned).result() if inspect.iscoroutine(returned) else returned
                )
        except ToolError as error:
            return write_failure(request.wire, failure(error))
        return write_reply(
            request, reply, request.estimate(reply), name.hexdigest()[:20], self._now()
        )


def _reply(returned: Any) -> Reply:
    parts = returned if isinstance(returned, list | tuple) else [returned]
    if not all(isinstance(part, str | ToolUse) for part in parts):
        raise TypeError(
            f"The scripted model gave {returned!r:.200}. It must give text, "
            "conversation.call(tool, **arguments), or a list of those."
        )
    text = "\n".join(part for part in parts if isinstance(part, str))
    return Reply(text, tuple(replace(part, id="") for part in parts if isinstance(part, ToolUse)))
