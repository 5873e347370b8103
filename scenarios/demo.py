"""`make demo`: the suite with both scripted agents."""

from chaos.cli.main import main as command_line
from chaos.core.errors import SandboxError
from chaos.repo.sandbox.choice import choose


def main() -> int:
    sandbox = _pick_sandbox()
    print(f"Sandbox: {sandbox}. Both agents are scripted; no model is called.\n", flush=True)
    careful, naive = (
        command_line(["run", name, f"--sandbox={sandbox}"]) for name in ("careful", "naive")
    )
    return 0 if (careful, naive) == (0, 1) else 1


def _pick_sandbox() -> str:
    try:
        return choose("auto", None, lambda text: print(text, flush=True)).name
    except SandboxError as error:
        # Their commands are fixed in scripted/, so these agents need no isolation.
        print(f"{error}\nFalling back to local, which is safe for the bundled agents alone.")
        return "local"


if __name__ == "__main__":
    raise SystemExit(main())
