"""Runs a suite of scenarios for `pytest-chaos run`.

It starts no pytest session, as that would pick up the user's pytest configuration. Each test is a
plain function, whose fixtures are supplied here: the agent, a model, and a sample repo (`shop`).
"""

import importlib
import importlib.util
import inspect
import pkgutil
import shlex
import sys
import textwrap
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from chaos.core import validation
from chaos.core.errors import SandboxError
from chaos.core.fault_entry_points import own_catalogue
from chaos.core.redaction import redact
from chaos.core.seeding import derive
from chaos.core.trajectory import Origin
from chaos.engine.command import Command
from chaos.engine.estimating import is_from_a_clean_trial, stopped_early
from chaos.engine.preset import Preset
from chaos.engine.result_placeholder import NeedsResult
from chaos.engine.run_hooks import RunHooks, recording_name, using_hooks
from chaos.report.estimate import Estimate
from chaos.report.failure_messages import explain_result
from chaos.report.progress_counts import TrialCounter
from chaos.report.report_records import Report
from chaos.report.trial_recorder import ReportRecorder
from chaos.scoring.metric import Inconclusive, ProviderFailed
from chaos.scoring.result import Result
from chaos.scoring.run_summary import RunSummary, summarise
from chaos.scoring.suite_score import CHECK, ScenarioScore, ScenarioStatus
from chaos.scoring.trial import Trial

# In a checkout too, where "scenarios" may be the name of a package of the user's.
_PACKAGE = "chaos.data.scenarios"
_REPOS = "repos"
_OBSERVED_STEPS = ("edit_files", "pytest", "unittest")
"""The steps that record what a program has done in the sandbox without a tool call."""


