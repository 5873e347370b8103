"""The types of the objects that user code is handed, for annotations and `isinstance`.

`import chaos` does not load this module, which imports the repo and sandbox code too.
"""

from collections.abc import Callable
from os import PathLike
from typing import Any, Protocol

from chaos._audit.api import Audit
from chaos._explore.result import Exploration, SkippedPlan, Weakness
from chaos._fuzz.result import CallCounts, FuzzFinding, FuzzGap, FuzzReport
from chaos._rescue.result import Arm, FixVerdict, MeanCost, Rescue
from chaos.adapters.external_world import ExternalWorld
from chaos.core.actions import Action, ModelCall, ToolInfo
from chaos.core.errors import Stopped
from chaos.core.fault import Always, RepoFault
from chaos.core.guard import GuardContext, GuardedCall, GuardToolInfo, PastCall
from chaos.core.history import History
from chaos.core.model_messages import Conversation, Message, Reply, ToolUse, Usage
from chaos.core.same_as_twin import SameAsTwin
from chaos.core.trajectory import (
    Change,
    ChatMessage,
    Claim,
    Effect,
    Failure,
    Moment,
    Nature,
    Speaker,
    Step,
    TestRun,
    Tier,
    Turn,
)
from chaos.engine.command import Command
from chaos.engine.deployed import Addresses, DeployedAgent
from chaos.engine.env import AsyncEnv, Env
from chaos.mocks._directory import Match, Person
from chaos.mocks._documents import Document, DocumentSummary
from chaos.mocks._email import Mail, MailSummary
from chaos.mocks._fake_data import Deleted
from chaos.mocks._paging import Page
from chaos.mocks._payments import Charge, Customer, Refund
from chaos.mocks._queue import QueueMessage, Receipt, TrackedMessage
from chaos.mocks._search import Article, Hit, Results
from chaos.mocks._tickets import Comment, Ticket, TicketSummary
from chaos.mocks._timer import Waited
from chaos.repo.fault_api import PlantingRepo
from chaos.repo.scenario import RepoScenario
from chaos.repo.standalone import Checkpoint, Repo
from chaos.schemas.tool_definitions import SkippedTool, ToolDefinition, ToolDefinitions
from chaos.scoring.escalation import Escalation
from chaos.scoring.findings.evidence import Finding
from chaos.scoring.metric import Cost, Latency, Metric
from chaos.scoring.trial import Outcome
from chaos.transports.apis.request import ServerRequest
from chaos.transports.python import ToolFunction, Tools

__all__ = [
    "Action",
    "Addresses",
    "Agent",
    "Always",
    "Arm",
    "Article",
    "AsyncEnv",
    "Audit",
    "CallCounts",
    "Change",
    "Charge",
    "ChatMessage",
    "Checkpoint",
    "Claim",
    "Command",
    "Comment",
    "Conversation",
    "Cost",
    "Customer",
    "Deleted",
    "DeployedAgent",
    "Document",
    "DocumentSummary",
    "Effect",
    "Escalation",
    "Exploration",
    "ExternalWorld",
    "Failure",
    "Finding",
    "FixVerdict",
    "FuzzFinding",
    "FuzzGap",
    "FuzzReport",
    "GuardContext",
    "GuardToolInfo",
    "GuardedCall",
    "History",
    "Hit",
    "Latency",
    "Mail",
    "MailSummary",
    "Match",
    "MeanCost",
    "Message",
    "Metric",
    "ModelCall",
    "Moment",
    "Nature",
    "Outcome",
    "Page",
    "PastCall",
    "Person",
    "PlantingRepo",
    "QueueMessage",
    "Receipt",
    "Refund",
    "Reply",
    "Repo",
    "RepoFactory",
    "Rescue",
    "Results",
    "SameAsTwin",
    "ServerRequest",
    "SkippedPlan",
    "SkippedTool",
    "Speaker",
    "Step",
    "Stopped",
    "TestRun",
    "Ticket",
    "TicketSummary",
    "Tier",
    "ToolDefinition",
    "ToolDefinitions",
    "ToolFunction",
    "ToolInfo",
    "ToolUse",
    "Tools",
    "TrackedMessage",
    "Turn",
    "Usage",
    "Waited",
    "Weakness",
]

Agent = Callable[[Env], Any]
"""An agent, sync or async, such as the value of the `chaos_agent` fixture."""


class RepoFactory(Protocol):
    """The value of the `chaos_repo` fixture. `options` are those of `RepoScenario`."""

    def __call__(
        self, repo: str | PathLike[str] | RepoScenario, *faults: RepoFault, **options: Any
    ) -> Repo: ...
