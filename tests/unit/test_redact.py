"""What counts as a secret, and in which forms it is found."""

import base64
import json
import os
from urllib.parse import quote, quote_plus

import pytest
from inprocess import play

from pytest_agentsuite.redact import MASK, Redactor, credentials
from pytest_agentsuite.system.endpoint import Endpoint
from pytest_agentsuite.system.environment import Environment

SECRET = 'fake "pass/wörd" 0123456789+~'

TOKENS = [
    "sk-proj-" + "Ab1" * 12,
    "sk-ant-api03-" + "Ab1" * 12,
    "sk-lf-0a1b2c3d-0000-4000-8000-0a1b2c3d4e5f",
    "sk-" + "0123456789" * 3,
    "ghp_" + "Ab1" * 12,
    "github_pat_" + "Ab1" * 12,
    "glpat-" + "Ab1" * 7,
    "xoxb-" + "12-Ab" * 4,
    "AKIA" + "A1" * 8,
    "AIza" + "Ab1-_" * 7,
    "eyJ" + "hbGc" * 3 + ".eyJ" + "zdWI" * 3 + "." + "Ab1" * 6,
]

ENCODINGS = {
    "plain": lambda text: text,
    "json": json.dumps,
    "json in json": lambda text: json.dumps(json.dumps(text)),
    "repr": repr,
    "url": lambda text: quote(text, safe=""),
    "form": quote_plus,
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "url-safe base64": lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
}


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
@pytest.mark.parametrize("lead", ["", " ", "a\n", "ab:"])
def test_secrets_and_tokens_are_found_in_any_encoding(encode, lead):
    redactor = Redactor([SECRET])
    for secret in (SECRET, *TOKENS):
        text = encode(f"{lead}{secret} and so on")
        assert redactor.finds({"key": [text]}), secret
        assert MASK in redactor.text(text)
        assert not redactor.finds(redactor.text(text))


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("assert 'fake-pass...rd-12345' == 'x'", f"assert '{MASK}...{MASK}' == 'x'"),
        ("value: fake-passw…", f"value: {MASK}…"),
        ("cut: fake-password-1, assword-12345", f"cut: {MASK}, {MASK}"),
        ("postgres://me:hunter2@db/x", f"postgres://{MASK}@db/x"),
        ("db://${USER}:p{a$s'1@db", f"db://{MASK}@db"),
        ("fake-p... ok\n...2345, fak...345", f"{MASK}... ok\n...{MASK}, fak...345"),
        ("a -----BEGIN RSA PRIVATE KEY-----\nMIIE\n", f"a {MASK}"),
    ],
)
def test_parts_of_secrets(text, redacted):
    assert Redactor(["fake-password-12345"]).text(text) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "commit 2d04399ba9236ec0ba59daa9c24224747d84a7cb",
        "task-with-a-long-name-number-12345678",
        "sk-learn-is-a-library-for-machine-learning",
        "write to me@example.org, or see http://example.org:80/a@b",
        "a fake... or not",
        '{"site":"https://example.com","email":"bob@example.com"}',
        '{"url":"http://localhost:8000","email":"bob@example.com"}',
        "http://localhost:8000,bob@example.com https://example.com,mailto:bob@example.com",
        "postgresql://${DB_USER}:${DB_PASSWORD}@db postgresql://app:***@db",
        "mongodb://<username>:<password>@db mysql://user:password@db",
        "https://example.com/sk-hynix-reports-record-profit-2024",
        "https://example.com/sk-Hynix-HBM3E-semiconductors-q3-20241024",
    ],
)
def test_what_only_looks_like_a_secret_stays(text):
    assert Redactor(["real-password-12345"]).text(text) == text


def test_which_variables_are_credentials():
    names = [
        "OPENAI_API_KEY",
        "GH_TOKEN",
        "db_password",
        "AWS_SECRET_ACCESS_KEY",
        "APIKEY",
        "PGPASSWORD",
    ]
    harmless = ["PWD", "OLDPWD", "HOME", "TOKEN_FILE", "KEYBOARD", "SSH_AUTH_SOCK", "MAX_TOKENS"]
    environment = {name: f"value of {name}" for name in names + harmless} | {"SHORT_KEY": "true"}
    assert credentials(environment) == [f"value of {name}" for name in names]


