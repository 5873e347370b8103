"""index.html, in real Chromium. Every agent and model is scripted."""

import dataclasses
import shutil

import chaos
import faults
from chaos.cli.main import main
from chaos.report.html import write_page
from chaos.report.report_records import Report
from tests.helpdesk import HOURS, OPEN, desk, diligent, script, trusting
from tests.llm.sdk_agents import sdk_agent
from tests.report.html.page_driver import NOOP, open_trial, reporting, texts

MARKUP = "</script><!--<img src=x onerror=alert(1)><b>$script</b>"


def test_the_figures_are_those_of_the_chosen_agent(visit, mixed):
    page = visit(mixed[0])

    page.select_option("#agent", "diligent")
    assert texts(page, "#map button") == ["✓ 6/6", "✓ 6/6"]
    assert texts(page, "#rates tbody tr")[0].endswith("100% 12/12 70% to 100%")
    page.click("#detection summary")
    assert texts(page, "#detection tbody tr") == ["2 steps 100% 12/12 70% to 100%"]
    assert texts(page, "#cost tbody tr")[0] == "steps +2 2 to 2"

    page.select_option("#agent", "all agents together")
    page.click("#detection summary")
    assert texts(page, "#detection tbody tr")[-1] == "2 steps 43% 12/28 16% to 74%"
    assert "Never detected: 16 of 28" in texts(page, "#detection")[0]


def test_trials_are_paged_searched_and_reached_from_the_map(visit, mixed):
    page = visit(mixed[0])
    page.select_option("#agent", "all agents together")

    page.click("#trials >> text=Next")
    assert texts(page, "#trials [role=status]") == ["29 trials", "13 to 24 of 29"]
    page.fill("#trials input", "outage CRASHED")
    assert texts(page, "#trials tbody .tag") == ["✕ crashed"] * 2
    page.get_by_label("lost write · SilentNoop: 6 of 20 ok").click()
    page.get_by_label("Verdict").select_option("Ok")
    assert texts(page, "#trials tbody .tag") == ["✓ recovered"] * 6


def test_a_trial_is_shown_beside_its_twin(visit, mixed):
    page = visit(mixed[0])
    page.select_option("#agent", "diligent")

    shown = open_trial(page)

    assert texts(page, ".moments dd:first-of-type") == ["step 1", "step 2", "step 3"]
    assert texts(page, ".step.faulted dd")[1] == "nothing changed"
    assert [len(texts(page, f".step{side}")) for side in (":not(.twin)", ".twin")] == [5, 3]
    assert texts(page, ".timeline > div")[1].count("open_ticket(") == 2
    assert texts(page, ".timeline > div")[-1].count('return "STATUS: done"') == 2
    assert "pytest test_lost_write --chaos-trial=0" in shown


def test_it_is_usable_by_keyboard_alone(visit, mixed):
    page = visit(mixed[0])

    def tab_to(text):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent") == text:
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reaches {text}")

    tab_to("See a trial")
    page.locator("dialog[open] >> text=Harm: duplicate.").wait_for()
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.textContent") == "See a trial"
    page.keyboard.press("Enter")
    page.locator("dialog[open]").wait_for()

    page = visit(mixed[0])
    page.select_option("#agent", "diligent")
    open_trial(page)
    tab_to("Next")
    page.locator("h2 >> text=trial 1").wait_for()
    page.keyboard.press("Enter")
    page.locator("h2 >> text=trial 2").wait_for()


def test_a_trial_opens_again_however_soon_after_it_was_closed(visit, mixed):
    page = visit(mixed[0])
    page.locator("text=See a trial").first.click()
    page.locator("dialog[open]").wait_for()

    page.evaluate("""() => {
        const named = (text) => [...document.querySelectorAll("a, button")].find((e) => e.textContent === text);
        named("Close").click();
        named("See a trial").click();
    }""")

    page.locator("dialog[open]").wait_for()


def test_it_follows_the_theme_and_fits_a_phone(visit, mixed):
    def light(page):
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour[4:].partition(",")[0]) > 128

    assert light(visit(mixed[0]))
    page = visit(mixed[0], scheme="dark", width=360)
    assert not light(page)
    page.click("#theme")
    assert light(page)
    open_trial(page)
    overflow = "s => { const e = document.querySelector(s); return e.scrollWidth - e.clientWidth }"
    assert [page.evaluate(overflow, part) for part in ("html", "dialog")] == [0, 0]


def test_its_policy_stops_any_other_file_or_script(visit, mixed):
    page = visit(mixed[0])

    stopped = page.evaluate(
        """() => new Promise((done) => {
            const seen = new Set();
            addEventListener("securitypolicyviolation", (event) => {
                if (seen.add(event.effectiveDirective).size === 3) done([...seen].sort());
            });
            setTimeout(() => done([...seen]), 20000);
            fetch("report.json").catch(() => {});
            new Image().src = "report.json";
            try { document.body.innerHTML = "<b>"; } catch {}
        })"""
    )

    assert stopped == ["connect-src", "img-src", "require-trusted-types-for"]
    page.goto("about:blank")
    visit.problems.clear()


