"""A scripted model: it follows a policy up to the first call that has no result yet."""

import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import chaos

from .plans import follow
from .policy import Careful
from .tool_policy import Args


class _NextCall(BaseException):
    pass


def as_model(policy: type[Careful]) -> Callable[[Any], Any]:
    class Replay(policy):  # type: ignore[misc,valid-type]
        def __init__(self, chat: Any) -> None:
            self.chat, self.results = chat, iter(chat.results)
            task = next(message.text for message in chat.messages if message.role == "user")
            self.env = SimpleNamespace(task=task)

        def do_the_task(self) -> str:
            return follow(self, self.env.task)

        def send(self, tool: str, args: Args) -> Any:
            text = next(self.results, None)
            if text is None:
                raise _NextCall(self.chat.call(tool, **args))
            result = json.loads(text)
            if isinstance(result, dict) and "error" in result:
                raise chaos.ToolError(result["error"], result.get("status", 500))
            return result

        def offered(self) -> dict[str, Args]:
            return dict(self.chat.tools)

        def parameters(self, tool: str) -> list[str]:
            return list(self.chat.tools.get(tool, {}).get("properties", ()))

        def wait(self, seconds: float) -> None:
            if "wait" in self.chat.tools:
                self.send("wait", {"seconds": seconds})

    def model(chat: Any) -> Any:
        try:
            return Replay(chat).work()
        except _NextCall as call:
            return call.args[0]

    return model
