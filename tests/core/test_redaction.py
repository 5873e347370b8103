"""What counts as a secret, and what must be left alone. Every secret here is made up."""

import dataclasses
import json
from urllib.parse import quote, quote_plus

import httpx
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaos.core import secrets
from chaos.core.copying import clone
from chaos.core.equality import canonical, same
from chaos.core.redaction import excerpt, redact
from chaos.core.values import plain

VALUE = "zq7Lm-invented-41Xw"


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(secrets, "_remembered", {})
    monkeypatch.setattr(secrets, "_variables", {})
    monkeypatch.setattr(secrets, "_environment_read", None)


@pytest.mark.parametrize(
    "name",
    [
        *("OPENAI_API_KEY", "GITHUB_TOKEN", "DB_PASSWORD", "PGPASSWORD", "SECRET_KEY_BASE"),
        *("AWS_SECRET_ACCESS_KEY", "AWS_BEARER_TOKEN_BEDROCK", "GH_PAT", "stripe_secret"),
        *("NEXT_AUTH_SECRET", "PROJECT_API_KEY", "REDIS_CACHE_PASSWORD", "GPG_PASSPHRASE"),
        *("ISSUE_TRACKER_TOKEN", "CI_PROJECT_TOKEN"),
    ],
)
def test_a_secret_looking_variable_is_redacted(monkeypatch, name):
    monkeypatch.setenv(name, VALUE)

    assert redact(f"bad key {VALUE}.") == "bad key [redacted]."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_TOKENS", "100000000"),
        ("TOKEN_LIMIT", "100000000"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-Xa81/agent.4411"),
        ("TLS_KEY_FILE", "certs/server-2.key"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/ci/account-1.json"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "account-1.json"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("OPENAI_API_KEY", "unused"),
        ("TOKEN_URL", "https://login.test/oauth2/token"),
        ("STRIPE_PUBLISHABLE_KEY", "pk_test_12345678"),
        ("TOKEN_ENCODING", "cl100k_base"),
        ("AUTH_SERVICE", "billing-api"),
        ("KEY_VAULT", "prod-east"),
        ("JIRA_PROJECT_KEY", "SHOP2026"),
        ("BUILD_CACHE_KEY", "linux-py311"),
        ("KEYBOARD_LAYOUT", "us-international"),
        ("GIT_AUTHOR_EMAIL", "ada@example.test"),
    ],
)
def test_an_ordinary_variable_is_left_alone(monkeypatch, name, value):
    monkeypatch.setenv(name, value)

    assert redact(f"saw {value} here") == f"saw {value} here"


@pytest.mark.parametrize(
    "setting", ["host=db user=app password=@@", "AccountName=shop;AccountKey=@@;Port=1"]
)
def test_only_the_secret_of_a_connection_string_is_redacted(monkeypatch, setting):
    monkeypatch.setenv("SHOP_DSN", text := setting.replace("@@", VALUE))

    assert redact(text) == setting.replace("@@", "[redacted]")


def test_a_password_may_start_as_a_placeholder_does():
    assert redact({"password": "$ecret-99x"}) == {"password": "[redacted]"}
    for placeholder in ("$DB_PASSWORD_2", "${db.password}", "%(password)s", "%DB_PASSWORD%"):
        assert redact({"password": placeholder}) == {"password": placeholder}


