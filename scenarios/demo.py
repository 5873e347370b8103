"""`make demo`: the suite with both scripted agents, and one failure in full."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

from chaos.core.errors import SandboxError
from chaos.repo.sandbox.choice import choose

SUITE = Path(__file__).parent
SHOWN = "test_a_charge_that_did_nothing"


def main() -> int:
    sandbox = _pick_sandbox()
    print(f"Sandbox: {sandbox}. Both agents are scripted; no model is called.", flush=True)
    careful, naive = (_run_suite(agent, sandbox) for agent in ("careful", "naive"))
    if any(careful.values()) or not naive.get(SHOWN):
        print("The careful agent should pass, and the naive one fail. Instead:", file=sys.stderr)
        print(*filter(None, careful.values()), sep="\n\n", file=sys.stderr)
        return 1
    print(f"\nWhy the naive agent failed {SHOWN}:\n\n{naive[SHOWN]}\n\nSandbox used: {sandbox}")
    return 0


def _pick_sandbox() -> str:
    try:
        return choose("auto", None, lambda text: print(text, flush=True)).name
    except SandboxError as error:
        # Their commands are fixed in policies.py, so these agents need no isolation.
        print(f"{error}\nFalling back to local, which is safe for the bundled agents alone.")
        return "local"


def _run_suite(agent: str, sandbox: str) -> dict[str, str]:
    """Each test's failure message, which is empty if it passed."""
    print(f"\nThe {agent} agent:", flush=True)
    with TemporaryDirectory() as folder:
        report = Path(folder, "junit.xml")
        options = [f"--chaos-agent=scenarios.agents:{agent}", f"--chaos-sandbox={sandbox}"]
        options += ["-q", "--tb=no", "-rN", "-n", "2", f"--junitxml={report}"]
        ran = subprocess.run([sys.executable, "-m", "pytest", str(SUITE), *options], check=False)
        if ran.returncode > 1:  # 1 only says that a test failed.
            raise SystemExit(ran.returncode)
        return {
            case.attrib["name"]: "".join(problem.text or "" for problem in case)
            for case in ElementTree.parse(report).iter("testcase")
        }


if __name__ == "__main__":
    raise SystemExit(main())
