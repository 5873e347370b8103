"""Putting the page's data, style and script into one file that can reach nothing else."""

import base64
import hashlib
import json
import string
from collections.abc import Iterable
from importlib import resources
from typing import Any

from chaos.report.page.shelf import BATCH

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
        # With no "<" in it, nothing can end its element.
        overview=_json({**overview, "batch": BATCH}).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _json(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False)
