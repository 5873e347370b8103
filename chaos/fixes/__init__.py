"""Fixes to try on a failing agent: nudges (messages to the model) and guards on its tools."""

from chaos.core.guard import Fix, Guard
from chaos.fixes._citations import CiteOrAbstain
from chaos.fixes._date_check import DateCheck
from chaos.fixes._freshness import FreshnessCheck
from chaos.fixes._idempotency_keys import IdempotencyKeys
from chaos.fixes._large_results import StoreLargeResults
from chaos.fixes._nudges import GO_BACK, NUDGES, RESTATE_GOAL, REVIEW, Nudge
from chaos.fixes._permissions import Allowlist, ApprovalGate
from chaos.fixes._read_back import ReadBack
from chaos.fixes._retries import LoopBreaker, SafeRetry
from chaos.fixes._roll_back import RollBack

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
