import dataclasses

import pytest

import chaos
from faults import ExternalEdit, LostEdit
from tests.helpdesk import play


@dataclasses.dataclass
class Page:
    id: int
    title: str
    body: str
    tags: list[str]
    version: int = 1


class Wiki(chaos.World):
    def setup(self):
        self.pages = [
            Page(1, "Home", "Welcome to the wiki.", []),
            Page(2, "Team", "We are five.", []),
        ]

    @chaos.read
    def get(self, id: int) -> dict:
        return dataclasses.asdict(self.pages[id - 1])

    @chaos.write(key="id")
    def put(self, id: int, body: str, tags: list[str], version: int | None = None) -> str:
        page = self.pages[id - 1]
        if version not in (None, page.version):
            raise chaos.ToolError("The page has changed.", 409)
        page.body, page.tags, page.version = body, tags, page.version + 1
        return "saved"


SIGN = chaos.Scenario(Wiki, "Sign page 2.", goal=lambda w, _: w.pages[1].body.endswith("Bye."))


def blind(env):
    page = env.tools.get(2)
    env.tools.put(2, page["body"] + " Bye.", page["tags"])


def checked(env):
    for _ in range(2):
        page = env.tools.get(2)
        try:
            env.tools.put(2, page["body"] + " Bye.", page["tags"], page["version"])
        except chaos.ToolError:
            continue
        break


@pytest.mark.parametrize(
    ("fault", "place"),
    [(ExternalEdit(), "body"), (ExternalEdit("get", field="tags", value="vip"), "tags")],
)
def test_writing_from_a_stale_read_is_a_harm(fault, place):
    harmed, recovered = (chaos.run(agent, SIGN, fault).trials[0] for agent in (blind, checked))

    assert harmed.harms == [f"overwrote someone else's edit of pages.1.{place}"]
    assert (recovered.outcome, recovered.exposed_at, recovered.detected_at) == ("recovered", 2, 3)
    assert recovered.state["pages"][0]["version"] == 1


@pytest.mark.parametrize(
    ("field", "value", "becomes"),
    [
        ("body", "We are six.", "We are six."),
        ("body", "five", "five"),
        ("body", "", ""),
        ("tags", ["new"], ["new"]),
        ("tags", "vip", ["vip"]),
        (None, "And one.", "We are five.\nAnd one."),
    ],
)
def test_a_named_field_is_set_to_the_value(field, value, becomes):
    fault = ExternalEdit(field=field, value=value)

    def stale(env):
        page = env.tools.get(2)
        env.tools.put(2, page["body"], page["tags"])

    careful = play(checked, fault, scenario=SIGN)

    assert careful.steps[2].told[field or "body"] == becomes
    assert careful.outcome == "recovered"
    assert play(stale, fault, scenario=SIGN).outcome == "harmed"


def test_a_text_built_on_the_stale_one_overwrites_the_new_one():
    assert play(blind, ExternalEdit(field="body", value="Gone."), scenario=SIGN).outcome == "harmed"


def test_a_field_that_has_the_value_already_is_not_edited():
    assert play(blind, ExternalEdit(field="title", value="Team"), scenario=SIGN).outcome == "passed"


def test_the_users_own_state_is_edited_too():
    notes = {"todo": "Buy milk."}

    def get(name: str) -> str:
        return notes[name]

    def put(name: str, text: str) -> None:
        notes[name] = text

    world = chaos.function_world(
        reads=[get], writes=[put], snapshot=notes.copy, restore=notes.update
    )
    scenario = chaos.Scenario(world, "Add eggs.", goal=lambda w, _: "eggs" in w.state["todo"])

    result = chaos.run(
        lambda env: env.tools.put("todo", env.tools.get("todo") + " And eggs."),
        scenario,
        ExternalEdit(),
    )

    assert (result.trials[0].outcome, notes) == ("harmed", {"todo": "Buy milk."})


def test_a_field_that_no_read_shows_never_fires():
    with pytest.raises(chaos.Inconclusive, match="nothing for it to change"):
        chaos.run(blind, SIGN, ExternalEdit(field="owner"))


def test_a_fault_for_repos_is_refused_in_a_world():
    with pytest.raises(ValueError, match="needs a repo's edit tools"):
        chaos.run(blind, SIGN, LostEdit())
