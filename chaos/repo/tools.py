"""The six tools that an agent has in a repo."""

import posixpath
import re
import stat
from functools import partial
from typing import Any

from chaos.core.errors import ToolError
from chaos.core.tool import Tool
from chaos.repo import patch_apply, text_replacement
from chaos.repo.files import File
from chaos.repo.workspace import Workspace, encode

_MAX_TEXT_CHARS = 8_000_000
_MENTIONS_LINKS = re.compile(r"^\w.* 120000\r?$|^rename from ", re.MULTILINE)
_DURATION = re.compile(r" in \d+\.\d+s( \([\d:]+\))?(?=( =+)?\n?\Z)")


class RepoTools:
    """A sandboxed repo. Paths are relative to its root."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def shell(self, command: str) -> dict[str, Any]:
        """Run a bash command at the repository's root, and get its exit_code and output.

        Each command gets a new shell. There is no network; pip installs from local wheels.

        Args:
            command: The command line.
        """
        _check_length(command=command)
        result = self._workspace.shell(command)
        self._after_change()
        return {"exit_code": result.exit_code, "output": result.output}

    def run_tests(self) -> dict[str, Any]:
        """Run the tests, and get their exit_code, their output and the ids that failed."""
        result = self._workspace.run_tests()
        self._after_change()
        # Without the duration, the same tests give the same reply every time.
        output = _DURATION.sub("", result.output)
        return {"exit_code": result.exit_code, "output": output, "failed": result.ids("failed")}

    def read_file(self, path: str) -> str:
        """Get a file's text.

        Args:
            path: Relative to the repository's root.
        """
        return self._workspace.read(path).decode("utf-8", "replace")

    def write_file(self, path: str, content: str) -> str:
        """Create a file, with its folders, or replace its whole text.

        Args:
            path: Relative to the repository's root.
            content: The new text.
        """
        _check_length(content=content)
        self._workspace.write(path, encode(content))
        self._after_change()
        return f"Wrote {path}"

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace one piece of text in a file.

        Args:
            path: Relative to the repository's root.
            old: Text that stands in the file exactly once, with the same white space.
            new: What takes its place.
        """
        _check_length(old=old, new=new)
        self._workspace.write(
            path, encode(text_replacement.replace(path, self._text(path), old, new))
        )
        self._after_change()
        return f"Edited {path}"

    def apply_patch(self, patch: str) -> str:
        """Change, add or delete files. If any part does not fit, nothing is changed.

        Args:
            patch: A unified diff, as from git diff, or a patch that starts with *** Begin Patch.
        """
        _check_length(patch=patch)
        workspace = self._workspace
        before = workspace.scan_files()
        results = patch_apply.apply(
            patch, partial(self._text_or_none, bool(_MENTIONS_LINKS.search(patch)))
        )
        modes = {path: self._mode(path, each) for path, each in results.items() if each}
        try:
            for path in results.keys() - modes.keys():
                workspace.remove(path)
            for path, patched in results.items():
                if patched:
                    if self._link(path) and modes[path] is not None:
                        workspace.remove(path)
                    workspace.write(path, encode(patched.text), modes[path])
        except ToolError:
            workspace.restore(before)
            raise
        self._after_change()
        return f"Patched {', '.join(results)}"

    def _after_change(self) -> None:
        """Called after each call that may have changed something."""

    def _mode(self, path: str, patched: patch_apply.Patched) -> int | None:
        """Return the mode to set, or None to keep the file's mode and write through a link."""
        if patched.link:
            return stat.S_IFLNK
        if patched.executable is not None:
            return 0o755 if patched.executable else 0o644
        source = self._workspace.files.get(posixpath.normpath(patched.source or "."))
        return source.mode if source else None

    def _link(self, path: str) -> File | None:
        file = self._workspace.files.get(posixpath.normpath(path))
        return file if file and file.is_link else None

    def _text(self, path: str) -> str:
        return self._workspace.read(path).decode("utf-8", "surrogateescape")

    def _text_or_none(self, read_link_targets: bool, path: str) -> str | None:
        if read_link_targets and (link := self._link(path)):
            return link.text
        try:
            return self._text(path)
        except ToolError as error:
            if error.status == 404:
                return None
            raise


def _check_length(**texts: str) -> None:
    for name, text in texts.items():
        if len(text) > _MAX_TEXT_CHARS:
            raise ToolError(
                f"{name} has {len(text):,} characters, and the limit is {_MAX_TEXT_CHARS:,}. "
                "Send it in parts.",
                413,
            )


TOOLS = {
    name: Tool(name, getattr(RepoTools, name), writes, key)
    for name, writes, key in (
        ("shell", True, ()),
        ("run_tests", False, ()),
        ("read_file", False, ("path",)),
        ("write_file", True, ("path",)),
        ("edit_file", True, ("path",)),
        ("apply_patch", True, ()),
    )
}