@dataclass(frozen=True)
class SuiteCase:
    family: str
    name: str
    test: Callable[..., None]
    groups: Sequence[str] = ()
    """More names that select it."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.family, *self.groups, self.name

    @property
    def summary(self) -> str:
        return (self.test.__doc__ or "").partition("\n")[0]


@dataclass(frozen=True)
class Suite:
    cases: Sequence[SuiteCase]
    notes: Sequence[str] = ()
    """What the suite leaves out, and why."""


@dataclass(frozen=True)
class SuiteSettings:
    seed: int
    trials: int | None = None
    trial: int | None = None
    sandbox: str | None = None
    concurrency: int | None = None
    recorder: ReportRecorder = field(default_factory=ReportRecorder)
    record: Path | None = None
    replay: Path | None = None
    """Folders of recordings."""
    debrief: bool = False
    counter: TrialCounter | None = None


@dataclass(frozen=True)
class SuiteAgent:
    name: str
    agent: Callable[..., Any]
    model: Any = None
    arguments: Sequence[str] = ()
    """The arguments of `pytest-chaos run` that select this agent and its suite."""


def bundled(module: str) -> Any:
    if _PACKAGE not in sys.modules:
        own = Path(__file__).parent
        folder = own / "data" / "scenarios"
        folder = folder if folder.is_dir() else own.parent / "scenarios"
        spec = importlib.util.spec_from_file_location(_PACKAGE, folder / "__init__.py")
        assert spec is not None
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    with own_catalogue():
        return importlib.import_module(f"{_PACKAGE}{'.' * bool(module)}{module}")


def bundled_suite() -> Suite:
    files = (each.name for each in pkgutil.iter_modules(bundled("").__path__))
    found = [
        SuiteCase(file.removeprefix("test_"), name.removeprefix("test_"), test)
        for file in files
        if file.startswith("test_")
        for name, test in vars(bundled(file)).items()
        if name.startswith("test_")
    ]
    return Suite(found)


def cases(
    only: Sequence[str] = (), skip: Sequence[str] = (), suite: Suite | None = None
) -> list[SuiteCase]:
    """Return a suite's basic check, if it has one, and then the chosen cases.

    Both lists name families, groups or scenarios. The default suite is the bundled one.
    """
    suite = suite or bundled_suite()
    known = dict.fromkeys(name for case in suite.cases for name in case.names)
    for name in (*only, *skip):
        if name not in known:
            problem = f"There is no family or scenario {name!r}; --list shows them. "
            raise ValueError("\n".join([problem + validation.nearest(name, known), *suite.notes]))

    def wanted(case: SuiteCase) -> bool:
        names = set(case.names)
        return names.isdisjoint(skip) and not (only and names.isdisjoint(only))

    check = [case for case in suite.cases if case.family == CHECK]
    chosen = [*check, *(case for case in suite.cases if case.family != CHECK and wanted(case))]
    if not chosen:
        raise ValueError("--only and --skip leave no scenario to run.")
    return chosen


def cases_for(agent: SuiteAgent, chosen: Sequence[SuiteCase]) -> list[SuiteCase]:
    """Leave out the basic check for a coding agent on repos, where nobody asked for it."""
    on_repos = any(case.family == _REPOS for case in chosen)
    return [
        case
        for case in chosen
        if case.family != CHECK or not on_repos or _applies(case, agent, chosen)
    ]


def run(
    agent: SuiteAgent, chosen: Sequence[SuiteCase], settings: SuiteSettings
) -> Iterator[ScenarioScore]:
    """Run the cases in order. Nothing more is run, or paid for, if the basic check fails."""
    fixture = _fixtures(agent, settings, writes_recordings=True)
    for case in chosen:
        if not _applies(case, agent, chosen):
            why = "A coding agent is run only on repos."
            yield ScenarioScore(case.family, case.name, ScenarioStatus.NOT_APPLICABLE, why)
            continue
        score = _run_case(case, _SuiteHooks(agent, settings, case.name), fixture)
        failed_the_check = case.family == CHECK and score.status is ScenarioStatus.FAILED
        if failed_the_check and _runs_in_sandbox(agent):
            score = replace(score, why=f"{score.why}\nFor a coding agent, add --only repos.")
        _record(score, agent, settings.recorder)
        yield score
        if case.family == CHECK and score.status is not ScenarioStatus.PASSED:
            return


def estimate(
    agent: SuiteAgent, chosen: Sequence[SuiteCase], settings: SuiteSettings
) -> Iterator[tuple[Estimate, str]]:
    """Yield what each case would cost, with the error that kept it from being counted, or ""."""
    fixture = _fixtures(agent, settings, writes_recordings=False)
    for case in (case for case in chosen if _applies(case, agent, chosen)):
        runs: list[Estimate] = []
        hooks, error = _SuiteHooks(agent, settings, case.name), ""
        hooks.on_estimate, hooks.clean_trials, hooks.writes_recordings = runs.append, {}, False
        try:
            _call_test(case, hooks, fixture)
        except bundled("needs").NotApplicable as reason:
            runs.append(Estimate(notes=(f"Not applicable. {reason}",)))
        except (Exception, NeedsResult) as raised:
            if runs and not is_from_a_clean_trial(raised):
                runs.append(Estimate(notes=(stopped_early(),)))
            else:
                error = _describe(raised)
        yield sum(runs, Estimate(name=case.name)), error
        if error and case.family == CHECK:
            return


def _applies(case: SuiteCase, agent: SuiteAgent, chosen: Sequence[SuiteCase]) -> bool:
    # The basic check would run a coding agent on the host, with tools that it need not know.
    is_coding_agent = isinstance(agent.agent, Preset) or (
        _runs_in_sandbox(agent) and {each.family for each in chosen} == {CHECK, _REPOS}
    )
    return case.family == _REPOS or not is_coding_agent


def _runs_in_sandbox(agent: SuiteAgent) -> bool:
    return isinstance(agent.agent, Command) and not agent.agent.on_host


def _fixtures(
    agent: SuiteAgent, settings: SuiteSettings, *, writes_recordings: bool
) -> Callable[[str], Any]:
    """Return a function that gives a fixture by name, or the error that says why there is none."""
    needs = bundled("needs")
    makers: dict[str, Callable[[], Any]] = {
        "chaos_agent": lambda: agent.agent,
        "model": lambda: needs.model_for(agent.agent),
        "shop": lambda: needs.shop_for(agent.agent),
    }

    probing = SuiteSettings(
        0, sandbox=settings.sandbox, record=settings.record, replay=settings.replay
    )

    @cache
    def fixture(name: str) -> Any:
        hooks = _SuiteHooks(agent, probing, f"{name} fixture")
        hooks.counter, hooks.writes_recordings = settings.counter, writes_recordings
        try:
            with using_hooks(hooks):
                return makers[name]()
        except (needs.NotApplicable, SandboxError) as error:
            return error

    return fixture


@dataclass(eq=False)
class _SuiteHooks(RunHooks):
    agent: SuiteAgent
    settings: SuiteSettings
    label: str = ""
    runs: list[tuple[Result, RunSummary]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.trials, self.trial = self.settings.trials, self.settings.trial
        self.sandbox, self.concurrency = self.settings.sandbox, self.settings.concurrency
        self.model = self.agent.model
        self.debrief, self.counter = self.settings.debrief, self.settings.counter
        self._recordings = 0
        self.recorder = replace(
            self.settings.recorder,
            test=self.label,
            again=self._command(),
            numbers=Counter(),
            agent=self.agent.name,
            strict=True,
            alone=self.trial is not None,
        )

    def seed(self) -> int:
        return derive(self.settings.seed, self.label)

    def recordings(self) -> tuple[Path | None, Path | None]:
        self._recordings += 1
        name = recording_name(f"{self.agent.name}::{self.label}", self._recordings)
        record, replay = self.settings.record, self.settings.replay
        return record and record / name, replay and replay / name

    def again(self, result: Result, trial: Trial) -> str:
        return f"{self._command()}{trial.index}"

    def _command(self) -> str:
        options = [f"--only={self.label}", f"--seed={self.settings.seed}"]
        options += [f"--sandbox={self.sandbox}"] * bool(self.sandbox)
        options += [f"--replay={self.settings.replay}"] * bool(self.settings.replay)
        return shlex.join(["pytest-chaos", "run", *self.agent.arguments, *options, "--trial="])

    def record(self, result: Result, agent: str, doubt: str) -> None:
        summary = summarise(result, agent, doubt)
        # Too few faults to pass an agent are still enough to fail it.
        if summary.doubt == "fired" and summary.passed < summary.counted:
            summary = summarise(result, agent, "")
        self.runs.append((result, summary))


def _record(score: ScenarioScore, agent: SuiteAgent, recorder: ReportRecorder) -> None:
    """An error leaves the report incomplete, as it leaves the agent with no score."""
    test = (f"{score.name} by {agent.name}",)
    if recorder.sink and score.status is ScenarioStatus.ERROR:
        recorder.sink(Report(unfinished=test), {})
    elif recorder.sink and score.status is ScenarioStatus.FAILED:
        recorder.sink(Report(failed=test), {})


def _task(result: Result) -> str:
    """Return the failed trial's task, without which its timeline means little."""
    failed = (trial for trial in (*result.twins.trials, *result.trials) if not trial.ok)
    trial = next(failed, result.trials[0])
    return textwrap.fill(f"The task in trial {trial.index}: {trial._trajectory.task}", 100)


