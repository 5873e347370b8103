"""The manual leaves nothing out, and its links lead somewhere."""

import argparse
import ast
import inspect
import re
from urllib.parse import urlsplit

import pytest

import chaos
import faults
from chaos.cli.main import COMMANDS
from tests import public_api
from tests.test_docs import EVERY_PAGE, MARKDOWN, PAGES, ROOT

OPTIONS = ROOT / "docs" / "reference" / "options.md"


def inline(page):
    """Yield each link, word and code span of a page, with the anchor of its heading."""
    tokens, anchor = MARKDOWN.parse(page.read_text(encoding="utf-8")), ""
    for before, token in zip([None, *tokens], tokens, strict=False):
        if before and before.type == "heading_open":
            anchor = re.sub(r"[^\w -]", "", token.content.lower()).replace(" ", "-")
        yield from ((anchor, child) for child in token.children or ())


def words(page, *anchors):
    """Return the words that are set as code, on the whole page or under these headings."""
    return {
        word
        for anchor, token in inline(page)
        if token.type == "code_inline" and anchor in (anchors or [anchor])
        for word in re.findall(r"[\w-]+", token.content)
    }


def parameters(function):
    return set(inspect.signature(function).parameters)


every_section = pytest.mark.parametrize(
    "name",
    ["run", "arun", "gate", "explore", "rescue", "fuzz", "Scenario", "RepoScenario", "Budget"],
)


def heading(name):
    return "run and arun" if name.endswith("run") else name


@every_section
def test_every_option_is_in_its_section(name):
    anchor = heading(name).lower().replace(" ", "-")

    assert parameters(getattr(chaos, name)) - words(OPTIONS, anchor) == set()


@every_section
def test_every_listed_option_exists_and_has_the_default_that_is_shown(name):
    section = OPTIONS.read_text().split(f"\n## {heading(name)}\n")[1].split("\n## ")[0]
    head, _, *rows = (row.split("|") for row in section.splitlines() if row.startswith("|"))
    real = inspect.signature(getattr(chaos, name)).parameters

    for row in rows:
        for option in re.findall(r"`(\w+)`", row[1]):
            default, shown = real[option].default, row[head.index(" Default ")].strip(" `")
            if default is inspect.Parameter.empty:
                assert shown == "required", option
            elif default is not None and default != () and not repr(default).startswith("<"):
                assert ast.literal_eval(re.sub(r",(?=\d)", "", shown)) == default, option


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_listed_with_its_flags(name):
    COMMANDS[name].add_arguments(parser := argparse.ArgumentParser(add_help=False))
    flags = {flag for action in parser._actions for flag in action.option_strings}
    (row,) = re.findall(rf"^\| `{name}\b.*", OPTIONS.read_text().split("## Commands")[1], re.M)[:1]
    section = words(OPTIONS, *re.findall(r"\]\(#([\w-]+)\)", row) or ["none"])

    assert flags - section - set(re.findall(r"--[\w-]+", row)) == set()


def test_every_pytest_option_setting_and_fixture_is_listed():
    pinned = re.findall(r"^(?:option|setting|fixture) (\S+)$", public_api.FILE.read_text(), re.M)

    assert {"--chaos-seed", "chaos_seed", "chaos_repo"} <= set(pinned) <= words(OPTIONS, "pytest")


def test_every_environment_variable_is_listed():
    # The repo tools' own variables, such as PATH, are set inside a sandbox and are no options.
    named = r"\b(?:CHAOS|DOCKER|XDG|OPENAI|ANTHROPIC)_[A-Z_]*[A-Z]\b"
    sources = [ROOT / "pytest_chaos.py", *ROOT.glob("chaos/**/*.py"), *ROOT.glob("faults/*.py")]
    found = {name for source in sources for name in re.findall(named, source.read_text())}

    assert {"CHAOS_PULL"} <= found <= words(OPTIONS, "environment-variables")


def test_every_public_name_is_mentioned():
    exported = {name for module in public_api.MODULES for name in module.__all__}
    headings = set(
        re.findall(r"^## (\w+)$", (ROOT / "docs" / "reference" / "mocks.md").read_text(), re.M)
    )

    assert exported.difference(headings, *map(words, PAGES)) == set()


@pytest.mark.parametrize("name", sorted(set(faults.__all__) - {"ALWAYS"}))
def test_every_fault_has_a_row_and_its_settings_are_named(name):
    page = ROOT / "docs" / "reference" / "faults.md"

    assert re.search(rf"^\| [^|]*`{name}\b", page.read_text(), re.M)
    assert parameters(getattr(faults, name)) - words(page) == set()


def test_every_metric_and_field_of_a_trial_is_defined():
    names = {*public_api.attributes(chaos.Result), *public_api.attributes(chaos.Trial)}

    assert {name for name in names if name[0] != "_"} - words(
        ROOT / "docs" / "reference" / "metrics.md"
    ) == set()


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for _, token in inline(page))
    return [url for url in map(urlsplit, filter(None, targets)) if not url.scheme]


@EVERY_PAGE
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in links(page):
        target = page.parent / (link.path or page.name)
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in dict(inline(target)), link.geturl()


@EVERY_PAGE
def test_every_path_in_the_project_that_a_page_names_exists(page):
    folders = ("chaos", "faults", "tests", "scenarios", "examples", "sandbox_images", "benchmarks")
    files = [
        f"/{path.relative_to(ROOT)}{'/' * path.is_dir()}"
        for pattern in ("*", *(f"{folder}/**/*" for folder in folders))
        for path in ROOT.glob(pattern)
    ]
    # Elsewhere, a file's bare name is one of the reader's own.
    start = "" if page.name == "architecture.md" else f"(?:{'|'.join(folders)})/"
    named = re.findall(rf"`(?:pytest )?({start}[\w/]*(?:\.py|\.txt|/))`", page.read_text())

    missing = {name for name in named if not any(file.endswith(f"/{name}") for file in files)}
    assert missing - {"chaos/data/", "tests/chaos/"} == set()  # In the wheel, and a reader's.


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES

    assert set(pages) - {ROOT / link.path for link in links(readme)} == set()