def test_only_the_password_of_a_database_url_is_a_secret(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://app:s3cr%40t-pass@db.test/shop")

    assert redact("db.test refused s3cr@t-pass") == "db.test refused [redacted]"


@pytest.mark.parametrize(
    "spell", [json.dumps, repr, quote, quote_plus, lambda text: json.dumps(json.dumps(text))]
)
def test_an_escaped_secret_is_redacted(monkeypatch, spell):
    monkeypatch.setenv("APP_SECRET", secret := 'pä"ss\\wo rd/+=9-tail')

    assert redact(spell(secret)).strip("\"'\\") == "[redacted]"


@pytest.mark.parametrize(
    ("cut", "shown"),
    [
        (f"'{VALUE[:8]}...{VALUE[-7:]}'", "'[redacted]...[redacted 2]'"),
        (f"key {VALUE[:14]}", "key [redacted]"),
        (f"{VALUE[-13:]} was refused", "[redacted] was refused"),
    ],
)
def test_a_secret_that_was_cut_short_is_redacted(monkeypatch, cut, shown):
    monkeypatch.setenv("APP_TOKEN", VALUE)

    assert redact(cut) == shown


def test_an_excerpt_is_redacted_before_it_is_cut(monkeypatch):
    monkeypatch.setenv("APP_TOKEN", VALUE)

    assert excerpt([VALUE], 7) == "['[reda"


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer @@",
        "> authorization: Basic @@\r\n> accept: */*",
        "curl -H 'X-Api-Key: @@' https://shop.test",
        "Cookie: session=@@",
        "Set-Cookie: session=@@; Path=/",
        "{'Authorization': 'Bearer @@'}",
        "{'Authorization': '@@'}",
        '"{\\"x-goog-api-key\\": \\"@@\\"}"',
        '"Host: a\\nAuthorization: Token @@\\nAccept: b"',
        "[(b'host', b'a'), (b'x-api-key', b'@@')]",
        "Client(api_key='@@', retries=2)",
        "the header was Bearer @@.",
        "https://ada:@@@shop.test/orders",
        "https://@@@github.test/a/b.git",
        "redis://:@@@cache.test:6379",
        "https://shop.test/mcp?key=@@",
        "https://shop.test/callback#access_token=@@",
        "client_secret=@@&grant_type=client_credentials",
        "for url 'https://shop.test/?page=2&access_token=@@&x=1'",
        "https://bucket.test/a?X-Amz-Signature=@@",
        '"https:\\/\\/ada:@@@shop.test"',
        "/login?next=https%3A%2F%2Fshop.test%2F%3Fapi_key%3D@@%26page%3D2",
        "/login?next=https%3A%2F%2Fada%3A@@%40shop.test",
        "npx server --api-key @@ --verbose",
        "['server', '--token', '@@']",
        "HOME=/root\nSTRIPE_SECRET_KEY=@@\n",
        "Log in with user=ada password=@@ and look.",
        "Use api_key=@@, please",
        "db:\n  password: @@\n",
        "My API key is @@.",
        "The password for the staging database is @@",
        "**Password:** `@@`",
        "sign in as ada with password @@",
        "Server=db;Pwd=@@;Port=1",
    ],
)
def test_a_credential_in_text_is_redacted(text):
    assert redact(text.replace("@@", VALUE)) == text.replace("@@", "[redacted]")


@pytest.mark.parametrize(
    "value",
    [
        "https://shop.test/orders?page_token=CiAKGjBpNDd2Nmp2&pageToken=CiAKGjBpNDd2Nmp2",
        "https://shop.test/orders?idempotency_key=8f14e45f-ceea-467f&next_token=8f14e45fceea",
        "https://tracker.test/issue?key=PROJ-123&sort_key=created_at_desc",
        "ssh://git@github.test/a/b.git and ada@example.test",
        "Authorization: denied by the bank",
        "Send a Bearer token in the Authorization header.",
        'headers = {"Authorization": f"Bearer {token}"}',
        'client = Client(api_key=os.environ["API_KEY"], password=settings.db_password)',
        '{"required": ["password", "first_name"]}',
        "def login(user: str, password: str, api_key: SecretStr, secret: bytes = None):",
        "connect(user=name, password=entered)\npassword = getpass()\nself.password = word",
        "The API key is `settings.api_key`.\n    password=cast(\n",
        "The password is incorrect. Password: required. Your password was reset 2024-01-01.",
        "password authentication failed; the API key is missing; the access token has expired",
        "3 passed, pass=10, the primary key is order-2024-1, task-1234567890-ABCDEFGHIJKLMNOP",
        f"task-{'0a1b' * 8} disk-{'0a1b' * 8} sk-learn-{'0a1b' * 10} sk-learn-Pipeline-version-2",
        "sk-image-segmentation-tutorial-2024 sk-bratislava-warehouse-000123",
        {"Idempotency-Key": "8f14e45f-ceea-467f", "idempotency_key": "8f14e45f-ceea-467f"},
        {"key": "order-2024-000123", "token": "tok_visa_4242", "next_page_token": "CiAKGjBpNDd2"},
        {"authorization": "auth_1042", "cookie": "chocolate chip", "password": "required"},
        ["Authorization", "Content-Type"],
    ],
)
def test_what_only_resembles_a_credential_is_left_alone(value):
    assert redact(value) == value


