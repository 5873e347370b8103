"""Names for tests and shared fixtures that are the same on every worker."""

from typing import Any

import pytest


def id_of(item: pytest.Item) -> str:
    """Return a test's id without the group suffix that xdist's loadgroup adds."""
    whole = str(item.nodeid)
    return ungrouped(whole) if item.get_closest_marker("xdist_group") else whole


def ungrouped(whole: str) -> str:
    test, at, group = whole.rpartition("@")
    return test if at and "]" not in group else whole


def shared_fixture(label: str, request: Any, item: pytest.Item) -> tuple[str, pytest.Item]:
    """Return a name for this instance of a shared fixture, and the first test that uses it.

    One fixture is set up again for each module or class, and each choice of parameters.
    """
    choice = _parameters(request.fixturename, item)
    users = (
        other
        for other in item.session.items
        if request.fixturename in getattr(other, "fixturenames", ())
        and request.node in other.listchain()
        and _parameters(request.fixturename, other) == choice
    )
    name = f"{request.node.nodeid}::{request.fixturename}" if request.scope != "session" else label
    return name + f"[{choice}]" * bool(choice), min(users, key=id_of, default=item)


def _parameters(fixture: str, item: Any) -> str:
    """Describe the parameters chosen for a fixture and for the fixtures that it depends on."""
    if not hasattr(item, "callspec"):
        return ""
    names = [fixture]
    for name in names:
        for definition in item._fixtureinfo.name2fixturedefs.get(name, ()):
            names += [each for each in definition.argnames if each not in names]
    indices = item.callspec.indices
    return "-".join(f"{name}{indices[name]}" for name in names if name in indices)
