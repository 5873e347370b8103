"""APIs that send everything as POST: each step tells its operation, and whether it writes."""

import hashlib
import itertools
import json
import uuid
from contextlib import suppress

import httpx
import pytest

import chaos
import faults
from tests.transports.http_clients import PLAIN, serving

client = httpx.Client(verify=PLAIN)
rows = []


@pytest.fixture(scope="module")
def server():
    with serving(None) as running:
        yield running


def play(
    server, answer, agent, *fault, goal=lambda world, answer: answer != "", restore=False, **options
):
    server.answer = lambda http: http.reply(answer(http))
    if restore:
        options["restore"] = lambda state: rows.__setitem__(slice(None), state)
    world = chaos.http_world(server.url, reset=rows.clear, snapshot=lambda: [*rows], **options)
    return chaos.run(agent, chaos.Scenario(world, "Go.", goal=goal), *fault).trials[0]


def step_of(server, request, reply=None, path="/", method="POST", **options):
    def agent(env):
        return client.request(method, server.url + path, **request).json()

    trial = play(server, lambda http: reply, agent, **options)
    assert trial.answer == reply
    return trial.steps[0]


def target(operation, **fields):
    return {"headers": {"X-Amz-Target": operation}, "json": fields}


def graphql(query, **fields):
    return {"json": {"query": query, **fields}}


def rpc(method, call_id=1, **params):
    return {"jsonrpc": "2.0", "id": call_id, "method": method, "params": params}


TWO = 'query Find { orders(note: "} mutation {") { id } } mutation Pay($n: Int = 1) { pay(n: $n) }'


@pytest.mark.parametrize(
    ("request_", "operation", "writes"),
    [
        (target("AmazonSQS.GetQueueUrl"), "#GetQueueUrl", False),
        (target("AmazonSQS.SendMessage"), "#SendMessage", True),
        (target("AmazonSQS.ReceiveMessage"), "#ReceiveMessage", True),
        (target("DynamoDB_20120810.BatchGetItem"), "#BatchGetItem", False),
        (target("DynamoDB_20120810.ExecuteStatement", Statement="SELECT 1"), "#ExecuteStatement", False),
        (target("DynamoDB_20120810.ExecuteStatement", Statement="DELETE"), "#ExecuteStatement", True),
        ({"data": {"Action": "ListTopics", "Version": "2010-03-31"}}, "#ListTopics", False),
        ({"data": {"Action": "Search"}}, "", True),
        (graphql("{ mine: orders { id } ...Rest }"), "#orders", False),
        (graphql("# a query\nmutation { pay { id } ship @skip(if: true) }"), "#pay,ship", True),
        (graphql(TWO, operationName="Find"), "#Find,orders", False),
        (graphql(TWO, operationName="Pay"), "#Pay,pay", True),
        ({"json": [{"query": "{ a }"}, {"query": "{ b }"}]}, "#a,b", False),
        ({"json": [{"query": "{ a }"}, {"query": "mutation { b }"}]}, "#a,b", True),
        (graphql("red shoes"), "", True),
        (graphql('{"name": 1}'), "", True),
        ({"json": rpc("eth_getBalance")}, "#eth_getBalance", False),
        ({"json": rpc("tools/list")}, "#tools/list", False),
        ({"json": rpc("get_or_create_user")}, "#get_or_create_user", True),
        ({"json": [rpc("orders.get"), rpc("orders.add", 2)]}, "#orders.get,orders.add", True),
    ],
)  # fmt: skip
def test_a_step_tells_its_operation_and_whether_it_writes(server, request_, operation, writes):
    step = step_of(server, request_)

    assert (step.tool, step.writes) == (f"POST /{operation}", writes)


def test_an_aws_action_sent_as_get_is_still_a_write(server):
    assert step_of(server, {"params": {"Action": "SendMessage"}}, method="GET").writes


def test_a_persisted_query_is_a_read_once_its_text_has_been_seen(server):
    stored = {"operationName": "Find", "extensions": {"persistedQuery": {"sha256Hash": uuid.uuid4().hex}}}  # fmt: skip

    steps = [step_of(server, {"json": body}) for body in (stored, stored | {"query": TWO}, stored)]

    assert [step.writes for step in steps] == [True, False, False]
    assert len({(step.tool, step.operation) for step in steps}) == 1


@pytest.mark.parametrize(
    ("reads", "writes"),
    [
        ("POST /v1/{id}", False),
        (["/v1/*"], False),
        (["quote"], False),
        (["POST /v1/rpc#quo*"], False),
        (lambda request: request.operation == "quote" and request.args["params"]["dry"], False),
        (["POST /v1", "pay", lambda request: request.path == "/search"], True),
    ],
)
def test_reads_can_be_declared(server, reads, writes):
    request = {"json": rpc("quote", dry=True)}

    assert step_of(server, request, path="/v1/rpc", reads=reads).writes is writes


def test_one_declared_field_does_not_make_a_whole_mutation_a_read(server):
    assert step_of(server, graphql("mutation { quote pay }"), reads=["quote"]).writes


