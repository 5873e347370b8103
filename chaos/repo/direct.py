"""A sandboxed repo for a test's own use, outside any trial."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from chaos.core.fault import RepoFault
from chaos.repo.planting import plant
from chaos.repo.project import Project
from chaos.repo.scenario import RepoScenario
from chaos.repo.survey import survey
from chaos.repo.tools import RepoTools

_LIFETIME = 24 * 3600


def open_repo(
    project: Project, scenario: RepoScenario, faults: Sequence[RepoFault], cleanup: ExitStack
) -> RepoTools:
    workspace = cleanup.enter_context(closing(project.open(_LIFETIME)))
    if faults:
        found = survey(project, scenario, faults)
        for _, each in found.faults.values():
            plant(each.planted, workspace, found.baseline)
    workspace.commit()
    return RepoTools(workspace)
