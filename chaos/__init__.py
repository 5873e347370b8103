"""Break an AI agent's tools and repo on purpose, and assert on what it did about it."""

from importlib import import_module
from typing import TYPE_CHECKING

from chaos import fixes, mocks, presets, strategies
from chaos._audit.api import audit
from chaos._explore.api import explore
from chaos._fuzz.api import fuzz, fuzz_tests
from chaos._gate.api import gate
from chaos._rescue.api import rescue
from chaos.adapters.agent_world import agent_world
from chaos.adapters.function_world import function_world
from chaos.adapters.schema_world import schema_world
from chaos.adapters.server_worlds import http_world, mcp_world
from chaos.core.actions import Call
from chaos.core.errors import GiveUp, ToolError, ToolTimeout
from chaos.core.fault import Fault, ModelFault, RepoFault, ToolFault
from chaos.core.same_as_twin import same_as_twin
from chaos.core.scenario import Budget, Scenario
from chaos.core.simulated_user import SimulatedUser
from chaos.core.tool import read, write
from chaos.core.world import World
from chaos.engine.chat import chat
from chaos.engine.command import command
from chaos.engine.deployed import addresses
from chaos.engine.env import Env
from chaos.engine.run import arun, run
from chaos.repo.scenario import RepoScenario
from chaos.report.trial_json import load_trial
from chaos.schemas.load_tools import load_tools
from chaos.scoring.metric import Inconclusive
from chaos.scoring.pass_k import pass_k
from chaos.scoring.result import Result
from chaos.scoring.trial import Trial

if TYPE_CHECKING:
    from chaos import types as types
else:

    def __getattr__(name):
        """Import `chaos.types` on first use."""
        if name != "types":
            raise AttributeError(f"module 'chaos' has no attribute {name!r}")
        return import_module("chaos.types")


__all__ = [
    "Budget",
    "Call",
    "Env",
    "Fault",
    "GiveUp",
    "Inconclusive",
    "ModelFault",
    "RepoFault",
    "RepoScenario",
    "Result",
    "Scenario",
    "SimulatedUser",
    "ToolError",
    "ToolFault",
    "ToolTimeout",
    "Trial",
    "World",
    "addresses",
    "agent_world",
    "arun",
    "audit",
    "chat",
    "command",
    "explore",
    "fixes",
    "function_world",
    "fuzz",
    "fuzz_tests",
    "gate",
    "http_world",
    "load_tools",
    "load_trial",
    "mcp_world",
    "mocks",
    "pass_k",
    "presets",
    "read",
    "rescue",
    "run",
    "same_as_twin",
    "schema_world",
    "strategies",
    "write",
]
