"""Gathering the page's data from a report and its trials' files."""

from pathlib import Path

from chaos.core.saving import write_atomically
from chaos.report.model import Report
from chaos.report.page import agents, news, studies
from chaos.report.page.document import document
from chaos.report.page.shelf import Shelf
from chaos.scoring.comparison import Comparison

NAME = "index.html"


def write_page(report: Report, folder: Path, comparison: Comparison | None = None) -> None:
    """The trials' files must already be in the folder. One that is not is shown as missing."""
    shelf = Shelf(folder)
    listing = agents.listing(report, shelf)
    found = studies.studies(report, shelf)
    overview = {
        **news.front(report, shelf, comparison),
        **listing,
        **found,
        "agents": agents.scoreboard(report),
        "views": agents.views(report),
        "detailed": len(shelf),
    }
    write_atomically(folder / NAME, document(overview, shelf.packed()))
