"""The scrubber hides what was given as a secret, and leaves data alone."""

import functools
import json
import pickle
from urllib.parse import quote

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb import credentials
from corral_nb.credentials import learn_secrets, redact, redact_metadata

from helpers import make_study

KEY = "9f8e7d6c/5b4a+39281706"


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Start anew, as another process would. It is run before each test too."""

    def start_anew():
        monkeypatch.setattr(credentials._met, "values", frozenset())

    start_anew()
    return start_anew


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, KEY) for name in ["LAB_API_KEY", "API_KEY_2", "PGPASSWORD", "HF_TOKEN", "TOKEN", "clientSecret"]),
        ("AWS_BEARER_TOKEN_BEDROCK", KEY),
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
        ("partition_key", "orders_2024_eu_west"),
        ("CACHE_KEY", "orders_2024_eu_west"),
        ("filter", "partition_key=orders_2024_eu_west"),
        ("token", "0x6B175474E89094C44Da98b954EedeAC495271d0F"),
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
    credentials._met.values = frozenset()
    learn_secrets({"api_key": secret})
    assert secret not in redact(before + secret + after)
    assert redact("Add 5 µl of sk-100234 at https://a@b/?key=7") == "Add 5 µl of sk-100234 at https://a@b/?key=7"


def test_metadata_loses_its_passwords_but_a_tool_may_still_return_them():
    metadata = {"token": "ETH", "n_headers": 3, "db": {"password": KEY, "url": "pg://me:pw@host"}}
    assert redact_metadata(metadata) == {**metadata, "db": {"password": "***", "url": "pg://me:***@host"}}
    assert redact(KEY) == KEY


def weather(city: str = "Oslo", api_key: str = KEY) -> str:
    return api_key


def told(city: str = "Oslo", pin: pydantic.SecretStr = pydantic.SecretStr(KEY)) -> str:  # noqa: B008
    return pin.get_secret_value()


def told_by_its_type(city: str = "Oslo", pin: pydantic.SecretStr | None = KEY) -> str:
    return pin


def no_defaults(city, api_key):
    return api_key


SCHEMA = {"name": "weather", "properties": {"city": {"default": "Oslo"}, "api_key": {"default": KEY}}}


@pytest.mark.parametrize(
    "make",
    [
        lambda: cn.tool(weather),
        lambda: cn.tool(told),
        lambda: cn.tool(told_by_its_type),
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


def leak() -> str:
    return f"Got {KEY}"


def repeats_what_it_read(request):
    _, _, *later = request["messages"]
    return later[-1]["content"] if later else json.dumps({"name": "leak", "arguments": {}})


def leaky_study(*tools, prompt="Go.", target="Got", **options):
    suite = cn.Suite("s", tools=[leak, *tools], tasks=[cn.Task(1, prompt, target=target)], scorer=cn.scorers.contains)
    return make_study(cn.Model(repeats_what_it_read, **options), suite, formats="json")


def test_a_secret_belongs_to_the_study_that_met_it():
    for study in (leaky_study(weather), leaky_study(api_key=KEY), leaky_study(extra_headers={"X-Key": KEY})):
        results = study.run()
        transcript = json.dumps(results.transcript(results.trials["key"][0]))
        assert "Got ***" in transcript and KEY not in transcript
    assert leaky_study(prompt=f"Find {KEY}.", target=KEY).run().trials["score"].tolist() == [1]
    assert redact(KEY) == "***"  # As in a view's error.


@pytest.mark.parametrize("part", ["prompt", "target"])
def test_a_task_that_holds_a_secret_stops_the_study(part, monkeypatch):
    with pytest.raises(ValueError, match=f"The {part} of task 1 holds a secret, from one of") as by_model:
        leaky_study(api_key=pydantic.SecretStr(KEY), **{part: f"Use {KEY}."}).run()
    monkeypatch.setenv("LAB_TOKEN", KEY)
    with pytest.raises(ValueError, match="the environment's LAB_TOKEN") as by_variable:
        leaky_study(**{part: f"Use {KEY}."}).run()
    assert KEY not in f"{by_model.value} {by_variable.value}"


def test_documentation_that_holds_another_owners_secret_stops_the_study():
    tool = cn.Tool.from_schema({"name": "sign_in", "description": f"Use {KEY}."}, function=lambda: "")
    with pytest.raises(ValueError, match="The documentation of sign_in holds a secret"):
        leaky_study(tool, api_key=KEY).run()


def test_a_models_key_may_be_a_secret_str():
    model = cn.Model("endpoint/m", api_base="http://127.0.0.1/v1", api_key=pydantic.SecretStr(KEY))
    assert model.backend.headers == {"Authorization": f"Bearer {KEY}"}
