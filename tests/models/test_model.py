"""A model's identity, record, price and secrets."""

import asyncio
import dataclasses
import json
import os
import subprocess
import sys
import time
from urllib.parse import quote_plus

import pytest

import corral_nb as cn
from corral_nb.background import submit
from corral_nb.credentials import redact_error
from corral_nb.models import throttle
from corral_nb.models.completion import Completion
from corral_nb.models.faults import ProviderFault, RateLimited, TimedOut

from helpers import make_study, make_suite

URL = "http://127.0.0.1:9/v1"  # Nothing is sent there.
REQUEST = {"messages": [{"role": "user", "content": "Hello"}]}
SECRET = "Zq9/SECRET+77"


@pytest.mark.parametrize("name", ["endpoint/m", "openai/m"])
@pytest.mark.parametrize(
    ("options", "counts"),
    [
        (lambda value: {"api_base": f"{URL}?deployment={value}"}, True),
        (lambda value: {"extra_headers": {"X-Route-Model": value}}, True),
        (lambda value: {"api_base": f"{URL}?api-key={value}"}, False),
        (lambda value: {"api_base": URL.replace("//", f"//me:{value}@")}, False),
        (lambda value: {"extra_headers": {"Helicone-Auth": value, "Ocp-Apim-Subscription-Key": value}}, False),
        (lambda value: {"api_key": value}, False),
    ],
)
def test_the_route_tells_models_apart_and_a_key_does_not(name, options, counts):
    values = ("first-value", "second-value")
    one, other = (
        json.dumps(cn.Model(name, **{"api_base": URL, **options(value)}).backend.identity()) for value in values
    )
    assert (one != other) == counts
    assert values[0] not in one


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": SECRET},
        {"extra_headers": {"X-Anything": SECRET}},
        {"extra_body": {"api_key": SECRET}},
        {"extra_body": {"data_sources": [{"authentication": {"key": SECRET}}]}},
        {"api_base": f"{URL}?code={quote_plus(SECRET)}"},
    ],
)
def test_no_secret_is_shown_or_recorded(options):
    model = cn.Model("endpoint/m", **{"api_base": URL, **options})
    assert "SECRET" not in repr(model) + json.dumps(model.record())


@pytest.mark.parametrize("name", ["endpoint", "openai"])
def test_a_key_longer_than_the_message_is_redacted(name, llm):
    model = cn.Model(f"{name}/mock@fault=401", api_base=llm.url, api_key="eyJ" + "abcdefghij" * 200)
    with pytest.raises(RuntimeError, match="valid key") as caught:
        make_study(model, make_suite(1)).run()
    assert "abcdefghij" not in str(caught.value)


@pytest.mark.parametrize("spell", [str, lambda key: key[:30], lambda key: key.replace("/", "\\/"), quote_plus])
def test_a_key_is_redacted_however_the_server_spells_it(spell):
    key = "Xw3/LONGER+55" * 4
    assert redact_error(f"Bad key {spell(key)} here", [key]) == "Bad key *** here"


def test_a_record_is_plain_data_and_needs_no_litellm():
    code = (
        "import json, sys, corral_nb as cn\n"
        f"models = cn.Model('endpoint/m', api_base={URL!r}, price=(2, 8), top_p=0.5), cn.Model('local'), cn.Model(str)\n"
        "print(json.dumps([model.record() for model in models])); assert 'litellm' not in sys.modules"
    )
    endpoint, local, function = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert endpoint == {
        "label": "endpoint/m",
        "name": "endpoint/m",
        "api_base": URL,
        "parameters": {"temperature": 0.7, "top_p": 0.5},
        "price": [2, 8],
        "list_price": [2, 8, 2],
    }
    assert (local["list_price"], function["name"], function["list_price"]) == ([0, 0, 0], None, None)


def test_a_models_code_reads_its_secrets_from_the_environment(monkeypatch):
    model = cn.Model("endpoint/m", api_base=URL, api_key=SECRET, extra_headers={"X-Auth": f"Bearer {SECRET}"}, top_k=3)
    assert model.code() is None
    with pytest.raises(ValueError, match="real one"):
        eval(repr(model))
    monkeypatch.setenv("MY_LAB", SECRET)
    assert (
        "SECRET" not in model.code()
        and eval(model.code(), {"cn": cn, "os": os}).backend.headers == model.backend.headers
    )


