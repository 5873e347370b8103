import difflib
import subprocess
import sys
from dataclasses import dataclass

import pytest

import chaos
from tests import public_api
from tests.helpdesk import play, refusal
from tests.transports.clients import fetch


def test_the_public_api_is_the_one_in_the_file():
    pinned = public_api.FILE.read_text(encoding="utf-8").splitlines()
    now = public_api.text().splitlines()

    assert pinned == now, "\n".join(
        [
            *difflib.unified_diff(pinned, now, public_api.FILE.name, "the code", lineterm=""),
            "A line with - breaks users: put it back, or if they gain, give the upgrade step in CHANGELOG.md. If there are only additions, and they are "
            "meant to be public, run: python -m tests.public_api",
        ]
    )


def test_every_type_in_a_documented_annotation_has_a_public_import():
    listing = public_api.Listing()
    list(listing.lines())

    assert listing.unexported == set(), "Export these from chaos.types."


def test_a_type_that_loses_its_import_is_noticed(monkeypatch):
    monkeypatch.setattr(chaos.types, "__all__", sorted({*chaos.types.__all__} - {"Usage"}))
    listing = public_api.Listing()
    list(listing.lines())

    assert listing.unexported == {chaos.types.Usage}


def test_the_attributes_that_have_no_annotation_hold_public_types():
    handed = []

    @dataclass(frozen=True)
    class Watch(chaos.ToolFault):
        def inject(self, call):
            handed.extend([call, *call.tools.values()])
            raise chaos.ToolError("Down.", 503)

    @dataclass(frozen=True)
    class WatchModel(chaos.ModelFault):
        def inject(self, call):
            handed.extend([call, call.conversation, (yield call.proceed())])

    @dataclass(frozen=True)
    class WatchGuard(chaos.fixes.Guard):
        def handle(self, call):
            handed.extend([call, *call.tools.values()])

        def review(self, answer, work):
            handed.extend([work, *work.history])

    def agent(env):
        handed.extend([env, env.tools, env.aio, env.aio.tools])
        body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
        fetch("POST", f"{env.model_url}/chat/completions", body)
        handed.append(refusal(env.tools.list_tickets))

    trial = play(agent, Watch(), WatchModel(), fixes=[WatchGuard()], model=lambda chat: "Hi")
    kinds = {type(each) for each in [*handed, trial, trial.turns[0].told]}

    assert {chaos.types.ModelCall, chaos.types.PastCall, chaos.Call} <= kinds
    assert kinds - set(public_api.Listing().exported) == set()


def names():
    return list(public_api.Listing().lines())


@pytest.mark.parametrize(
    ("owner", "name", "replacement"),
    [
        (chaos.Call, "peek", None),
        (chaos.types.Weakness, "as_test", None),
        (chaos.types.Repo, "restore", lambda self, number: None),
        (chaos, "audit", lambda messages: None),
    ],
)
def test_the_pin_sees_a_documented_name_go_or_change(monkeypatch, owner, name, replacement):
    before = names()
    if replacement:
        monkeypatch.setattr(owner, name, replacement)
    else:
        monkeypatch.delattr(owner, name)

    assert any(f"{name}(" in line for line in set(before) - set(names()))


def test_the_pin_does_not_see_an_undocumented_attribute(monkeypatch):
    before = names()
    monkeypatch.setattr(chaos.Call, "bookkeeping", lambda self: None, raising=False)

    assert names() == before


def test_importing_chaos_loads_the_types_only_on_first_use():
    program = "import sys, chaos; print('chaos.types' in sys.modules, chaos.types.Repo.__name__)"

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False Repo\n"