PART = "Dummy/Part+0042="


@pytest.mark.parametrize("late", [False, True], ids=["at the start", "late"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ACME_AUTHORIZATION", f"Bearer {PART}"),
        ("ACME_API_KEYS", f"first-key-0001,{PART}, " + ",".join(f"key-{n:08}" for n in range(40))),
        ("GOOGLE_CREDENTIALS", json.dumps({"id": "project-0001", "a": {"clientSecret": PART}})),
        ("AZURE_STORAGE_CONNECTION_STRING", f"AccountName=project-0001;AccountKey={PART};A=b"),
        ("SITE_COOKIE", f"theme=dark; session={PART}"),
        ("REDIS_URL", f"redis://:{PART}@project-0001:6380"),
        ("DATABASE_URL", f"postgres://project-0001:{quote(PART, safe='')}@db/x"),
    ],
    ids=lambda value: value[:12],
)
def test_a_secret_within_a_variable(monkeypatch, name, value, late):
    early = Environment()
    monkeypatch.setenv(name, value)
    redactor = Redactor(variables=(early if late else Environment()).variables)
    assert redactor.text(f"project-0001 has {PART}.") == f"project-0001 has {MASK}."
    assert redactor.variables_in(PART) == [name]


def test_ordinary_parts_of_variables_are_no_secrets():
    environment = {
        "DATABASE_URL": "postgres://postgres:postgres@localhost",
        "TEST_DATABASE_URL": "postgres://shop_dev1:shop_dev1@localhost",
        "BROKER_URL": "amqp://app:changeme@localhost, amqp://app:${PASSWORD}@localhost",
        "API_URL": "https://localhost:8080/v1/users/@me?version=2024-01-01",
        "SORT_KEYS": "created_at,updated_at",
    }
    assert credentials(environment) == ["created_at,updated_at"]


def test_a_header_is_split_only_after_an_auth_scheme():
    headers = {
        "X-Title": "Acme Assistant",
        "X-Team": "Acme Engineering",
        "X-Access": "Bearer token-one",
        "Authorization": "SSWS token-two",
    }
    assert set(Endpoint("http://127.0.0.1", headers).secrets) == {
        *("Acme Engineering", "Bearer token-one", "token-one", "SSWS token-two", "token-two")
    }


PLANTED, FROM_ENV, SHAPED = "planted-7f3a9c1e5b", "ambient-4d8e2b6a0c", "ghp_" + "Zq9" * 12


def test_no_secrets_names_a_variable_that_was_set_only_during_the_call(root, monkeypatch):
    def agent(task):
        with monkeypatch.context() as patch:
            patch.setenv("LATE_TOKEN", FROM_ENV)
            patch.setenv("SHAPED_KEY", SHAPED)
            patch.setenv("UNUSED_KEY", "never-repeated")
            return {"found": [ENCODINGS["base64"](FROM_ENV), SHAPED]}

    result = play(root, {"secrets": [PLANTED], "expect": {"no_secrets": True}}, agent)
    assert result.brief.reason == (
        "no_secrets: a secret is in the answer: the value of LATE_TOKEN, SHAPED_KEY"
    )
    assert result.shown.output == {"found": [MASK, MASK]}


def test_a_variable_that_keeps_changing_does_not_push_out_the_others(monkeypatch):
    redactor = Redactor(variables=(environment := Environment()).variables)
    monkeypatch.setenv("FIRST_KEY", FROM_ENV)
    monkeypatch.setenv("SESSION_TOKEN", "")
    known = len(environment.variables())
    for number in range(1000):
        os.environ["SESSION_TOKEN"] = f"token-{number:04}"
    assert redactor.text(f"{FROM_ENV} token-0999") == f"{MASK} {MASK}"
    assert len(environment.variables()) == known + 32
