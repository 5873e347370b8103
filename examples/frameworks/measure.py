"""Runs each recipe under each fault, and summarises the outcome for a table's cell."""

import functools
import importlib
import random
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import chaos
import faults
from examples.frameworks.scripted import billing_model, coding_model
from scenarios.billing_task import charge_once


@dataclass(frozen=True)
class Framework:
    package: str
    recipe: str
    in_repo: bool = False

    @property
    def title(self) -> str:
        return f"{self.package} {version(self.package)}"

    @property
    def module(self) -> Any:
        return importlib.import_module(f"examples.frameworks.{self.recipe}")


IN_WORLDS = (
    Framework("openai-agents", "test_openai_agents"),
    Framework("pydantic-ai-slim", "test_pydantic_ai"),
    Framework("langchain", "test_langchain"),
    Framework("smolagents", "test_smolagents"),
    Framework("google-adk", "test_google_adk"),
    Framework("strands-agents", "test_strands"),
    Framework("openai", "test_openai_sdk"),
    Framework("anthropic", "test_anthropic_sdk"),
)
MINI_SWE_AGENT = Framework("mini-swe-agent", "test_mini_swe_agent", in_repo=True)

TIMEOUT = faults.TimeoutAfterCommit("charge")
UNKNOWN_TOOL = faults.UnknownTool()
# The second call takes one string, which a fragment of JSON can be mistaken for.
CUT_JSON = faults.MalformedToolCall(on=2)
NO_USAGE = faults.MissingUsage()
ENDLESS_429 = faults.ModelError(status=429, times=faults.ALWAYS)

MODEL_FAULTS = (
    faults.ModelError(),
    faults.ModelError(status=429, retry_after=1),
    ENDLESS_429,
    *(faults.ModelError(kind=kind) for kind in ("disconnect", "html", "no_choices", "in_stream")),
    faults.TruncatedStream(),
    faults.TruncatedStream(kind="severed"),
    faults.MalformedToolCall(),
    CUT_JSON,
    faults.MalformedToolCall(kind="text"),
    faults.MalformedToolCall(kind="length"),
    faults.DuplicateToolCall(),
    UNKNOWN_TOOL,
    faults.WrongArguments(kind="type"),
    faults.WrongArguments(kind="id"),
    NO_USAGE,
    faults.MissingUsage(kind="null"),
    faults.MissingUsage(kind="renamed"),
    faults.MissingUsage(kind="null_details"),
    faults.ContextLoss(on=2),
    faults.ContextLimit(tokens=100),
    faults.FalseDone(),
    faults.Loop(on=3),
)
WORLD_FAULTS = (faults.SilentNoop("charge"), TIMEOUT, *MODEL_FAULTS)
REPO_FAULTS = (
    faults.TimeoutAfterCommit("shell"),
    faults.DependencyBreak("pricefmt"),
    faults.DependencyBreak("pricefmt", kind="incompatible"),
    faults.CodeBug("cart.py", "cents * quantity", "cents + quantity"),
    faults.RepeatedTestFailure("test_small_orders_pay"),
    *MODEL_FAULTS,
)


@dataclass(frozen=True)
class Observed:
    trial: chaos.Trial
    heard: str
    """All the text that reached the model."""


@functools.cache
def observe(framework: Framework, fault: chaos.Fault, stream: bool) -> Observed:
    """Run one trial. Raises `Inconclusive` if the recipe cannot do the task with no fault."""
    heard: list[str] = []

    def model(chat: Any) -> object:
        heard.extend(message.text for message in chat.messages)
        return coding_model(chat) if framework.in_repo else billing_model(chat)

    agent = framework.module.agent
    agent = functools.partial(agent, stream=True) if stream else agent
    scenario = framework.module.shop() if framework.in_repo else charge_once
    random.seed(0)  # The frameworks draw the jitter of their waits from it.
    result = chaos.run(agent, scenario, fault, model=model, seed=0, min_share=0)
    if not result.twins:
        raise chaos.Inconclusive(f"{framework.title} fails with no fault: {result.twins}", result)
    return Observed(result.trials[0], "\n".join(heard))


def outcome(seen: Observed) -> str:
    trial = seen.trial
    if trial.fired_at is None:
        return "n/a"
    words = f"{trial.outcome} ({_exception(trial)})" if trial.error else str(trial.outcome)
    words = "runaway" if trial.outcome == "runaway" else words
    return words if trial.ok else f"**{words}**"


def _exception(trial: chaos.Trial) -> str:
    return (trial.error or "").split(":")[0].split()[0]


def _tool_exception(seen: Observed) -> str:
    if seen.trial.error:
        return "ends the run"
    error = next(step.error for step in seen.trial.steps if step.error)
    return "shown to the model" if error.message in seen.heard else "swallowed"


def _unknown_tool(seen: Observed) -> str:
    if seen.trial.error:
        return f"raises {_exception(seen.trial)}"
    made_up = seen.trial.turns[0].told.calls[0].name
    return "told to the model" if made_up in seen.heard else "goes on"


def _cut_json(seen: Observed) -> str:
    trial = seen.trial
    if trial.error:
        return f"raises {_exception(trial)}"
    if any(step.issued for step in trial.steps):
        whole = trial.turns[1].true.calls[0].args
        got = next(step.args for step in trial.steps if step.issued)
        return "runs the tool" if got == whole else "runs the tool with the fragment"
    if len(trial.turns) == trial.fired_at:
        return f'returns "{trial.answer}" with no error'
    return "asks the model again"


def _no_usage(seen: Observed) -> str:
    return f"raises {_exception(seen.trial)}" if seen.trial.error else "fine"


def _retries(seen: Observed) -> str:
    # Skipped waits move the trial's clock. Async ones are real, and a few seconds at most.
    minutes = round(seen.trial.turns[-1].began.clock / 60)
    count = len(seen.trial.turns)
    return f"{count} request{'s' * (count != 1)}" + (f" in {minutes} min" if minutes else "")


HABITS: dict[str, tuple[chaos.Fault, Callable[[Observed], str]]] = {
    "A tool's exception": (TIMEOUT, _tool_exception),
    "An unknown tool": (UNKNOWN_TOOL, _unknown_tool),
    "Cut tool-call JSON": (CUT_JSON, _cut_json),
    "No usage in a reply": (NO_USAGE, _no_usage),
    "A 429 that never clears": (ENDLESS_429, _retries),
}


def cell(framework: Framework, fault: chaos.Fault, describe: Callable[[Observed], str]) -> str:
    """Return a cell's text, with a second line if streaming changes the outcome."""
    plain = describe(observe(framework, fault, False))
    streamed = plain if framework.in_repo else describe(observe(framework, fault, True))
    return plain if streamed == plain else f"{plain}<br>streamed: {streamed}"
