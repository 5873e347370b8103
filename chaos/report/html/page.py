"""Assembles the page's data, style and script into one file with no network access."""

import base64
import hashlib
import json
import string
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any

from chaos.core.atomic_files import write_atomically
from chaos.report.html import agent_data, headline, study_data
from chaos.report.html.trial_detail_store import BATCH, TrialDetailStore
from chaos.report.report_records import Report
from chaos.scoring.baseline_comparison import Comparison

_SCRIPTS = ("elements", "charts", "overview", "agent", "trials", "timeline", "studies", "main")
_DETAILS = '<script type="application/octet-stream" class="details">{}</script>'


def document(overview: dict[str, Any], batches: Iterable[str]) -> str:
    style = _asset("page.css")
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; script-src '{_digest(script)}'; style-src '{_digest(style)}'; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return string.Template(_asset("page.html")).substitute(
        policy=policy,
        style=style,
        script=script,
        details="\n".join(map(_DETAILS.format, batches)),
        # Escaping "<" keeps the data from closing its script element.
        overview=_json({**overview, "batch": BATCH}).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _json(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False)


NAME = "index.html"


def write_page(report: Report, folder: Path, comparison: Comparison | None = None) -> None:
    """Write index.html. The trials' files must already be in the folder."""
    store = TrialDetailStore(folder)
    listing = agent_data.listing(report, store)
    found = study_data.studies(report, store)
    overview = {
        **headline.top_of_page(report, store, comparison),
        **listing,
        **found,
        "agents": agent_data.scoreboard(report),
        "views": agent_data.views(report),
        "detailed": len(store),
    }
    write_atomically(folder / NAME, document(overview, store.packed()))
