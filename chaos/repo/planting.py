"""What a repo fault is given to work with."""

from collections.abc import Mapping

from chaos.core import checks
from chaos.core.errors import ToolError
from chaos.core.fault import RepoFault
from chaos.repo.grading import Baseline
from chaos.repo.tools import RepoTools
from chaos.repo.workspace import Workspace


class Planting(RepoTools):
    """The repo before the agent starts: its six tools, and a few more."""

    def __init__(self, workspace: Workspace, baseline: Baseline) -> None:
        super().__init__(workspace)
        self._baseline = baseline

    @property
    def packages(self) -> Mapping[str, str]:
        """The installed versions, by normalised name."""
        return dict(self._workspace.packages)

    def versions(self, package: str) -> list[str]:
        """The versions of a package that the wheels hold, the newest first."""
        return self._baseline.suite.project.wheels.versions(package)

    def fail_test(self, test: str, times: object) -> None:
        """Make a test fail in the next `times` runs in which it would pass, or `ALWAYS`."""
        known = self._baseline.visible.ids("passed", "failed")
        test = test.removeprefix("./")
        forms = (form for name in known for form in (name, name.partition("[")[0]))
        named = {form for form in forms if form.endswith(f"::{test}")}
        test = named.pop() if len(named) == 1 else test
        exists = any(name == test or name.startswith((f"{test}[", f"{test}::")) for name in known)
        not_collected_yet = test.partition("::")[0] in known
        if not (exists or not_collected_yet):
            raise ValueError(f"the repo runs no test {test!r}. {checks.nearest(test, known)}")
        self._workspace.failing[test] = times if isinstance(times, int) else None


def plant(fault: RepoFault, workspace: Workspace, baseline: Baseline) -> None:
    try:
        fault.plant(Planting(workspace, baseline))
    except (ValueError, ToolError) as error:
        raise ValueError(f"{fault!r} cannot be planted: {error}") from None
