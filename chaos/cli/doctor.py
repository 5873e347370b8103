"""Check which sandboxes work on this machine, and explain how to fix the others."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    from chaos.sandbox.health_checks import CHECKS, Health, run_check

    usable = []
    for name in CHECKS:
        result = run_check(name)
        print(f"{name:<12}{result.health.value}")
        for line in "\n".join(result.notes).splitlines():
            print(f"  {line}", flush=True)
        if result.health is not Health.BROKEN:
            usable.append(name)
    for name in ("docker", "bubblewrap"):
        if name in usable:
            print(f"\nauto picks {name}.")
            return 0
    print("\nauto picks nothing, as no isolating sandbox works. Fix docker or bubblewrap.")
    return 1
