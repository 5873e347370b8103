"""`chaos.addresses`: lasting URLs for a service that reads its configuration when it starts."""

import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from chaos.core import validation
from chaos.core.scenario import Scenario
from chaos.core.secrets import remember
from chaos.core.world import World
from chaos.engine.env import Env
from chaos.engine.escalation_tools import ASK, ESCALATE
from chaos.engine.scenario_adapters import adapt
from chaos.engine.trial_router import TRIAL_KEY, TrialRouter
from chaos.repo.scenario import RepoScenario

_VARIABLE = "CHAOS_ADDRESS"
_SECRET = re.compile(r"[A-Za-z0-9_-]{16,}")


@contextmanager
def addresses(url: str | None = None) -> Iterator["Addresses"]:
    """Serve URLs that last for the whole block, and reach whichever trial is running.

    Args:
        url: For a service that is started elsewhere, `http://HOST:PORT/SECRET`. By default it is
            the variable CHAOS_ADDRESS, or else a free port on loopback with a random secret. Each
            xdist worker adds its number to the port.
    """
    from chaos.transports.proxy_bypass import bypassing_proxies
    from chaos.transports.server import serve_at

    fixed = url or os.environ.get(_VARIABLE)
    host, port, secret = _parse(fixed) if fixed else ("127.0.0.1", 0, secrets.token_urlsafe(24))
    if fixed:  # It outlives this run, so no report may show it.
        remember([secret])
    router = TrialRouter()
    with ExitStack() as stack:
        try:
            base = stack.enter_context(serve_at(host, port, secret, router.between_trials, router))
        except OSError as error:
            raise OSError(
                f"chaos.addresses cannot listen on {host}:{port}: {error.strerror or error}. The "
                "host must be an address of this machine, and the port must be free."
            ) from None
        stack.enter_context(bypassing_proxies)
        stack.callback(router.close)
        yield Addresses(base, router)


class Addresses:
    """Lasting counterparts of a trial's URLs.

    Attributes:
        http_url: Reaches the current trial's `env.http_url`.
        mcp_url: Reaches its `env.mcp_url`.
        model_url: Reaches its `env.model_url`.
    """

    def __init__(self, base: str, router: TrialRouter) -> None:
        self.http_url = f"{base}/http"
        self.mcp_url = f"{base}/mcp"
        self.model_url = f"{base}/model"
        self._router = router

    def __repr__(self) -> str:
        return f"<Addresses at {urlsplit(self.http_url).netloc}>"

    def agent(self, send_task: Callable[[Env], Any], *, settle: float = 1) -> "DeployedAgent":
        """Return an agent whose trials these URLs reach, one at a time.

        Args:
            send_task: Gives the service `env.task`, and returns its answer once it has finished.
            settle: After each trial, the seconds for which the service must make no call.
        """
        validation.function("The agent", send_task, "env", allow_async=True)
        validation.seconds("settle", settle)
        return DeployedAgent(send_task, self._router, settle)

    def offer(self, tools_of: type[World] | Scenario | RepoScenario) -> None:
        """Say which tools to list while no trial is running, as when the service starts."""
        if isinstance(tools_of, Scenario | RepoScenario):
            scenario = adapt(tools_of)
            tools = {**scenario.tools, ESCALATE.name: ESCALATE}
            tools |= {ASK.name: ASK} if scenario.has_user else {}
        elif isinstance(tools_of, type) and issubclass(tools_of, World):
            tools = {**tools_of._chaos_tools, ESCALATE.name: ESCALATE}
        else:
            raise TypeError(f"offer takes a scenario or a World class, not {tools_of!r}.")
        self._router.between_trials.tools = tools

    def headers(self, env: Env) -> dict[str, str]:
        """Return a W3C `baggage` header that names the trial, for the service to pass on."""
        return {"baggage": f"{TRIAL_KEY}={self._router.id_of(env._endpoints)}"}


@dataclass(eq=False)
class DeployedAgent:
    """A function that gives a service its task, with the addresses that the service calls."""

    _send_task: Callable[[Env], Any]
    _router: TrialRouter
    _settle: float
    _trials: int = 0

    @property
    def __name__(self) -> str:
        return str(getattr(self._send_task, "__name__", "service"))

    def __call__(self, env: Env) -> Any:
        context = env._pipeline.context
        try:
            with context.clock.paused:
                self._router.attach(env._pipeline, env._endpoints, self._settle)
        except Exception as error:
            context.fail(error)
            raise
        self._trials += 1
        with self._router.sending():
            return self._send_task(env)

    def _running(self) -> AbstractContextManager[None]:
        return self._router.watching_for_late_calls(self._settle)

    def _watch(self) -> Callable[[], bool]:
        """Return a check that trials have run from now on, and the service made no call in any."""
        trials, calls = self._trials, self._router.calls
        return lambda: self._trials > trials and self._router.calls == calls


def _parse(url: str) -> tuple[str, int, str]:
    """Return the host, this worker's port and the secret. The error does not quote the secret."""
    parts = urlsplit(url)
    address = re.fullmatch(r"([\w.-]+):([1-9]\d{0,4})", parts.netloc)
    secret = parts.path.strip("/")
    worker = re.fullmatch(r"gw(\d+)", os.environ.get("PYTEST_XDIST_WORKER", ""))
    port = int(address[2]) + (int(worker[1]) if worker else 0) if address else 0
    if not (address and parts.scheme == "http" and port < 2**16 and _SECRET.fullmatch(secret)):
        raise ValueError(
            f"A fixed address, in url= or {_VARIABLE}, must be http://HOST:PORT/SECRET, with a "
            "secret of 16 or more letters, digits, - and _. `openssl rand -hex 16` makes one."
        )
    return address[1], port, secret
