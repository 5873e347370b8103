"""Tool faults, model faults and guards obey the same rules."""

from dataclasses import dataclass

import httpx
import pytest

import chaos
import faults

SUMS = chaos.Scenario(chaos.mocks.Calculator, "6 * 7", goal=lambda *_: True)
KINDS = pytest.mark.parametrize("kind", ["tool fault", "model fault", "guard"])


def calculates(env):
    try:
        return str(env.tools.calculate("6 * 7"))
    except chaos.ToolError as error:
        return error.status


def asks(env):
    body = {"model": "m", "messages": [{"role": "user", "content": "6 * 7"}]}
    response = httpx.post(f"{env.model_url}/v1/chat/completions", json=body, trust_env=False)
    return (
        response.json()["choices"][0]["message"]["content"]
        if response.is_success
        else response.status_code
    )


def answer_with(kind, script, *, error_below=False, model=lambda _: "42"):
    """Return what an agent is told when `script` stands between it and a tool or a model."""
    base = {
        "tool fault": chaos.ToolFault,
        "model fault": chaos.ModelFault,
        "guard": chaos.fixes.Guard,
    }
    method = "handle" if kind == "guard" else "inject"
    mine = dataclass(frozen=True)(
        type("Mine", (base[kind],), {method: lambda _, call: script(call)})
    )()
    options = {"twins": False, "min_share": 0}
    if kind == "model fault":
        below = [faults.ModelError(status=503)] * error_below
        result = chaos.run(asks, SUMS, mine, *below, model=model, **options)
    elif kind == "guard":
        result = chaos.run(
            calculates, SUMS, *[faults.ErrorReply()] * error_below, fixes=[mine], **options
        )
    else:
        result = chaos.run(calculates, SUMS, mine, *[faults.ErrorReply()] * error_below, **options)
    return result.trials[0].answer


def returns_from_a_generator(call):
    yield from ()
    return call.proceed()


def hides_errors(call):
    try:
        yield call.proceed()
    except chaos.ToolError as error:
        text = f"hid {error.status}"
        return call.reply(text) if hasattr(call, "reply") else text
    return None


@KINDS
@pytest.mark.parametrize("script", [lambda call: call.proceed(), returns_from_a_generator])
def test_a_returned_action_counts_as_yielded(kind, script):
    assert answer_with(kind, script) == "42"
    assert answer_with(kind, script, error_below=True) == 503


@KINDS
def test_an_error_from_below_is_raised_inside_the_script(kind):
    assert answer_with(kind, hides_errors) == "42"
    assert answer_with(kind, hides_errors, error_below=True) == "hid 503"


def test_a_providers_own_error_is_raised_inside_a_model_fault_too():
    def overloaded(conversation):
        raise chaos.ToolError("Overloaded", 529)

    assert answer_with("model fault", hides_errors, model=overloaded) == "hid 529"
    assert answer_with("model fault", lambda call: call.proceed(), model=overloaded) == 529


@KINDS
def test_anything_but_an_action_is_refused(kind):
    with pytest.raises(TypeError, match=r"Mine\.\w+ yielded 'go'.*one of the call's actions"):
        answer_with(kind, lambda call: (yield "go"))


@KINDS
def test_a_bug_in_a_script_is_the_tests_error(kind):
    with pytest.raises(ZeroDivisionError) as raised:
        answer_with(kind, lambda call: 1 / 0)

    assert "Mine(" in raised.value.__notes__[0]
