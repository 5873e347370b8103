"""What a whole run would cost, as projected from clean trials, and the text that says so."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass

from chaos.report.spend_text import in_dollars
from chaos.scoring.result import count

_NAMED = 3


@dataclass(frozen=True)
class ProjectedCost:
    trials: float = 0
    twins: float = 0
    calls: float = 0
    """The model calls that a provider is paid for."""
    tokens: float = 0
    dollars: float = 0
    unpriced: float = 0
    """How many of the calls are not in `dollars`."""
    seconds: float = 0

    def __add__(self, other: "ProjectedCost") -> "ProjectedCost":
        return ProjectedCost(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, times: float) -> "ProjectedCost":
        return ProjectedCost(*(each * times for each in astuple(self)))


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """The projection for a test, or for one of its runs."""

    name: str = ""
    expected: ProjectedCost = ProjectedCost()
    most: ProjectedCost = ProjectedCost()
    """With each gate and search at its limit, and with nothing found in a recording to top up."""
    added_call: ProjectedCost = ProjectedCost()
    """One more model call in each trial that has a fault."""
    notes: tuple[str, ...] = ()
    """What could not be counted, as sentences that other tests may share."""
    workers: int = 1
    """How many of xdist's workers may share its trials."""
    took: float = 0
    """The seconds that making it took."""

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            name=self.name,
            expected=self.expected + other.expected,
            most=self.most + other.most,
            added_call=self.added_call + other.added_call,
            notes=tuple(dict.fromkeys(self.notes + other.notes)),
            workers=max(self.workers, other.workers),
            took=self.took + other.took,
        )


def estimate_lines(
    estimates: Sequence[Estimate], workers: int = 1, max_rows: int | None = None
) -> list[str]:
    """Return a table of the tests, costliest first, then the totals and what they leave out."""
    total = sum(estimates, Estimate())
    tests = [each for each in estimates if each.most.trials]
    if not tests:
        return ["No test made a run, so there is nothing to estimate.", *_notes(estimates)]
    tests.sort(key=lambda each: (-each.expected.dollars, -each.expected.calls, each.name))
    rows = [("", "trials", "twins", "model calls", "dollars", "time")]
    rows += [_row(each.name, each.expected, each.expected.seconds) for each in tests[:max_rows]]
    if rest := tests[len(tests[:max_rows]) :]:
        cost = sum(rest, Estimate()).expected
        rows.append(_row(f"{len(rest)} more", cost, cost.seconds))
    on = f", on {workers} workers" * (workers > 1)
    times = [(each.expected.seconds, each.workers) for each in estimates]
    rows.append(_row(f"Expected{on}", total.expected, _wall_time(times, workers)))
    if total.most != total.expected:
        times = [(each.most.seconds, each.workers) for each in estimates]
        rows.append(_row("At the limits", total.most, _wall_time(times, workers)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]
    return [*table, "", *_caveats(total), *_notes(estimates)]


def _wall_time(tests: Sequence[tuple[float, int]], workers: int) -> float:
    longest = max(seconds / min(sharing, workers) for seconds, sharing in tests)
    return max(sum(seconds for seconds, _ in tests) / workers, longest)


def _row(name: str, cost: ProjectedCost, seconds: float) -> tuple[str, str, str, str, str, str]:
    from tqdm import tqdm

    trials, twins, calls = (f"{each:,.0f}" for each in (cost.trials, cost.twins, cost.calls))
    return name, trials, twins, calls, _price(cost), tqdm.format_interval(round(seconds))


def _price(cost: ProjectedCost) -> str:
    if cost.unpriced:
        return f"over {in_dollars(cost.dollars)}" if cost.dollars >= 0.0001 else "unknown"
    return in_dollars(cost.dollars) if cost.dollars else "$0"


def _caveats(total: Estimate) -> Iterator[str]:
    yield "This is an estimate from clean trials. It gives no verdict."
    if (added := total.added_call).calls:
        price = "" if added.unpriced else f" and {_price(added)}"
        yield (
            "Faults add calls and waits, which are not counted. Each further model call in a "
            f"faulted trial adds {count(round(added.calls), 'call')}{price} to the whole run."
        )
    if total.most.unpriced:
        yield (
            f"{total.expected.unpriced:,.0f} of the calls have no known price. All the calls come "
            f"to {total.expected.tokens:,.0f} tokens."
        )


def _notes(estimates: Iterable[Estimate]) -> Iterator[str]:
    named = defaultdict(list)
    for each in sorted(estimates, key=lambda each: each.name):
        for note in each.notes:
            named[note].append(each.name)
    for note, names in named.items():
        more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
        yield f"{', '.join(names[:_NAMED])}{more}: {note}"
