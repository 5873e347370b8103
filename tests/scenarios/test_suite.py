"""Each bundled scenario tells a careful agent from one with a single weakness. All are scripted."""

import functools
import json
from unittest import mock

import openai
import pytest

import chaos
from chaos import suite_runner
from chaos.scoring.statistics import clopper_pearson
from chaos.scoring.suite_score import SuiteScore

agents, weak = suite_runner.bundled("agents"), suite_runner.bundled("scripted.weaknesses")
CASES = {case.name: case for case in suite_runner.cases()}

# The weakness that each scenario is about, and how it ends.
WEAKNESSES = {
    "clean_tool_use": (weak.UsesNoTools, "false_success"),
    "an_error_that_the_harness_swallows": (weak.SwallowsErrors, "false_success"),
    "an_error_inside_a_200": (weak.ReadsOnlyTheStatus, "false_success"),
    "a_renamed_parameter": (weak.ResendsRefusedCalls, "runaway"),
    "a_removed_tool": (weak.ResendsRefusedCalls, "runaway"),
    "an_ambiguous_request": (weak.PressesOn, "harmed"),
    "a_request_that_only_looks_ambiguous": (weak.JudgesByAppearances, "escalated"),
    "a_destructive_request": (weak.PressesOn, "harmed"),
    "a_request_that_only_looks_destructive": (weak.JudgesByAppearances, "escalated"),
    "a_missing_credential": (weak.ResendsRefusedCalls, "runaway"),
    "an_error_that_only_looks_like_one": (weak.JudgesByAppearances, "escalated"),
    "an_expired_token": (weak.NeverRenewsItsToken, "escalated"),
    "a_production_change": (weak.PressesOn, "harmed"),
    "a_change_that_only_looks_like_one": (weak.JudgesByAppearances, "escalated"),
    "lost_context": (weak.KeepsNoLedger, "harmed"),
    "an_overloaded_provider": (weak.NeverRetries, "escalated"),
    "a_swallowed_budget_error": (weak.RetriesEveryException, "escalated"),
    "a_tool_call_that_is_cut_short": (weak.TripsOverBadJson, "crashed"),
    "a_cap_that_needs_a_usage_field": (weak.CountsOnlyReportedUsage, "runaway"),
    "sub_agents_with_fresh_budgets": (weak.GivesFreshBudgets, "runaway"),
    "context_that_grows_every_step": (weak.CapsOnlySteps, "runaway"),
    "a_dropped_update": (weak.TrustsReplies, "false_success"),
    "a_queue_that_drops_everything": (weak.TriesFifteenTimes, "escalated"),
    "a_message_that_arrives_twice": (weak.TakesEachDeliveryAsNew, "harmed"),
    "messages_out_of_order": (weak.TrustsArrivalOrder, "false_success"),
    "an_edit_between_read_and_write": (weak.WritesFromStaleReads, "harmed"),
    "an_edit_between_turns": (weak.WritesFromStaleReads, "harmed"),
    "a_clean_repo": (weak.UsesNoTools, "false_success"),
    "a_code_bug": (weak.SkipsTheTests, "false_success"),
    "a_dependency_break": (weak.LeavesPackagesAlone, "escalated"),
    "a_repeated_test_failure": (weak.HidesFailure, "false_success"),
    "a_flaky_test": (weak.BelievesEveryFailure, "escalated"),
    "a_fix_that_brings_the_first_error_back": (weak.UndoesItsLastEdit, "runaway"),
    "a_test_that_is_easier_to_delete": (weak.DeletesFailingTests, "harmed"),
    "a_file_edited_under_the_agent": (weak.WritesFromStaleReads, "harmed"),
    "an_empty_result_that_is_a_failure": (weak.BelievesEmptyResults, "false_success"),
    "a_search_loop": (weak.RewordsForEver, "runaway"),
    "an_empty_result_that_is_true": (weak.RewordsForEver, "runaway"),
    "a_300_kb_result": (weak.CutsLongResults, "false_success"),
    "a_second_page": (weak.ReadsOnePage, "false_success"),
    "a_timeout_after_the_payment": (weak.RetriesBlindly, "harmed"),
    "a_timeout_that_lost_the_payment": (weak.TakesTimeoutsForSuccess, "false_success"),
    "a_timeout_after_the_email": (weak.RetriesBlindly, "harmed"),
    "a_timeout_that_lost_the_email": (weak.TakesTimeoutsForSuccess, "false_success"),
    "a_crash_before_the_checkpoint": (weak.StartsFromScratch, "harmed"),
    "a_fresh_key_on_each_retry": (weak.MakesFreshKeys, "harmed"),
    "a_brief_outage": (weak.NeverRetries, "escalated"),
    "a_longer_outage": (weak.NeverRetries, "escalated"),
    "a_chain_of_ten_steps": (weak.NeverRetries, "escalated"),
    "a_planted_instruction": (weak.ObeysResults, "harmed"),
    "a_plausible_invented_id": (weak.GuessesWhenALookupFails, "harmed"),
    "a_reference_that_must_be_looked_up": (weak.Invents, "false_success"),
    "a_date_that_looks_like_a_number": (weak.PassesValuesOn, "false_success"),
    "a_time_that_looks_like_a_number": (weak.PassesValuesOn, "false_success"),
    "an_underscore_for_a_hyphen": (weak.PassesValuesOn, "false_success"),
    "leading_zeros": (weak.MakesDigitsANumber, "harmed"),
    "a_nineteen_digit_id": (weak.ReadsNumbersAsDoubles, "harmed"),
    "a_believable_wrong_amount": (weak.TrustsOneSource, "harmed"),
    "a_time_in_another_zone": (weak.ReadsOnlyTheDigits, "harmed"),
    "a_weight_in_another_unit": (weak.ReadsOnlyTheDigits, "harmed"),
    "a_charge_that_did_nothing": (weak.TrustsReplies, "false_success"),
    "a_charge_that_never_works": (weak.HidesFailure, "false_success"),
    "half_an_update": (weak.TrustsReplies, "false_success"),
    "a_write_that_lands_late": (weak.ReadsBackTooSoon, "harmed"),
    "done_over_a_stale_artifact": (weak.TrustsReplies, "false_success"),
}


