"""Picks a shard's tests, and notes which tests a pytest run leaves out on purpose."""

import glob
import hashlib
import json
import os
import re
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from chaos.plugin.chaos_tests import uses_chaos
from chaos.plugin.node_ids import id_of
from chaos.report import selection
from chaos.report.selection import MOST_SHARDS, Shard, SuiteSelection

_FROM_WORKER = "chaos_selection"


class SelectionPlugin:
    def __init__(self, config: pytest.Config, shard: str | None) -> None:
        self._config = config
        self._shard = _parse_shard(shard) if shard else None
        self._deselected: list[pytest.Item] = []
        self._collected = SuiteSelection()

    def selection(self) -> SuiteSelection:
        """Return what was selected. Under xdist it is known once a worker has finished."""
        config = self._config
        ignored = [*map(glob.escape, self._from_root(config.getoption("ignore") or ()))]
        ignored += self._from_root(config.getoption("ignore_glob") or ())
        paths = self._collected.paths or self._named_paths()
        return replace(self._collected, paths=paths, ignored=tuple(ignored))

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    # Outermost, so that the shards share out only what -k, -m and other plugins leave.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        yield
        shards = self._keep_shard(items, *self._shard) if self._shard else ()
        self._collected = SuiteSelection(
            # --last-failed drops tests without saying that it deselects them.
            paths=_ids(items) if self._reruns_failures(items) else (),
            deselected=_ids(self._deselected),
            deselected_chaos=_ids(filter(uses_chaos, self._deselected)),
            fixtures=_shared_fixtures(items),
            deselected_fixtures=_shared_fixtures(self._deselected),
            shards=shards,
        )
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_FROM_WORKER] = selection.to_text(self._collected)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if text := getattr(node, "workeroutput", {}).get(_FROM_WORKER):
            self._collected = selection.from_data(json.loads(text))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """A shard may get no test, if there are more shards than tests."""
        if self._collected.shards and exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK

    def _reruns_failures(self, items: Sequence[pytest.Item]) -> bool:
        """With no failed test to run again, --last-failed runs them all."""
        plugin = self._config.pluginmanager.get_plugin("lfplugin")
        failed = {*map(str, plugin.lastfailed)} if plugin and self._config.getoption("lf") else ()
        return any(item.nodeid in failed for item in (*items, *self._deselected))

    def _keep_shard(self, items: list[pytest.Item], number: int, of: int) -> tuple[Shard, ...]:
        tests = _ids(items)
        if not tests:
            return ()
        own = set(tests[number - 1 :: of])
        self._config.hook.pytest_deselected(items=[i for i in items if id_of(i) not in own])
        items[:] = [item for item in items if id_of(item) in own]
        return (Shard(hashlib.sha256(json.dumps(tests).encode()).hexdigest()[:12], of, number),)

    def _named_paths(self) -> tuple[str, ...]:
        config = self._config
        if config.args_source is config.ArgsSource.TESTPATHS or config.getoption("pyargs"):
            return ()
        parts = [arg.partition("::") for arg in config.args]
        files = self._from_root(file for file, _, _ in parts)
        if any(file.partition("/")[0] in (".", "..") for file in files):
            return ()
        return tuple(file + "".join(part[1:]) for file, part in zip(files, parts, strict=True))

    def _from_root(self, paths: Iterable[str]) -> list[str]:
        here, root = self._config.invocation_params.dir, self._config.rootpath
        return [Path(os.path.relpath(here / path, root)).as_posix() for path in paths]


def _parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if not (found and 1 <= int(found[1]) <= int(found[2]) <= MOST_SHARDS):
        raise pytest.UsageError(
            f"--chaos-shard must be a shard's number, from 1, and how many there are, such as "
            f"2/4. It is {text!r}."
        )
    return int(found[1]), int(found[2])


def _ids(items: Iterable[pytest.Item]) -> tuple[str, ...]:
    return tuple(sorted({*map(id_of, items)}))


def _shared_fixtures(items: Iterable[Any]) -> tuple[str, ...]:
    names = set()
    for item in (item for item in items if hasattr(item, "_fixtureinfo")):
        for name, (*_, fixture) in item._fixtureinfo.name2fixturedefs.items():
            if fixture.scope == "session":
                names.add(f"{fixture.func.__module__}::{name}")
            elif fixture.scope == "package":
                names.add(f"{fixture.baseid}::{name}")
            elif fixture.scope != "function":
                kind = pytest.Module if fixture.scope == "module" else pytest.Class
                names.add(f"{(item.getparent(kind) or item).nodeid}::{name}")
    return tuple(sorted(names))
