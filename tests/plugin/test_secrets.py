"""No secret reaches the terminal, JUnit or a report's folder in a real pytest run."""

import base64
import re
import zlib

import pytest

SECRET = "wk4Rt-invented-88-for-the-desk"
SOURCE = """
import logging, os
SECRET = os.environ["DESK_TOKEN"]

def test_in_every_part_of_a_trial():
    def agent(env):
        print("using", SECRET)
        logging.warning("using %s", SECRET)
        env.tools.open_ticket("padding " * 2 + SECRET)
        env.tools.page(SECRET)
        return SECRET
    scenario = chaos.Scenario(Desk, f"Use {SECRET}.", goal=lambda w, a: False, never={SECRET: lambda w: bool(w.notes)})
    fault = faults.SilentNoop("open_ticket", reply={"echo": SECRET})
    assert chaos.run(agent, scenario, fault, fixes=[chaos.fixes.Nudge(SECRET)], min_share=0)

def test_in_the_tests_own_assert():
    assert play(lambda env: {"padding": "x" * 200, "value": SECRET}).answer == {"value": SECRET * 2}

def test_in_a_goals_error():
    play(lambda env: SECRET, scenario=desk(goal=lambda world, answer: {}[answer]))

def test_in_an_exploration():
    def agent(env):
        env.tools.open_ticket("printer")
        return SECRET + "\\nSTATUS: done"
    found = chaos.explore(agent, desk(), trials=12)
    print(found, found.findings[0].as_test())
    assert not found.findings
"""


def page_text(page):
    batches = re.findall(r"eJ[\w+/=]{100,}", page)
    assert batches
    return page + "".join(zlib.decompress(base64.b64decode(each)).decode() for each in batches)


@pytest.mark.parametrize("options", [["--showlocals"], ["--tb=native", "-vv"]])
def test_nothing_that_a_run_writes_holds_the_secret(suite, monkeypatch, options):
    monkeypatch.setenv("DESK_TOKEN", SECRET)
    pytester = suite(SOURCE)

    ran = pytester.runpytest_subprocess(
        *options, "--chaos-report=out", "--junitxml=out/junit.xml", "-o", "junit_logging=all"
    )

    ran.assert_outcomes(failed=4)
    files = {each.name: each.read_text() for each in (pytester.path / "out").rglob("*.*")}
    files |= {"terminal": ran.stdout.str(), "index.html": page_text(files["index.html"])}
    assert [name for name, text in files.items() if SECRET[:7] in text or SECRET[-9:] in text] == []
    assert all("[redacted]" in files[name] for name in ("terminal", "junit.xml", "index.html"))
    assert "No timeline" not in files["index.html"]


def test_an_error_at_import_is_redacted(suite, monkeypatch):
    monkeypatch.setenv("DESK_TOKEN", SECRET)

    ran = suite("import os\nchaos.http_world(os.environ['DESK_TOKEN'])").runpytest_subprocess()

    ran.stdout.fnmatch_lines(["*needs a base URL*not '?redacted?'*"])
    assert SECRET not in ran.stdout.str()


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="Subtests came with pytest 9.")
def test_a_property_and_a_subtests_output_are_redacted(suite, monkeypatch):
    monkeypatch.setenv("DESK_TOKEN", SECRET)
    pytester = suite("""
import os

def test_it(subtests, record_property):
    record_property("used", [os.environ["DESK_TOKEN"]])
    with subtests.test():
        print("using", os.environ["DESK_TOKEN"])
        assert False
""")

    ran = pytester.runpytest_subprocess("--junitxml=junit.xml")

    junit = (pytester.path / "junit.xml").read_text()
    assert "using [redacted]" in ran.stdout.str()
    assert """name="used" value="['[redacted]']""" in junit
    assert SECRET not in junit + ran.stdout.str()