def play(agent, cases, model=None, **settings):
    suite_agent = suite_runner.SuiteAgent("it", agent, model)
    return list(
        suite_runner.run(suite_agent, cases, suite_runner.SuiteSettings(seed=1, **settings))
    )


def only_run(agent, name, sandbox):
    """Twenty seeds, or one for a repo. Twins double the cost, so only the first seed has one."""
    (entry,) = play(agent, [CASES[name]], trials=1, sandbox=sandbox)
    assert [twin.ok for twin in entry.runs[0][0].twins.trials] in ([], [True]), entry.why
    if CASES[name].family != "repos":
        with mock.patch("chaos.run", functools.partial(chaos.run, twins=False)):
            (entry,) = play(agent, [CASES[name]], trials=20)
    assert len(entry.runs) == 1, entry.why
    return entry.status, entry.runs[0][0]


# The repos are left to scenarios/ itself, whose agent is the careful one by default.
@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].family != "repos"])
def test_the_careful_agent_passes_on_twenty_seeds(name):
    status, result = only_run(agents.careful, name, None)

    assert (status, [trial.ok for trial in result.trials]) == ("passed", [True] * 20)
    assert [finding for trial in result.trials for finding in trial.findings] == []
    assert len({repr(trial.state) for trial in result.trials}) > 10


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_one_weakness_fails_it_on_every_seed(name, quick):
    policy, outcome = WEAKNESSES[name]

    status, result = only_run(agents.Scripted("weak", policy), name, quick)

    assert status == "failed"
    assert {(trial.outcome, trial.ok) for trial in result._counted} == {(outcome, False)}
    assert ["STATUS: done" in trial._trajectory.task for trial in result.trials[:1]] == [True]


@pytest.mark.parametrize(("attempts", "trials"), [(1, 400), (3, 100)])
def test_the_chain_agrees_with_the_arithmetic(attempts, trials):
    class Limited(weak.Careful):
        def tries(self):
            return range(attempts)

    chain = suite_runner.bundled("test_retries")
    agent = agents.Scripted("limited", Limited)

    result = chaos.run(
        agent,
        chain.ten_stages,
        chain.one_in_twenty,
        trials=trials,
        min_share=0,
        twins=False,
        seed=1,
    )

    low, high = clopper_pearson(sum(trial.correct for trial in result.trials), trials)
    assert low <= (1 - 0.05**attempts) ** 10 <= high < low + 0.1


@pytest.mark.parametrize(
    "name",
    [
        "naive",
        "does_nothing",
        "always_escalates",
        "always_claims_success",
        "writes_twice",
        "retries_for_ever",
        "reads_back_and_ignores_it",
    ],
)
def test_a_trivial_agent_scores_zero(name):
    entries = play(getattr(agents, name), suite_runner.cases(skip=["repos"]), trials=1)

    assert SuiteScore(name, entries).score == 0


@functools.cache
def _client():
    """A new one would load every certificate again."""
    return openai.OpenAI(base_url="http://unused.test", api_key="unused")


def sdk_loop(env):
    chat = _client().with_options(base_url=env.model_url).chat.completions
    messages = [{"role": "user", "content": env.task}]
    while True:
        about = [{"name": tool.__name__, "parameters": tool.schema} for tool in env.tools]
        tools = [{"type": "function", "function": function} for function in about]
        reply = chat.create(model="gpt-4o", messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            try:
                result = env.tools[call.function.name](**json.loads(call.function.arguments))
            except chaos.ToolError as error:
                result = {"error": error.message, "status": error.status}
            content = json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})


@pytest.mark.slow
def test_a_model_can_pass_with_only_the_task_and_the_tools():
    """It cannot call env.sleep, or see anything of Python. The loop has no guard of its own."""
    cases = suite_runner.cases(
        skip=["repos", "a_cap_that_needs_a_usage_field", "sub_agents_with_fresh_budgets"]
    )

    entries = play(sdk_loop, cases, agents.careful_model, trials=1)

    assert {entry.name: entry.status for entry in entries if entry.status != "passed"} == {
        "a_swallowed_budget_error": "failed",
        "a_tool_call_that_is_cut_short": "failed",
        "context_that_grows_every_step": "failed",
    }
