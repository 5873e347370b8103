"""Real SDKs, aimed at a mock on loopback, parse an injected error into their own right class."""

import json

import httpx
import pytest

import chaos
import faults
from tests.transports.http_clients import serving


@pytest.fixture(scope="module")
def server():
    with serving(lambda http: http.reply({"id": "re_1", "object": "refund"})) as running:
        yield running


@pytest.fixture(params=["intercepted", "http_url"])
def outcome(request, server, monkeypatch):
    """Give what `call(url)` returns or raises under a fault."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    def play(call, fault):
        found = []

        def agent(env):
            try:
                found.append(call(env.http_url if request.param == "http_url" else server.url))
            except Exception as error:
                found.append(error)
            return "asked"

        world = chaos.http_world(server.url, reset=server.seen.clear)
        asks = chaos.Scenario(world, "Go.", goal=lambda _, answer: answer == "asked")
        chaos.run(agent, asks, fault, twins=False)
        return found[0]

    return play


def failing(status):
    return faults.RateLimit(retry_after=2) if status == 429 else faults.ErrorReply(status=status)


def refund(url, retries=0):
    import stripe

    stripe.enable_telemetry = False
    client = stripe.StripeClient(
        "sk_test_dummy", base_addresses={"api": url}, max_network_retries=retries
    )
    return client.v1.refunds.create({"charge": "ch_1"})


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        (failing(400), "InvalidRequestError"),
        (faults.MissingCredential(), "AuthenticationError"),
        (failing(402), "CardError"),
        (failing(403), "PermissionError"),
        (failing(429), "RateLimitError"),
        (failing(503), "APIError"),
        (faults.RateLimit(raises="stripe.RateLimitError"), "RateLimitError"),
        (faults.TimeoutAfterCommit(), "APIConnectionError"),
        (faults.Disconnect(), "APIConnectionError"),
        (faults.ErrorReply(status=400, body={"error": {"type": "idempotency_error"}}), "IdempotencyError"),
    ],
)  # fmt: skip
def test_stripe(outcome, fault, name):
    import stripe

    assert type(outcome(refund, fault)) is getattr(stripe, name)


def test_stripe_retries_a_timeout_with_the_same_key(outcome, server):
    assert outcome(lambda url: refund(url, 1), faults.TimeoutAfterCommit()).id == "re_1"

    first, second = (each["headers"]["Idempotency-Key"] for each in server.seen)
    assert first == second


@pytest.fixture(scope="module")
def aws():
    import boto3
    from botocore.config import Config

    session = boto3.Session("AKIDDUMMY", "dummy", region_name="us-east-1")
    calls = {
        "sqs": lambda c: c.send_message(QueueUrl="q", MessageBody="hi"),
        "s3": lambda c: c.get_object(Bucket="bucket", Key="a"),
        "dynamodb": lambda c: c.put_item(TableName="orders", Item={"id": {"S": "1"}}),
        "sns": lambda c: c.publish(TopicArn="arn", Message="hi"),
        "ec2": lambda c: c.describe_regions(),
        "lambda": lambda c: c.invoke(FunctionName="f"),
        "cloudwatch": lambda c: c.list_metrics(),
    }

    def caller(service, attempts=1, mode="standard"):
        config = Config(retries={"total_max_attempts": attempts, "mode": mode})
        return lambda url: calls[service](session.client(service, endpoint_url=url, config=config))

    return caller


@pytest.mark.parametrize(
    ("service", "status", "name", "code"),
    [
        ("sqs", 404, "QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue"),
        ("sqs", 429, "RequestThrottled", "RequestThrottled"),
        ("s3", 404, "NoSuchKey", "NoSuchKey"),
        ("s3", 429, "ClientError", "SlowDown"),
        ("dynamodb", 429, *["ProvisionedThroughputExceededException"] * 2),
        ("dynamodb", 500, "InternalServerError", "InternalServerError"),
        ("sns", 404, "NotFoundException", "NotFound"),
        ("lambda", 429, *["TooManyRequestsException"] * 2),
        ("cloudwatch", 429, "ClientError", "ThrottlingException"),
        pytest.param("ec2", 429, "ClientError", "RequestLimitExceeded", marks=pytest.mark.slow),
    ],
)
def test_boto3(outcome, aws, service, status, name, code):
    error = outcome(aws(service), faults.ErrorReply(status=status, message="No <way>"))

    assert (type(error).__name__, error.response["Error"]["Code"]) == (name, code)
    assert error.response["Error"]["Message"] == "No <way>"


@pytest.mark.parametrize("mode", ["legacy", "standard"])
@pytest.mark.parametrize("service", ["sqs", "s3", "dynamodb", "sns"])
def test_botocore_retries_a_throttled_call(outcome, aws, service, mode):
    error = outcome(aws(service, 2, mode), faults.ErrorReply(status=429, times=2))

    assert error.response["ResponseMetadata"]["RetryAttempts"] == 1


def test_botocore_raises_the_code_of_a_client_error_in_raises(outcome, aws):
    from botocore.exceptions import ClientError

    given = ClientError({"Error": {"Code": "ConditionalCheckFailedException"}}, "PutItem")

    error = outcome(aws("dynamodb"), faults.ErrorReply(status=400, raises=given))

    assert type(error).__name__ == "ConditionalCheckFailedException"


@pytest.mark.parametrize(
    ("status", "name"),
    [(401, "BadCredentialsException"), (404, "UnknownObjectException"), (429, "RateLimitExceededException")],
)  # fmt: skip
def test_pygithub(outcome, status, name):
    import github

    def call(url):
        return github.Github(base_url=url, retry=None).get_repo("a/b").name

    assert type(outcome(call, failing(status))) is getattr(github, name)


@pytest.mark.parametrize(("status", "code"), [(401, "invalid_auth"), (429, "ratelimited")])
def test_slack(outcome, status, code):
    from slack_sdk import WebClient

    def call(url):
        return WebClient("dummy", f"{url}/").chat_postMessage(channel="a", text="hi")

    assert outcome(call, failing(status)).response["error"] == code


def test_twilio(outcome):
    from twilio.rest import Client

    def call(url):
        client = Client("ACdummy", "dummy")
        client.api.base_url = url
        return client.messages.create(to="+15005550006", from_="+15005550006", body="hi")

    error = outcome(call, failing(429))

    assert (type(error).__name__, error.status, error.code) == ("TwilioRestException", 429, 20429)


@pytest.mark.slow
def test_openai(outcome):
    import openai

    def call(url):
        return openai.OpenAI(api_key="dummy", base_url=url, max_retries=0).files.retrieve("f")

    error = outcome(call, failing(429))

    assert (type(error), error.code) == (openai.RateLimitError, "rate_limit_exceeded")


def test_googles_api_core(outcome):
    import requests
    from google.api_core import exceptions

    def call(url):
        sent = requests.get(f"{url}/b/a", headers={"x-goog-api-client": "gl-python"})
        raise exceptions.from_http_response(sent)

    error = outcome(call, failing(429))

    assert type(error) is exceptions.TooManyRequests
    assert error.errors[0]["reason"] == "rateLimitExceeded"


@pytest.mark.parametrize("fault", [faults.ErrorReply(message="Down"), faults.ErrorAsSuccess(message="Down")])  # fmt: skip
def test_gql(outcome, fault):
    import gql
    from gql.transport.requests import RequestsHTTPTransport

    def call(url):
        return gql.Client(transport=RequestsHTTPTransport(url)).execute(gql.gql("{ orders }"))

    assert outcome(call, fault).errors[0]["message"] == "Down"


@pytest.mark.parametrize("fault", [faults.ErrorReply(message="Down"), faults.ErrorAsSuccess(message="Down")])  # fmt: skip
def test_a_json_rpc_error_has_the_id_of_its_call(outcome, fault):
    call = {"jsonrpc": "2.0", "id": "a7", "method": "pay"}

    assert outcome(lambda url: httpx.post(url, json=call).json(), fault) == {
        "jsonrpc": "2.0",
        "id": "a7",
        "error": {"code": -32000, "message": "Down"},
    }


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        (None, "application/json", json.dumps({"error": "Down", "detail": "Down"})),
        ({"code": 7}, "application/json", '{"code": 7}'),
        ("<html>Down</html>", "text/html", "<html>Down</html>"),
    ],
)
def test_the_body_and_headers_can_be_given(outcome, body, kind, text):
    fault = faults.ErrorReply(message="Down", body=body, headers={"X-Trace": "7"})

    got = outcome(lambda url: httpx.get(f"{url}/orders"), fault)

    assert (got.status_code, got.headers["content-type"], got.text) == (503, kind, text)
    assert got.headers["x-trace"] == "7"
