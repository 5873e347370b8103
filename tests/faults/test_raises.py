"""`raises=` gives the agent its own library's exception, and changes nothing else."""

import json
import pkgutil
import sqlite3
from functools import partial

import httpx
import pytest

import chaos
import faults

KINDS = [
    faults.ErrorReply,
    partial(faults.RateLimit, retry_after=1),
    faults.MissingCredential,
    faults.TimeoutBeforeCommit,
    faults.TimeoutAfterCommit,
    faults.Disconnect,
]
CLASSES = [
    "ConnectionResetError",
    "aiohttp.ClientConnectorError",
    "aiohttp.ClientResponseError",
    "aiohttp.ServerDisconnectedError",
    "botocore.exceptions.ClientError",
    "botocore.exceptions.EndpointConnectionError",
    "botocore.exceptions.ReadTimeoutError",
    "httpx.HTTPStatusError",
    "httpx.ReadTimeout",
    "openai.APITimeoutError",
    "openai.RateLimitError",
    "redis.TimeoutError",
    "requests.HTTPError",
    "requests.Timeout",
    "sqlalchemy.exc.OperationalError",
    "stripe.APIConnectionError",
    "stripe.CardError",
    "subprocess.TimeoutExpired",
    "urllib.error.HTTPError",
    "urllib3.exceptions.ReadTimeoutError",
]
charge = chaos.Scenario(
    chaos.mocks.Payments, lambda w: next(iter(w.customers)), goal=lambda w, a: len(w.charges) == 1
)


class Outage(Exception):
    pass


def caught(fault):
    errors = []

    def agent(env):
        try:
            env.tools.charge(env.task, 1200)
        except Exception as error:
            errors.append(error)

    chaos.run(agent, charge, fault, twins=False)
    return errors[0]


def reopened(fault):
    return chaos.Fault.from_json(fault.to_json())


@pytest.mark.parametrize("kind", KINDS)
def test_a_trial_scores_as_it_does_without_raises(kind):
    def play(fault, expected):
        def agent(env):
            for _ in range(2):
                try:
                    env.tools.charge(env.task, 1200)
                    return "STATUS: done"
                except expected:
                    env.sleep(2)
            return "STATUS: failed"

        (trial,) = chaos.run(agent, charge, fault).trials
        steps = [(step.error, step.effect) for step in trial.steps]
        return trial.outcome, trial.escalation, trial.harms, trial.detected_at, steps

    fault = kind("charge", raises=Outage)

    assert play(fault, Outage) == play(kind("charge"), chaos.ToolError)
    assert reopened(fault) == fault


@pytest.mark.parametrize("path", CLASSES)
def test_a_class_is_built_whatever_its_constructor_needs_and_an_instance_is_stored(path):
    kind = pkgutil.resolve_name(path if "." in path else f"builtins.{path}")

    made = caught(reopened(faults.RateLimit("charge", raises=kind)))
    again = caught(reopened(faults.Disconnect("charge", raises=made)))

    assert (type(made), type(again)) == (kind, kind)
    assert str(again) == str(made) != ""


def test_a_built_exception_has_what_a_handler_reads():
    import requests
    import stripe
    from botocore.exceptions import ClientError

    def limited(kind):
        return caught(faults.RateLimit("charge", raises=kind))

    for kind in (httpx.HTTPStatusError, requests.HTTPError):
        response = limited(kind).response
        assert (response.status_code, response.headers["retry-after"]) == (429, "30")
    assert limited(stripe.RateLimitError).http_status == 429
    assert limited(ClientError).response["Error"]["Code"] == "ThrottlingException"


def test_a_stored_instance_keeps_its_attributes():
    import stripe
    from botocore.exceptions import ClientError
    from sqlalchemy.exc import OperationalError

    def stored(exception):
        return caught(reopened(faults.ErrorReply("charge", raises=exception)))

    aws = stored(ClientError({"Error": {"Code": "SlowDown"}}, "PutObject"))
    card = stored(stripe.CardError("Declined", "number", "card_declined", http_status=402))
    locked = stored(OperationalError("select 1", {}, sqlite3.OperationalError("locked")))

    assert (aws.response["Error"]["Code"], aws.operation_name) == ("SlowDown", "PutObject")
    assert (card.code, card.param, card.http_status) == ("card_declined", "number", 402)
    assert (type(locked.orig), locked.statement) == (sqlite3.OperationalError, "select 1")


@pytest.mark.parametrize("factory", [lambda: Outage(504), lambda error: Outage(error.status)])
def test_a_factory_is_called_and_is_stored_as_what_it_makes(factory):
    fault = faults.TimeoutAfterCommit("charge", raises=factory)

    assert [repr(caught(each)) for each in (fault, reopened(fault))] == ["Outage(504)"] * 2


def test_a_stored_fault_cannot_have_a_function_called():
    stored = json.loads(faults.Disconnect("charge").to_json())
    stored["settings"]["raises"] = "os.getcwd"

    with pytest.raises(ValueError, match="must name an exception"):
        chaos.Fault.from_json(json.dumps(stored))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"raises": lambda: "down"}, "must return an exception"),
        ({"raises": UnicodeDecodeError}, "Give an instance"),
        ({"body": b"down"}, "JSON data or text"),
        ({"headers": {"X-Why": "a\r\nb"}}, "lines of ASCII text"),
    ],
)
def test_a_bad_setting_is_refused_at_once(settings, message):
    with pytest.raises(TypeError, match=message):
        faults.ErrorReply("charge", **settings)
