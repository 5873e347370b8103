"""Makes docs/report.png from the report of test_order.py. It needs Playwright and Chromium."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

HERE = Path(__file__).resolve().parent
END_AT_THE_LEGEND = """(dialog) => {
    dialog.querySelectorAll(".legend ~ *").forEach((each) => each.remove());
    dialog.style.borderRadius = 0;
    dialog.style.boxShadow = "0 0 0 4px white";
}"""

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    pytest = [sys.executable, "-m", "pytest", HERE / "test_order.py", f"--chaos-report={folder}"]
    subprocess.run(pytest, check=False)  # The test fails, which is what the picture shows.
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1040, "height": 1200}, device_scale_factor=1.25)
    page.goto(Path(folder, "index.html").as_uri())
    page.click("text=See a trial")
    page.locator("dialog[open]").evaluate(END_AT_THE_LEGEND)
    page.locator("dialog").screenshot(path=HERE.parents[1] / "docs" / "report.png")