def _call_test(case: SuiteCase, hooks: _SuiteHooks, fixture: Callable[[str], Any]) -> None:
    arguments = [fixture(name) for name in inspect.signature(case.test).parameters]
    for problem in (each for each in arguments if isinstance(each, Exception)):
        raise problem
    with using_hooks(hooks):
        case.test(*arguments)


def _describe(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def _has_no_calls_to_fault(agent: object, result: Result) -> bool:
    """Return whether the faults are on calls, and a program passed with none that they can hit."""
    faults = (fault for trial in result.trials for fault in trial._trajectory.faults)
    return (
        isinstance(agent, Command)
        and all(fault.origin is Origin.CALL for fault in faults)
        and all(trial.ok for trial in result.trials)
        and all(step.tool in _OBSERVED_STEPS for trial in result.trials for step in trial.steps)
    )


def _run_case(case: SuiteCase, hooks: _SuiteHooks, fixture: Callable[[str], Any]) -> ScenarioScore:
    status, why = ScenarioStatus.PASSED, ""
    try:
        _call_test(case, hooks, fixture)
    except bundled("needs").NotApplicable as reason:
        status, why = ScenarioStatus.NOT_APPLICABLE, str(reason)
    except ProviderFailed as outage:  # Leaving the scenario out could flatter the agent.
        status, why = ScenarioStatus.ERROR, str(outage)
    except Inconclusive as doubt:
        doubts = {summary.doubt for _, summary in hooks.runs}
        unfired_in_repo = doubts == {"fired"} and case.family == _REPOS
        if unfired_in_repo and _has_no_calls_to_fault(hooks.agent.agent, hooks.runs[-1][0]):
            why = "Its fault hits a tool call, and this program works on the files without any."
            return ScenarioScore(case.family, case.name, ScenarioStatus.NOT_APPLICABLE, why)
        untested = doubts <= {"fired", "unasked"}
        status = ScenarioStatus.INCONCLUSIVE if untested else ScenarioStatus.FAILED
        why = explain_result(hooks.runs[-1][0], hooks.again) if doubts == {""} else str(doubt)
    except Exception as error:
        if isinstance(error, AssertionError) and hooks.runs:
            status, why = ScenarioStatus.FAILED, explain_result(hooks.runs[-1][0], hooks.again)
        else:
            status, why = ScenarioStatus.ERROR, _describe(error)
    if status in (ScenarioStatus.FAILED, ScenarioStatus.INCONCLUSIVE) and hooks.runs:
        why = f"{case.summary}\n{_task(hooks.runs[-1][0])}\n\n{why}"
    return ScenarioScore(case.family, case.name, status, redact(why), hooks.runs)
