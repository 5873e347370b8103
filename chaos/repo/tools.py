"""The six tools that an agent has in a repo."""

import difflib
import re
from typing import Any

from chaos.core.errors import ToolError
from chaos.core.tool import Tool
from chaos.repo import patches
from chaos.repo.workspace import Workspace, encode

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
        ran = self._workspace.shell(command)
        return {"exit_code": ran.exit_code, "output": ran.output}

    def run_tests(self) -> dict[str, Any]:
        """Run the tests with pytest, and get its exit_code, its output and the ids that failed."""
        ran = self._workspace.pytest()
        # Without the duration, the same tests give the same reply every time.
        output = _DURATION.sub("", ran.output)
        return {"exit_code": ran.exit_code, "output": output, "failed": ran.ids("failed")}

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
        self._workspace.write(path, encode(content))
        return f"Wrote {path}"

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace one piece of text in a file.

        Args:
            path: Relative to the repository's root.
            old: Text that stands in the file exactly once, with the same white space.
            new: What takes its place.
        """
        text = self._text(path)
        if old not in text and "\r\n" in text:
            old, new = (re.sub(r"\r?\n", "\r\n", part) for part in (old, new))
        if not old:
            raise ToolError("old is empty. To replace a whole file, use write_file.")
        if old not in text:
            close = difflib.get_close_matches(old.strip().split("\n")[0], text.splitlines(), n=1)
            hint = f" The closest line is {close[0]!r}." if close else ""
            raise ToolError(f"{path} does not hold the text {old!r:.200}.{hint}")
        if (found := text.count(old)) > 1:
            raise ToolError(f"{path} holds {old!r:.200} {found} times. Add the text around it.")
        self._workspace.write(path, encode(text.replace(old, new)))
        return f"Edited {path}"

    def apply_patch(self, patch: str) -> str:
        """Change, add or delete files. If any part does not fit, nothing is changed.

        Args:
            patch: A unified diff, as from git diff, or a patch that starts with *** Begin Patch.
        """
        results = patches.apply(patch, self._text_if_any)
        for path, text in results.items():
            if text is None:
                self._workspace.remove(path)
            else:
                self._workspace.write(path, encode(text))
        return f"Patched {', '.join(results)}"

    def _text(self, path: str) -> str:
        return self._workspace.read(path).decode("utf-8", "surrogateescape")

    def _text_if_any(self, path: str) -> str | None:
        try:
            return self._text(path)
        except ToolError as error:
            if error.status == 404:
                return None
            raise


TOOLS = {
    name: Tool(name, getattr(RepoTools, name), writes, key, undoable=False)
    for name, writes, key in (
        ("shell", True, ()),
        ("run_tests", False, ()),
        ("read_file", False, ("path",)),
        ("write_file", True, ("path",)),
        ("edit_file", True, ("path",)),
        ("apply_patch", True, ()),
    )
}