def test_text_from_agents_tools_and_models_stays_text(visit, tmp_path):
    def model(chat):
        return f"Because {MARKUP}"

    def agent(env):
        env.tools.open_ticket(MARKUP + "\u202e\x1b[2J")
        sdk_agent("chat", False)(env)
        raise RuntimeError(MARKUP + "\ud800")

    agent.__qualname__ = agent.__name__ = MARKUP
    with reporting(tmp_path) as test:
        test(MARKUP)
        scenario = dataclasses.replace(desk(), task=MARKUP)
        chaos.run(agent, scenario, model=model, debrief=True)
    page = visit(tmp_path)

    shown = open_trial(page)

    assert page.locator("img, b").count() == 0
    assert texts(page, "#scoreboard h3") == [MARKUP]
    assert f'open_ticket(title="{MARKUP}\\u202e\\u001b[2J"' in shown
    assert f"RuntimeError: {MARKUP}\\ud800" in shown
    assert "The crash Traceback (most recent call last):" in shown
    assert f"own account Nothing has checked it, and it affects no score. Because {MARKUP}" in shown


def test_a_files_diff_is_shown(visit, tmp_path, quick):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/test_a.py").write_text("from a import N\ndef test_n(): assert N == 2\n")
    (tmp_path / "repo/a.py").write_text("N = 1\n")
    with reporting(tmp_path / "out"):
        scenario = chaos.RepoScenario(tmp_path / "repo", "Mend it.", sandbox=quick)
        chaos.run(script(("edit_file", "a.py", "1", "2")), scenario)
    page = visit(tmp_path / "out")

    open_trial(page)

    assert texts(page, ".diff .bad, .diff .good") == ["-N = 1", "+N = 2"]


def test_a_long_trial_keeps_its_ends_and_its_fault_and_a_late_trial_opens(visit, tmp_path):
    with reporting(tmp_path):
        chaos.run(trusting, desk(), trials=55)
        long = script(*[HOURS] * 100, OPEN, *[HOURS] * 100, answer="start" + "x" * 10**5 + "end")
        chaos.run(long, desk(budget=chaos.Budget(steps=300)), NOOP, twins=False)
    page = visit(tmp_path, at="#trial-55")

    page.click("text=Show more")

    steps = texts(page, ".step")
    assert len(steps) == 60 + 3 + 60 + 1
    assert steps[60] == steps[62] == "… 40 more, in the trial's file"
    assert steps[61].startswith("101 open_ticket")
    assert 'xend"' in steps[-1]
    assert len(steps[-1]) < 3000


def test_explore_fuzz_and_rescue_have_their_sections(visit, tmp_path):
    def share(empty: bool) -> int:
        return 12 // (not empty)

    def retrying(env):
        try:
            trusting(env)
        except chaos.ToolError:
            trusting(env)

    failed = chaos.run(retrying, desk(), NOOP).trials[0]
    with reporting(tmp_path):
        chaos.explore(trusting, desk(), faults=[faults.SilentNoop], seed=1)
        chaos.fuzz(share, seed=1, examples=5)
        chaos.rescue(retrying, desk(), failed, [chaos.fixes.ReadBack()], at=[1, 2], trials=6)
    page = visit(tmp_path)

    assert texts(page, "h1") == ["✕Searching found 3 ways to break things"]
    assert "ZeroDivisionError" in texts(page, "#fuzz")[0]
    assert texts(page, "#rescue tbody .tag") == ["✓ helps", "– unclear"]  # noqa: RUF001
    control, fix = (
        [float(pair.split(",")[1]) for pair in line.get_attribute("points").split()]
        for line in page.locator("#rescue polyline").all()
    )
    assert fix[0] < fix[1] == control[0] == control[1]
    assert "def test_" in open_trial(page, "#explore a")


def test_a_gate_shows_its_verdict_and_its_interval(visit, tmp_path):
    with reporting(tmp_path):
        low, _ = chaos.gate(diligent, desk(), NOOP).pass_rate.interval

    (row,) = texts(visit(tmp_path), "#runs tbody tr")
    assert f"{low:.0%} to 100%" in row
    assert row.endswith("gate passed")


def test_a_command_writes_the_page_and_so_does_a_merge(visit, tmp_path):
    main(["run", "naive", "--only=basics", "--trials=1", f"--report={tmp_path / 'a'}"])
    main(["merge", str(tmp_path / "a"), f"--report={tmp_path / 'b'}"])

    for folder in "ab":
        assert "pytest-chaos run naive --only=" in open_trial(visit(tmp_path / folder))


def test_a_trial_whose_file_is_unusable_keeps_its_verdict(visit, mixed, tmp_path):
    shutil.copytree(mixed[0] / "trials", tmp_path / "trials")
    run = mixed[1].runs[1]
    gone, cut, swapped, outside = run.trials[:4]
    (tmp_path / gone.file).unlink()
    (tmp_path / cut.file).write_text("{")
    shutil.copy(tmp_path / mixed[1].runs[0].trials[0].file, tmp_path / swapped.file)
    (tmp_path / outside.file).rename(tmp_path / "outside.json")
    rows = (gone, cut, swapped, dataclasses.replace(outside, file="trials/../outside.json"))
    write_page(Report(runs=(dataclasses.replace(run, trials=rows),)), tmp_path)
    page = visit(tmp_path)

    assert texts(page, ".notice") == ["No timeline for 4 trials, as there is no usable file."]
    assert "✕ false success" in open_trial(page)


def test_the_same_report_gives_the_same_page(mixed, tmp_path):
    shutil.copytree(mixed[0] / "trials", tmp_path / "trials")

    write_page(mixed[1], tmp_path)

    assert (tmp_path / "index.html").read_bytes() == (mixed[0] / "index.html").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["index.html", "trials"]