@pytest.mark.parametrize("options", [{}, {"temperature": None, "price": (1, 2), "label": "mine", "max_tokens": 9}])
def test_a_record_gives_the_model_back(options):
    record = cn.Model("endpoint/m", api_base=URL, **options).record()
    assert cn.Model.from_record(record).record() == record
    with pytest.raises(ValueError, match="function"):
        cn.Model.from_record(cn.Model(str).record())


def test_the_throttle_says_why_it_waits(monkeypatch):
    monkeypatch.setattr(throttle, "SLOW_REPLY_SECONDS", 0)
    monkeypatch.setattr(throttle, "FIRST_DELAY_SECONDS", 0.02)
    pace, faults, reasons = throttle.Throttle(1), [RateLimited("Slow down", 0.05), ProviderFault("Overloaded")], []

    async def request():
        reasons.append(pace.waiting)
        asyncio.get_running_loop().call_soon(lambda: reasons.append(pace.waiting))
        if faults:
            raise faults.pop(0)

    asyncio.run(pace.send(request))
    assert reasons[0].startswith("no reply") and reasons[1].startswith("rate limited") and "Overloaded" in reasons[3]
    assert pace.waiting is None


def test_reuse_is_for_functions_alone():
    assert cn.Model(str).reuse is None and repr(cn.Model(str, reuse=True)) == "cn.Model(str, reuse=True)"
    with pytest.raises(ValueError, match="is a function"):
        cn.Model("local", reuse=False)


@pytest.mark.parametrize("name", ["endpoint/mock@fault=hang", "openai/mock@fault=hang", lambda request: time.sleep(1)])
def test_a_reply_that_comes_too_late_is_a_timeout_on_every_route(name, llm):
    with pytest.raises(TimedOut):
        submit(cn.Model(name, api_base=llm.url, api_key=SECRET).complete(REQUEST, draw=0, timeout=0.2)).result()


@pytest.mark.parametrize("route", ["endpoint", "openai"])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"temperature": 0.2, "max_completion_tokens": 9}),
        ({"temperature": 1, "max_tokens": 50}, {"temperature": 1, "max_tokens": 50}),
        ({"temperature": None}, {"max_completion_tokens": 9}),
    ],
)
def test_a_requests_own_parameters_win_over_defaults_and_lose_to_the_users(route, given, expected, llm):
    passed_on = {"response_format": {"type": "json_object"}, "stop": ["END"]}
    request = {**REQUEST, "temperature": 0.2, "max_completion_tokens": 9, **passed_on}
    model = cn.Model(f"{route}/mock", api_base=llm.url, api_key=SECRET, **given)
    submit(model.complete(request, draw=0, timeout=60)).result()
    assert llm.requests == [{"model": "mock", **REQUEST, **passed_on, **expected}]


def test_cached_input_has_its_own_price():
    model = cn.Model(str, price=(2, 8, 0.5))
    assert model.cost(3e6, 1e6, cached_tokens=2e6) == 2 + 8 + 1
    assert model.cost(3e6, 1e6, cached_tokens=float("nan")) == 6 + 8


@pytest.mark.parametrize("price", [3, (1,), (1, 2, 3, 4), (1, -2), ("1", "2"), (1, float("nan"))])
def test_a_bad_price_is_refused(price):
    with pytest.raises(ValueError, match="million"):
        cn.Model(str, price=price)


def test_an_overflow_is_a_completion_that_survives_json(llm):
    model = cn.Model("openai/mock@fault=context", api_base=llm.url, api_key=SECRET, price=(1, 1))
    completion = asyncio.run(model.complete(REQUEST, draw=0, timeout=60))
    assert (completion.status, completion.cost) == ("context_overflow", 0)
    assert Completion(**json.loads(json.dumps(dataclasses.asdict(completion)))) == completion


def test_a_result_that_starts_like_an_error_is_no_error():
    def read_log() -> str:
        return "Error: disk full"

    seen = []

    def model(request):
        seen.append(request["messages"][-1]["content"])
        return ['{"name": "read_log", "arguments": {}}', '{"name": "read_log', "42"][len(seen) - 1]

    make_study(model, make_suite(1, tools=[read_log])).run()
    assert "Mend the call" not in seen[1] and "Mend the call" in seen[2]


def test_an_agent_given_as_a_model_is_named_by_its_type_with_the_cure():
    with pytest.raises(TypeError, match=r"^A dict is no model.*agent="):
        cn.Model({"instructions": "Be helpful. " * 300})
