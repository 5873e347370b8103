"""`make demo`: the suite with both scripted agents, and its report."""

from chaos.cli.main import main as command_line
from chaos.core.errors import SandboxError
from chaos.report.report_json import read_report
from chaos.sandbox.selection import choose

REPORT = "chaos-report"


def main() -> int:
    sandbox = _pick_sandbox()
    print(f"Sandbox: {sandbox}. Both agents are scripted; no model is called.\n", flush=True)
    code = command_line(["run", "careful", "naive", f"--sandbox={sandbox}", f"--report={REPORT}"])
    report = read_report(REPORT)
    sound = all(
        not run.doubt and all(row.ok for row in run.counted)
        for run in report.runs
        if run.agent.startswith("careful")
    )
    agents = {test.rpartition(" by ")[2] for test in report.failed}
    return 0 if code == 1 and sound and agents == {"naive (scripted)"} else 1


def _pick_sandbox() -> str:
    try:
        return choose("auto", None, lambda text: print(text, flush=True)).name
    except SandboxError as error:
        # Their commands are fixed in scripted/, so these agents need no isolation.
        print(f"{error}\nFalling back to local, which is safe for the bundled agents alone.")
        return "local"


if __name__ == "__main__":
    raise SystemExit(main())
