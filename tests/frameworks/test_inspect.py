"""inspect-ai's conformance checks for a sandbox, run on ours."""

import asyncio
import importlib.util
import traceback
from concurrent.futures import ThreadPoolExecutor

from tests.conftest import unavailable

# A sandbox has one user, who cannot become another.
USER_SWITCHING = {
    "test_exec_as_nonexistent_user",
    "test_exec_as_user",
    "test_read_file_as_user",
    "test_write_file_as_user",
}
# These wait for seconds, so each has a sandbox of its own and they wait at once.
WAITING = [
    "test_exec_timeout",
    "test_exec_timeout_kills_child_processes",
    "test_exec_timeout_kills_process",
]


def test_inspects_self_check_passes_but_for_switching_users(
    docker, chaos_repo, tmp_path, monkeypatch
):
    if not importlib.util.find_spec("inspect_ai"):
        unavailable("inspect_ai cannot be imported: run `make frameworks`.")
    # It has no telemetry but for a hook that this names.
    monkeypatch.delenv("INSPECT_TELEMETRY", raising=False)
    from inspect_ai.util._sandbox import self_check

    from tests.frameworks.inspect_adapter import Adapter, NoOtherUser

    passed, left_out, failed = set(), set(), {}

    def run(names, sandbox):
        for name in names:
            try:
                asyncio.run(getattr(self_check, name)(sandbox))
            except NoOtherUser:
                left_out.add(name)
            except Exception:
                failed[name] = traceback.format_exc()
            else:
                passed.add(name)

    (tmp_path / "README").write_text("A repo to check.\n")
    lanes = [*([name] for name in WAITING), [n for n in self_check.__all__ if n not in WAITING]]
    with ThreadPoolExecutor(len(lanes)) as threads:
        list(
            threads.map(run, lanes, (Adapter(chaos_repo(tmp_path, sandbox=docker)) for _ in lanes))
        )

    assert not failed, "\n".join(failed.values())
    assert left_out == USER_SWITCHING
    assert len(passed) == 46