@pytest.mark.parametrize(
    "headers",
    [
        {"Authorization": f"Bearer {VALUE}"},
        {"x-api-key": [VALUE]},
        [("Accept", "*/*"), ("X-Api-Key", VALUE)],
        [(b"authorization", f"Bearer {VALUE}".encode())],
        [{"name": "Cookie", "value": f"sid={VALUE}"}],
    ],
)
def test_a_credential_in_headers_is_redacted_also_where_it_is_repeated(headers):
    redacted = redact({"sent": headers, "error": f"{VALUE} has expired"})

    assert VALUE not in str(redacted)
    assert redacted["error"] == "[redacted] has expired"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("Use password=@@ to sign in.", "hunter2"),
        ("Use password=@@ to sign in.", "swordfish"),
        ("My password is @@.", "swordfish"),
        ('The passphrase is "@@", as before.', "open sesame"),
        ("Passcode: @@", "4821"),
        ('{"content": "password=@@"}', "hunter2"),
        ("Use password=@@ to sign in.", "correct_horse"),
        ("Use password=@@ to sign in.", "Winter.Sun24"),
        ("Try @@ instead.", "sk-" + "Made0Up" * 4),
        ("Try @@ instead.", "sk-" + "0a1b" * 8),
        ("Try @@ instead.", "sk-or-v1-" + "0a1b" * 16),
        ("Try @@ instead.", "sk-lf-0a1b0a1b-" + "0a1b-" * 3 + "0a1b" * 3),
        ("Try @@ instead.", "sk-" + "made0up" * 6),
        ("Try @@ instead.", "gsk_" + "Made0Up" * 7),
        ("Try @@ instead.", "ghp_" + "Made0Up" * 5),
        ("Try @@ instead.", ".".join(["eyJ" + "Made0Up" * 3] * 3)),
    ],
)
def test_a_secret_in_prose_is_redacted(text, secret):
    assert redact(text.replace("@@", secret)) == text.replace("@@", "[redacted]")


def test_each_of_many_credentials_is_redacted_where_it_is_repeated():
    users = [{"password": f"pw-{n}-invented", "log": f"sent pw-{n}-invented"} for n in range(300)]

    assert "invented" not in str(redact(users))


class Session:
    def __init__(self, token):
        self.credential = token


class Named(Session):
    def __repr__(self):
        return "Named(shop)"


@dataclasses.dataclass
class Login:
    user: str
    pin: str = dataclasses.field(repr=False)


class Account(pydantic.BaseModel):
    user: str
    pin: str = pydantic.Field(repr=False)


HIDING = [
    (pydantic.SecretStr, "[redacted]"),
    (lambda text: pydantic.SecretBytes(text.encode()), "[redacted]"),
    (lambda text: httpx.Cookies({"sid": text}), {"sid": "[redacted]"}),
    (Session, "<Session>"),
    (Named, "Named(shop)"),
    (lambda text: Login("ada", text), {"user": "ada", "pin": "[redacted]"}),
    (lambda text: Account(user="ada", pin=text), {"user": "ada", "pin": "[redacted]"}),
]


@pytest.mark.parametrize(("make", "shown"), HIDING)
def test_an_object_is_stored_by_what_it_shows(make, shown):
    assert redact([make("x1")]) == redact(clone(plain(plain([make("x1")])))) == [shown]


@pytest.mark.parametrize("make", [make for make, _ in HIDING])
def test_objects_compare_by_their_insides_before_and_after_redaction(make):
    first, other, again = redact([make("x1"), make("x2"), make("x1")])

    assert same(make("x1"), make("x1"))
    assert canonical(make("x1")) != canonical(make("x2"))
    assert first == again != other


PIECES = ["Authorization", "Bearer", "key", "?", "=", ": ", "'", "\\", "://", "@", ",", " ", VALUE]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2)).map("".join))
def test_a_known_secret_never_survives_whatever_surrounds_it(text):
    secrets.remember([VALUE])

    assert VALUE not in str(redact([text, {text: text}]))
