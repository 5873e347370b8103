"""The tables in docs/reference/frameworks.md say what the pinned versions really do."""

import dataclasses
import re

import pytest

import chaos
import faults
from examples.frameworks import measure, table
from examples.frameworks.measure import IN_WORLDS, MINI_SWE_AGENT

pytestmark = pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier")


def documented(name, framework):
    text = table.PAGE.read_text().split(f"<!-- {name} -->")[1].split("<!-- end -->")[0]
    head, _, *rows = (line[2:-2].split(" | ") for line in text.strip().splitlines())
    assert framework.title in head, "This version is not in the table: run `make frameworks-table`."
    return {row[0]: row[head.index(framework.title)] for row in rows}


@pytest.mark.parametrize("framework", IN_WORLDS, ids=lambda each: each.package)
@pytest.mark.parametrize("column", [table.habits, table.outcomes], ids=["habits", "outcomes"])
def test_a_frameworks_column_is_what_it_does(column, framework):
    assert column(framework) == documented(column.__name__, framework)


# A sample, as each row takes two containers and their grading.
@pytest.mark.parametrize(
    "fault",
    [faults.TimeoutAfterCommit("shell"), measure.NO_USAGE, measure.ENDLESS_429],
    ids=repr,
)
def test_a_row_for_mini_swe_agent_is_what_it_does(docker, fault):
    measured = measure.cell(MINI_SWE_AGENT, fault, measure.outcome)

    assert measured == documented("repo", MINI_SWE_AGENT)[f"`{fault!r}`"]


def test_every_model_fault_and_each_of_its_kinds_has_a_row():
    classes = [getattr(faults, name) for name in faults.__all__ if name != "ALWAYS"]
    for kind_of in (each for each in classes if issubclass(each, chaos.ModelFault)):
        rows = [fault for fault in measure.MODEL_FAULTS if type(fault) is kind_of]
        assert rows, kind_of
        if "kind" in {field.name for field in dataclasses.fields(kind_of)}:
            kinds = set(re.findall(r'"(\w+)"', kind_of.__doc__))
            kinds.discard("stall")  # It would wait out each SDK's timeout, of minutes.
            assert kinds <= {fault.kind for fault in rows}


def test_only_the_named_table_is_rewritten():
    page = "Before\n<!-- a -->\nold\n<!-- end -->\n<!-- b -->\n<!-- end -->\n"
    new = table.markdown({"x 1": {"row": "ok"}})

    assert table.rewrite(page, "b", new) == page.replace("b -->\n", f"b -->\n\n{new}\n")
    assert "old" not in table.rewrite(page, "a", new)
    with pytest.raises(ValueError, match="<!-- c -->"):
        table.rewrite(page, "c", new)


def test_the_page_links_to_every_recipe():
    page = table.PAGE.read_text()
    links = re.findall(r"\]\(\.\./\.\./examples/frameworks/(test_\w+)\.py\)", page)
    files = (table.PAGE.parents[2] / "examples" / "frameworks").glob("test_*.py")

    assert set(links) == {file.stem for file in files}
    assert set(links) == {each.recipe for each in (*IN_WORLDS, MINI_SWE_AGENT)}
