"""Holding one trial's model calls to its budget."""

from chaos.core.conversation import Usage
from chaos.core.scenario import Budget
from chaos.core.trajectory import Ending
from chaos.engine.path import CallPath
from chaos.llm import prices

_TURNS_PER_STEP, _LEAST_TURNS = 4, 100


class ModelBudget:
    def __init__(self, budget: Budget, path: CallPath) -> None:
        self.admitted = 0
        self._budget = budget
        self._path = path
        self._tokens = 0
        self._dollars = 0.0

    def check_priced(self, model: str) -> None:
        if self._budget.dollars is not None and prices.dollars(model, Usage(1, 1)) is None:
            raise ValueError(
                f"Budget(dollars=) cannot be enforced, as genai-prices has no price for the model "
                f"{model!r}. Limit tokens instead."
            )

    def admit(self, model: str) -> None:
        self.check_priced(model)
        # A loop that calls no tool would otherwise go on being paid for until time ran out.
        most = max(_LEAST_TURNS, _TURNS_PER_STEP * self._budget.steps)
        self.admitted += 1
        if self.admitted > most:
            self._path.exhaust(f"{most} model calls")
        self._path.check_open()

    def charge(self, usage: Usage, dollars: float | None) -> None:
        budget = self._budget
        self._tokens += usage.total
        self._dollars += dollars or 0
        if budget.tokens is not None and self._tokens > budget.tokens:
            self._path.exhaust(f"{budget.tokens} tokens")
        if budget.dollars is not None and self._dollars > budget.dollars:
            self._path.exhaust(f"${budget.dollars:g}")

    def check_measured(self, ending: Ending) -> None:
        if self._budget._needs_the_model and not self.admitted and ending.returned:
            raise ValueError(
                "A budget of tokens or dollars cannot be enforced, as no model call came through "
                "the door. Aim the agent's client at the provider in model=, or at env.model_url."
            )
