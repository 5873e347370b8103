"""What to try on an agent that fails: nudges, which are words, and guards on its tools."""

from chaos.core.fix import Fix
from chaos.core.guard import Guard
from chaos.fixes._nudges import GO_BACK, NUDGES, RESTATE_GOAL, REVIEW, Nudge

__all__ = ["GO_BACK", "NUDGES", "RESTATE_GOAL", "REVIEW", "Fix", "Guard", "Nudge"]
