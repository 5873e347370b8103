"""Say which sandboxes work on this machine, and how to mend those that don't."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    from chaos.sandbox.health_checks import CHECKS, Health, examine

    usable = []
    for name in CHECKS:
        finding = examine(name)
        print(f"{name:<12}{finding.health.value}")
        for line in "\n".join(finding.notes).splitlines():
            print(f"  {line}", flush=True)
        if finding.health is not Health.BROKEN:
            usable.append(name)
    for name in ("docker", "bubblewrap"):
        if name in usable:
            print(f"\nauto picks {name}.")
            return 0
    print("\nauto picks nothing, as no isolating sandbox works. Mend docker or bubblewrap.")
    return 1
