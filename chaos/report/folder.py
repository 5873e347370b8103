"""A report's folder."""

import os
from pathlib import Path

from chaos.report.document import NAME, to_text
from chaos.report.joining import join
from chaos.report.model import Report
from chaos.report.recorder import Files


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        (path / "trials").mkdir(parents=True, exist_ok=True)

    def add(self, part: Report, files: Files) -> None:
        for name, text in files.items():
            write_atomically(self.path / name, text)

    def finish(self, report: Report) -> None:
        from chaos.report.page import write_page

        report = join([report])
        write_atomically(self.path / NAME, to_text(report))
        write_page(report, self.path)


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
