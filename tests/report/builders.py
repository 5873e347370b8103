"""Reports of a scripted agent's runs."""

from dataclasses import replace

import chaos
import faults
from chaos.cli.options import reporting
from chaos.engine.run_hooks import RunHooks, using_hooks
from chaos.report.join import join
from chaos.report.report_json import read_report, to_pieces
from chaos.report.trial_recorder import ReportRecorder
from tests.helpdesk import desk, diligent, trusting

NOOP = faults.SilentNoop("open_ticket")


def noisy(env):
    return (diligent if env.seed % 3 else trusting)(env)


def recording(recorder, work):
    host = RunHooks()
    host.recorder = recorder
    with using_hooks(host):
        return work()


def parts_of(agent, trials, test="test"):
    """Return a run's report parts, each with its files, and its result."""
    parts = []
    recorder = ReportRecorder(lambda *part: parts.append(part), test, files=True)
    result = recording(recorder, lambda: chaos.run(agent, desk(), NOOP, trials=trials, seed=1))
    return parts, result


def report_of(agent, trials, test="test"):
    return join(part for part, _ in parts_of(agent, trials, test)[0])


def written(path, agent=noisy, trials=3, test="test"):
    with reporting(path, 1) as recorder:
        work = lambda: chaos.run(agent, desk(), NOOP, trials=trials, seed=1)  # noqa: E731
        recording(replace(recorder, test=test), work)
    return read_report(path)


def to_text(report):
    return "".join(to_pieces(report))
