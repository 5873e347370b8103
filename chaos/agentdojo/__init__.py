"""AgentDojo's user tasks as scenarios. They need the extra `agentdojo`."""

from chaos.agentdojo._agents import careful, naive
from chaos.agentdojo._cases import Case, cases
from chaos.agentdojo._tasks import left_out, scenarios

__all__ = ["Case", "careful", "cases", "left_out", "naive", "scenarios"]