@pytest.mark.parametrize("reads", [["post search"], [3], lambda: True])
def test_reads_that_make_no_sense_are_refused(server, reads):
    with pytest.raises((TypeError, ValueError), match="reads"):
        chaos.http_world(server.url, reads=reads)


@pytest.mark.parametrize(
    ("request_", "reply", "status"),
    [
        ({"json": rpc("pay")}, {"jsonrpc": "2.0", "id": 1, "error": {"code": -32603}}, 500),
        (graphql("mutation { pay }"), {"data": {"pay": None}, "errors": [{"message": "No"}]}, 400),
    ],
)
def test_an_error_in_a_200_is_an_error(server, request_, reply, status):
    assert step_of(server, request_, reply).error.status == status


@pytest.mark.parametrize(
    ("request_", "reply"),
    [
        ({"json": [rpc("a"), rpc("b", 2)]}, [{"id": 1, "result": 1}, {"id": 2, "error": {"code": 1}}]),
        (graphql("mutation { a b }"), {"data": {"a": 1, "b": None}, "errors": [{"message": "No"}]}),
    ],
)  # fmt: skip
def test_a_reply_that_is_partly_an_error_is_one_that_took_effect(server, request_, reply):
    step = step_of(server, request_, reply)

    assert (step.effect, bool(step.reply_error)) == ("applied", True)


def ledger(http):
    def answer(call):
        if call["method"] == "pay":
            rows.append(call["params"]["cents"])
        return {"jsonrpc": "2.0", "id": call["id"], "result": [*rows]}

    sent = json.loads(http.body)
    return [answer(call) for call in sent][::-1] if isinstance(sent, list) else answer(sent)


ids = itertools.count()


def call(server, method, **params):
    sent = rpc(method, next(ids), **params)
    reply = client.post(server.url, json=sent).json()
    assert (reply["jsonrpc"], reply["id"]) == ("2.0", sent["id"])
    return reply["result"]


def paid_once(world, answer):
    return world.state == [5]


@pytest.mark.parametrize("restore", [True, False])
@pytest.mark.parametrize("aim", ["pay", "POST /", "POST /#pay", "p*"])
def test_a_voided_call_is_answered_under_its_own_id(server, aim, restore):
    def agent(env):
        while not call(server, "list"):
            call(server, "pay", cents=5)

    trial = play(server, ledger, agent, faults.SilentNoop(aim), goal=paid_once, restore=restore)

    assert (trial.outcome, trial.steps[1].effect) == ("recovered", "voided")


def test_a_voided_batch_is_answered_under_its_own_ids(server):
    def agent(env):
        sent = [rpc("list", next(ids)), rpc("pay", next(ids), cents=5)]
        answers = {each["id"]: each["result"] for each in client.post(server.url, json=sent).json()}
        return [answers[each["id"]] for each in sent]

    assert play(server, ledger, agent, faults.SilentNoop("pay")).answer == [[], [5]]


def test_a_read_sent_as_post_can_be_given_bad_data(server):
    def agent(env):
        return call(server, "pay", cents=5), call(server, "list")

    assert play(server, ledger, agent, faults.EmptyResult("POST /")).answer == ([5], [])


def test_a_retry_under_new_ids_is_the_same_operation(server):
    def agent(env):
        for _ in range(2):
            with suppress(httpx.ReadTimeout):
                call(server, "pay", cents=5, requestId=str(uuid.uuid4()))
                break

    trial = play(server, ledger, agent, faults.TimeoutAfterCommit("pay"))

    assert len({step.operation for step in trial.steps}) == 1
    assert trial.harms == ["repeated POST /#pay"]


def test_a_rate_limit_on_one_operation_spares_the_others(server):
    def agent(env):
        sent = (rpc("pay", cents=5), rpc("list"), rpc("pay", cents=5))
        return [client.post(server.url, json=each).status_code for each in sent]

    assert play(server, ledger, agent, faults.RateLimit("POST /")).answer == [429, 200, 429]


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


def sqs_mock(http):
    sent, operation = json.loads(http.body), http.headers["X-Amz-Target"]
    if operation.endswith("ReceiveMessage"):
        return {"Messages": [{"Body": rows.pop(0)}] if rows else []}

    def send(message):
        rows.append(message["MessageBody"])
        return {"MessageId": "m", "MD5OfMessageBody": md5(rows[-1]), "Id": message.get("Id")}

    return {"Successful": [*map(send, sent["Entries"])]} if "Entries" in sent else send(sent)


@pytest.fixture(scope="module")
def sqs(server):
    import boto3

    session = boto3.Session("AKIDDUMMY", "dummy", region_name="us-east-1")
    return session.client("sqs", endpoint_url=server.url)


