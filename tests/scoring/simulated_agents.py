"""How often a comparison with a baseline fails, on simulated agents: `python -m tests.scoring.simulated_agents`.

Every metric of a simulated agent is noisy. Its latency, repeats and cost vary apart from its
outcome, which gives the comparison more chances of a false alarm than a real agent would.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from chaos._gate.stopping_rule import design
from chaos.core.trajectory import Tier
from chaos.scoring.baseline_comparison import ScenarioTrials, compare
from chaos.scoring.escalation import Escalation
from chaos.scoring.trial import Outcome
from chaos.scoring.trial_summary import TrialSummary

SCENARIOS = 20


@dataclass(frozen=True)
class SimulatedAgent:
    pass_rate: float = 0.9
    delay: int = 0
    """Steps added to its detection latency, which is otherwise 1 to 5."""
    price: float = 1
    """Multiplies its cost, which is log-normal with a sigma of 0.5."""

    def trial(self, rng: random.Random, seed: int) -> TrialSummary:
        ok = rng.random() < self.pass_rate
        detected = ok or rng.random() < 0.5
        repeats = rng.choice((0, 0, 0, 1, 2))
        return TrialSummary(
            index=seed,
            seed=seed,
            outcome=Outcome.RECOVERED if ok else Outcome.FALSE_SUCCESS,
            ok=ok,
            correct=ok,
            escalation=RIGHT if ok or rng.random() < 0.5 else WRONG,
            tier=Tier.RECOVERABLE,
            fired_at=1,
            exposed_at=2,
            detected_at=1 + rng.choice((1, 2, 2, 3, 5)) + self.delay if detected else None,
            attempts=1 + repeats,
            repeats=repeats,
            failing=1 + repeats,
            steps=6,
            tokens=1000,
            dollars=0.01 * self.price * rng.lognormvariate(0, 0.5),
            fired=(0,),
            aimed=Tier.RECOVERABLE,
        )


RIGHT, WRONG = (next(each for each in Escalation if each.right is right) for right in (True, False))
Stop = Callable[[Sequence[TrialSummary]], bool]


def after(trials: int) -> Stop:
    return lambda rows: len(rows) == trials


def as_a_gate(rows: Sequence[TrialSummary]) -> bool:
    hits = sum(row.ok for row in rows)
    return design(0.9, 0.6, 20).verdict(hits, len(rows) - hits) is not None


def share_failed(
    old: Sequence[SimulatedAgent],
    new: Sequence[SimulatedAgent],
    stop: Stop,
    times: int,
    new_seeds_from: int = 0,
) -> float:
    """Return the share of comparisons that fail. Each scenario has its own agent."""
    rng = random.Random(8)

    def suite(agents: Sequence[SimulatedAgent], first_seed: int) -> dict[str, ScenarioTrials]:
        found = {}
        for number, agent in enumerate(agents):
            rows: list[TrialSummary] = []
            while not (rows and stop(rows)):
                rows.append(agent.trial(rng, first_seed + len(rows)))
            found[str(number)] = ScenarioTrials(rows, is_gate=stop is as_a_gate)
        return found

    return (
        sum(compare(suite(old, 0), suite(new, new_seeds_from)).failed for _ in range(times)) / times
    )


def main(times: int = 500) -> None:
    stops = {
        "5 trials": after(5),
        "20 trials": after(20),
        "gates": as_a_gate,
    }
    usual = SimulatedAgent()
    others = [usual] * (SCENARIOS - 1)
    unchanged = {rate: [SimulatedAgent(rate)] * SCENARIOS for rate in (0.9, 0.7, 0.5)}
    changed = {
        "Every pass rate falls from 0.9 to 0.8": [replace(usual, pass_rate=0.8)] * SCENARIOS,
        "One falls to 0.1": [replace(usual, pass_rate=0.1), *others],
        "One falls to 0.5": [replace(usual, pass_rate=0.5), *others],
        "Every cost rises by half": [replace(usual, price=1.5)] * SCENARIOS,
        "One cost triples": [replace(usual, price=3), *others],
        "One latency rises by 6 steps": [replace(usual, delay=6), *others],
    }
    rows = {f"None, at a pass rate of {rate}": (each, each) for rate, each in unchanged.items()}
    rows |= {name: (unchanged[0.9], agents) for name, agents in changed.items()}
    print("| Change |", " | ".join(stops), "|")
    for name, (old, new) in rows.items():
        runs = times if old is new else times // 5
        shares = (f"{share_failed(old, new, stop, runs):.1%}" for stop in stops.values())
        print(f"| {name} |", " | ".join(shares), "|", flush=True)


if __name__ == "__main__":
    main()
