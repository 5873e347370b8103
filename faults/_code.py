"""Bugs in a repo's code."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from chaos import RepoFault
from faults._mutations import mutations
from faults._settings import check_text, choices


@dataclass(frozen=True)
class CodeBug(RepoFault):
    """A bug is planted: the text `old`, which stands once in the file `path`, becomes `new`.

    Without `old` and `new`, a small mistake is made in Python code that the tests run, in `path` if
    that is given. The first that makes a test fail is kept.

    Attributes:
        path: An editable file.
        old: The text to replace.
        new: What takes its place.
        variant: Another number gives another such mistake.
    """

    path: str | None = None
    old: str | None = None
    new: str | None = None
    _: KW_ONLY
    variant: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        explicit = (self.old, self.new) != (None, None)
        for name in ("path", "old", "new"):
            if explicit or getattr(self, name) is not None:
                check_text(name, getattr(self, name))
        if explicit and self.old == self.new:
            raise ValueError("old and new are the same, so there would be no bug.")

    def candidates(self, repo: Any) -> Iterator[RepoFault]:
        if self.old is not None:
            yield self
            return
        sources = [path for path in repo.files if path.endswith(".py")]
        if self.path is not None and self.path not in sources:
            raise ValueError(
                f"{self.path} is no editable Python file. {choices(self.path, sources)}"
            )
        reached = repo.lines_run()
        paths = [path for path in sources if path in reached and self.path in (None, path)]
        order = random.Random(self.variant)
        order.shuffle(paths)
        by_file = [self._bugs(repo, path, reached[path], order) for path in paths]
        if not any(by_file):
            raise ValueError(
                "the tests run no Python code that it can change. Name the bug: "
                "CodeBug(path, old, new)."
            )
        for round_ in itertools.zip_longest(*by_file):
            yield from filter(None, round_)

    def plant(self, repo: Any) -> None:
        repo.edit_file(self.path, self.old, self.new)

    def _bugs(
        self, repo: Any, path: str, lines: list[int], order: random.Random
    ) -> list[RepoFault]:
        source = repo.read_bytes(path).decode("utf-8", "surrogateescape")
        best = list(itertools.islice(mutations(source, set(lines)), 40))
        if self.variant:
            order.shuffle(best)
        return [CodeBug(path, old, new) for old, new in best]