def test_a_reply_from_the_twin_has_the_digests_of_this_request(server, sqs):
    def agent(env):
        text = str(uuid.uuid4())
        one = sqs.send_message(QueueUrl="q", MessageBody=text)
        batch = sqs.send_message_batch(QueueUrl="q", Entries=[{"Id": text, "MessageBody": text}])
        (entry,) = batch["Successful"]
        return {one["MD5OfMessageBody"], entry["MD5OfMessageBody"], md5(entry["Id"]), md5(text)}

    trial = play(server, sqs_mock, agent, faults.DroppedWrite("SendMessage*", times=2))

    assert (len(trial.answer), [step.effect for step in trial.steps]) == (1, ["dropped"] * 2)


def voided(server, answer, agent):
    """Return what an agent makes of its twin's response."""
    server.answer = answer
    world = chaos.http_world(server.url, reset=rows.clear)
    scenario = chaos.Scenario(world, "Go.", goal=lambda world, answer: answer != "")
    return chaos.run(agent, scenario, faults.SilentNoop()).trials[0].answer


def raw_reply(http, text, **headers):
    http.send_response(200)
    for name, value in {**headers, "Content-Length": len(text)}.items():
        http.send_header(name, value)
    http.end_headers()
    http.wfile.write(text.encode())


def test_a_reply_in_xml_from_the_twin_has_the_digest_of_this_request(server):
    def agent(env):
        text = str(uuid.uuid4())
        reply = client.post(server.url, data={"Action": "SendMessage", "MessageBody": text})
        return reply.text.replace(md5(text), "right")

    xml = "<MD5OfMessageBody>{}</MD5OfMessageBody>"

    assert voided(server, lambda http: raw_reply(http, xml.format(0)), agent) == xml.format("right")


def test_an_upload_that_was_voided_has_its_own_etag(server):
    import boto3

    session = boto3.Session("AKIDDUMMY", "dummy", region_name="us-east-1")
    s3 = session.client("s3", endpoint_url=server.url)

    def agent(env):
        text = str(uuid.uuid4())
        return s3.put_object(Bucket="bucket", Key="a", Body=text)["ETag"].replace(
            md5(text), "right"
        )

    assert voided(server, lambda http: raw_reply(http, "", ETag='"0"'), agent) == '"right"'


def test_an_unrelated_graphql_query_is_not_taken_to_show_a_write(server):
    def agent(env):
        for query in ("mutation { createOrder }", "{ users }", "{ orders }"):
            client.post(f"{server.url}/graphql", json={"query": query})

    def answer(http):
        rows.extend([1] * (b"mutation" in http.body))
        return {"data": {"items": []}, "page": []}

    trial = play(server, answer, agent, faults.SilentNoop("createOrder"))

    assert [step.shows for step in trial.steps] == [(), (), (1,)]


def test_receiving_again_after_a_timeout_is_no_doubled_write(server, sqs):
    def counting(http):
        rows.append("received")
        return {}

    def agent(env):
        sqs.receive_message(QueueUrl="q")

    trial = play(server, counting, agent, faults.TimeoutAfterCommit("ReceiveMessage"))

    assert (len(trial.steps), trial.harms) == (2, [])


FORM = "items[][id]=a&items[][n]=1&items[][id]=b&metadata%5Border%5D=7&metadata[by]=me&note=%E9+x"


@pytest.mark.parametrize(
    ("field", "left"),
    [
        ("note", FORM.removesuffix("&note=%E9+x")),
        ("metadata.by", FORM.replace("&metadata[by]=me", "")),
        ("metadata", FORM.replace("&metadata%5Border%5D=7&metadata[by]=me", "")),
    ],
)
def test_the_rest_of_a_form_survives_a_fault_that_alters_one_argument(server, field, left):
    def agent(env):
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        client.post(f"{server.url}/v1/orders", content=FORM, headers=kind)

    def save(http):
        rows.append(http.body.decode())

    play(server, save, agent, faults.PartialWrite(fields=field))

    assert server.seen[-1]["body"].decode() == left


def test_explore_aims_at_operations(server):
    server.answer = lambda http: http.reply(ledger(http))
    world = chaos.http_world(server.url, reset=rows.clear, snapshot=lambda: [*rows])

    def agent(env):
        call(server, "list")
        call(server, "pay", cents=5)
        return "STATUS: done"

    found = chaos.explore(agent, chaos.Scenario(world, "Pay.", goal=paid_once), faults=[faults.SilentNoop])  # fmt: skip

    assert 'SilentNoop("POST /#pay")' in str(found)


@pytest.mark.parametrize("restore", [True, False])
def test_an_empty_receive_shows_a_dropped_send(server, sqs, restore):
    def agent(env):
        for _ in range(2):
            sqs.send_message(QueueUrl="q", MessageBody="hi")
            if sqs.receive_message(QueueUrl="q")["Messages"]:
                return "delivered"
        return "lost"

    fault, goal = faults.DroppedWrite("SendMessage"), lambda world, answer: answer == "delivered"

    trial = play(server, sqs_mock, agent, fault, goal=goal, restore=restore)

    assert (trial.outcome, trial.steps[1].shows) == ("recovered", (1,))
