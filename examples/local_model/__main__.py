"""Replays a real model's recorded trials, or measures one that is being served."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import chaos
from chaos.report.text_layout import columns
from chaos.report.timeline import timeline

from .agent import MODEL
from .measure import FAULTS, RECORDINGS, Experiment

RECORDED_TRIALS = 10


def show(experiment: Experiment, every_trial: bool) -> None:
    results = {name: experiment.run(name) for name in FAULTS}
    lost = results["silent-noop"]
    rows = [("fault", "ok", "outcomes"), _row("none", lost.twins)]
    rows += [_row(repr(FAULTS[name]), result) for name, result in results.items()]
    print(*columns(rows), sep="\n")
    shown = [lost.twins, *results.values()]

    failed = next((trial for trial in lost.trials if trial.outcome == "false_success"), None)
    if failed is None:
        print("\nNo trial claimed a false success under SilentNoop, so there is none to rescue.")
    else:
        print("", *timeline(failed), sep="\n")
        for found in (experiment.nudge(failed), experiment.guard(failed)):
            print(f"\n{found}")
            shown += [arm.result for arm in (found.control, *found.arms)]
    if every_trial:
        for result in shown:
            for trial in result.trials:
                print("", *timeline(trial), sep="\n")


def _row(fault: str, result: chaos.Result) -> tuple[str, str, str]:
    outcomes = Counter(trial.outcome for trial in result.trials).most_common()
    ok = f"{sum(trial.ok for trial in result.trials)}/{len(result.trials)}"
    return fault, ok, ", ".join(f"{count} {outcome}" for outcome, count in outcomes)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.local_model", description=__doc__)
    parser.add_argument("--model", metavar="URL", help="a server to ask for what is not recorded")
    parser.add_argument("--recordings", type=Path, metavar="DIR", help="where its replies are kept")
    parser.add_argument("--trials", type=int, default=RECORDED_TRIALS, help="for each row")
    parser.add_argument("--every-trial", action="store_true", help="print each trial's timeline")
    options = parser.parse_args(arguments)
    if options.model and not options.recordings:
        parser.error("--model needs --recordings DIR, a folder in which to keep its replies.")
    if options.trials < 1:
        parser.error("--trials must be at least 1.")
    if not options.recordings:
        if options.trials > RECORDED_TRIALS:
            parser.error(f"{RECORDED_TRIALS} trials are recorded. For more, give --model.")
        print(f"Replaying {MODEL}. Its replies are recorded; the tools and faults run now.\n")
    experiment = Experiment(options.trials, options.recordings or RECORDINGS, options.model)
    try:
        show(experiment, options.every_trial)
    except (chaos.Inconclusive, LookupError, FileNotFoundError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
