import shutil

import pytest

import chaos
import faults
from tests.conftest import unavailable
from tests.helpdesk import OPEN, desk, diligent, script, trusting
from tests.report.html.page_driver import NOOP, reporting


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        unavailable("chromium is not on PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        unavailable("playwright is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="package")
def tab(browser):
    tab = browser.new_page()
    tab.set_default_timeout(20_000)
    return tab


@pytest.fixture
def visit(tab):
    """Any test fails if the page logs an error, or asks for anything but itself."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: problems.append(message.text),
        "request": lambda sent: "/index.html" in sent.url or problems.append(sent.url),
    }

    def open_page(folder, *, width=1200, scheme="light", at=""):
        tab.goto("about:blank")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme=scheme)
        tab.goto((folder / "index.html").as_uri() + at)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    open_page.problems = problems
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert problems == []


@pytest.fixture(scope="package")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    with reporting(folder) as test:
        test("test_lost_write")
        chaos.run(diligent, desk(), NOOP, trials=6)
        chaos.run(trusting, desk(), NOOP, trials=14)
        test("test_outage")
        chaos.run(diligent, desk(), faults.RateLimit("open_ticket"), trials=6)
        chaos.run(trusting, desk(), faults.ErrorReply("open_ticket"), trials=2)
        test("test_twice")
        chaos.run(script(OPEN, OPEN), desk())
    return folder, test.report
