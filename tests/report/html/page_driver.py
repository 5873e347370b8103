"""Writing a page from runs, and reading it in a browser."""

import contextlib

import faults
from chaos.engine.run_hooks import RunHooks, using_hooks
from chaos.report.html import write_page
from chaos.report.join import join
from chaos.report.trial_recorder import ReportRecorder

NOOP = faults.SilentNoop("open_ticket")


@contextlib.contextmanager
def reporting(path):
    """Gives `test(name)`, which names the runs that follow. The page is written at the end."""
    parts, host = [], RunHooks()
    (path / "trials").mkdir(parents=True)

    def keep(part, files):
        parts.append(part)
        for name, text in files.items():
            (path / name).write_text(text)

    def test(name):
        again = f"pytest {name} --chaos-trial="
        host.recorder = ReportRecorder(keep, f"test_it.py::{name}", 7, again, files=True)

    test("test_it")
    with using_hooks(host):
        yield test
    test.report = join(parts)
    write_page(test.report, path)


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def open_trial(page, link="#trials a"):
    page.locator(link).first.click()
    page.locator("dialog[open]").wait_for()
    return texts(page, "dialog")[0]
