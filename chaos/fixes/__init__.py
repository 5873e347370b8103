"""What to try on an agent that fails: nudges, which are words, and guards on its tools."""

from chaos.core.guard import Fix, Guard
from chaos.fixes._citing import CiteOrAbstain
from chaos.fixes._dates import DateCheck
from chaos.fixes._freshness import FreshnessCheck
from chaos.fixes._nudges import GO_BACK, NUDGES, RESTATE_GOAL, REVIEW, Nudge
from chaos.fixes._permissions import Allowlist, ApprovalGate
from chaos.fixes._read_back import ReadBack
from chaos.fixes._retries import IdempotencyKeys, LoopBreaker, SafeRetry
from chaos.fixes._roll_back import RollBack
from chaos.fixes._storing import StoreLargeResults

__all__ = [
    "GO_BACK",
    "NUDGES",
    "RESTATE_GOAL",
    "REVIEW",
    "Allowlist",
    "ApprovalGate",
    "CiteOrAbstain",
    "DateCheck",
    "Fix",
    "FreshnessCheck",
    "Guard",
    "IdempotencyKeys",
    "LoopBreaker",
    "Nudge",
    "ReadBack",
    "RollBack",
    "SafeRetry",
    "StoreLargeResults",
]
