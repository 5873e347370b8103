"""Checks that a lock still satisfies what its project asks for."""

from collections.abc import Collection, Iterable, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from chaos.repo.locks.loading import lock_error, reading
from chaos.repo.locks.lock import Lock, Selection


def check_current(
    lock: Lock, wanted: Selection, locked: Iterable[Requirement], for_tests: Collection[Requirement]
) -> None:
    """Raise `ValueError` if the `locked` versions do not meet the `wanted` packages."""
    pins: dict[str, Requirement] = {canonicalize_name(each.name): each for each in locked}
    for package in wanted.packages:
        may_be_absent = not lock.has_every_group and package in for_tests
        if not (unmet := _unmet(package, lock, pins, may_be_absent=may_be_absent)):
            continue
        with reading(lock.path):
            fits = wanted.has_python(lock.python)
        if fits:
            raise lock_error(lock.path, f"is out of date: the project needs {unmet}")
        raise ValueError(
            f"The repo's {lock.path} is for Python {lock.python}, and the sandbox has "
            f"{wanted.markers['python_version']}. There the project needs {unmet}. "
            "Give an image= with such a Python."
        )


def _unmet(
    package: Requirement, lock: Lock, pins: Mapping[str, Requirement], *, may_be_absent: bool
) -> str:
    name = canonicalize_name(package.name)
    if name in lock.overridden or (may_be_absent and name not in pins):
        return ""
    if name not in pins or not all(lock.has_extra(name, extra) for extra in package.extras):
        return f"{package}, which it lacks"
    versions = (pin.version for pin in pins[name].specifier)
    allowed = all(package.specifier.contains(each, prereleases=True) for each in versions)
    return "" if allowed else f"{package}, and it has {pins[name]}"
