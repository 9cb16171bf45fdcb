"""The scrubber hides what was given as a secret, and leaves data alone."""

import functools
import json
import pickle
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb import credentials
from corral_nb.credentials import learn_secrets, redact, redact_metadata

KEY = "9f8e7d6c/5b4a+39281706"


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Start anew, as another process would. It is run before each test too."""

    def start_anew():
        monkeypatch.setattr(credentials, "_known", type(credentials._known)())

    start_anew()
    return start_anew


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, KEY) for name in ["LAB_API_KEY", "API_KEY_2", "PGPASSWORD", "HF_TOKEN", "STRIPE_KEY", "clientSecret"]),
        ("DATABASE_URL", f"postgres://me:{quote(KEY, safe='')}@host/db"),
        ("ENDPOINT", f"https://host/v1?units=si&key={quote(KEY, safe='')}"),
        ("HEADERS", json.dumps({"Authorization": f"Bearer {KEY}"})),
        ("X-Lab", f"Bearer {KEY}"),
        ("CONNECTION", f"Server=host;Password={KEY};Pooling=true"),
    ],
    ids=lambda text: text[:8],  # pytest puts a test's id in the environment.
)
def test_a_secret_in_the_environment_is_hidden_in_every_spelling(name, value, monkeypatch):
    assert redact(KEY) == KEY
    monkeypatch.setenv(name, value)
    spellings = [KEY, quote(KEY, safe=""), KEY.replace("/", "\\/")]
    assert redact(" and ".join(spellings)) == "*** and *** and ***"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAX_TOKENS", "40960000"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("API_KEY", "x-1"),
        ("secret", "exampleSecretKey"),
        ("api_key", "YOUR_API_KEY_HERE"),
        ("password", "<the password>"),
        ("SECRET_NAME", "orders-db-2"),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__),
        ("secretary", "Ann Smith-Lee"),
        ("sort_key", "last_modified_time"),
        ("issue_key", "PROJ-1234"),
        ("key", "reports/2024/summary.csv"),
        ("token", "ETH-USDC"),
        ("eos_token", "<|endoftext|>"),
        ("colour", "sk-100234abcdef100234abcdef"),
    ],
)
def test_a_setting_that_is_no_secret_stays(name, value):
    learn_secrets({name: value})
    assert redact(f"Found {value}.") == f"Found {value}."


def test_a_plain_password_is_hidden_only_in_its_address():
    learn_secrets({"url": "postgres://postgres:postgres@db"})
    assert redact("postgres://postgres:postgres@db runs postgres") == "postgres://postgres:***@db runs postgres"


@given(st.text(), st.text(), st.text(st.characters(categories=["L", "N", "P"], exclude_characters="*"), min_size=16))
def test_only_the_secret_changes(before, after, secret):
    credentials._known = type(credentials._known)()
    learn_secrets({"api_key": secret})
    assert secret not in redact(before + secret + after)
    assert redact("Add 5 µl of sk-100234 at https://a@b/?key=7") == "Add 5 µl of sk-100234 at https://a@b/?key=7"


def test_metadata_loses_its_passwords_but_a_tool_may_still_return_them():
    metadata = {"token": "ETH", "n_headers": 3, "db": {"password": KEY, "url": "pg://me:pw@host"}}
    assert redact_metadata(metadata) == {**metadata, "db": {"password": "***", "url": "pg://me:***@host"}}
    assert redact(KEY) == KEY


def weather(city: str = "Oslo", api_key: str = KEY) -> str:
    return api_key


def no_defaults(city, api_key):
    return api_key


SCHEMA = {"name": "weather", "properties": {"city": {"default": "Oslo"}, "api_key": {"default": KEY}}}


@pytest.mark.parametrize(
    "make",
    [
        lambda: cn.tool(weather),
        lambda: cn.tool(weather, hidden_args=["api_key"]),
        lambda: cn.tool(functools.partial(weather, api_key=KEY)),
        lambda: cn.Tool.from_schema(SCHEMA, function=no_defaults),
    ],
)
def test_a_secret_default_is_used_but_never_shown_even_on_a_worker(make, forget):
    tool = make()
    shown = json.dumps(tool.schema("full"))
    assert "Oslo" in shown and KEY not in shown and "***" not in shown
    assert tool.bind({}, {})() == KEY
    sent = pickle.dumps(tool.secrets)
    forget()
    assert redact(KEY) == KEY
    pickle.loads(sent)
    assert redact(KEY) == "***"
