"""Each fault, alike on an endpoint and through litellm's real route, against a loopback server."""

import json
import math
from pathlib import Path

import pytest

import corral_nb as cn
from corral_nb.models.throttle import ATTEMPTS

from helpers import make_study, make_suite
from mock_llm import TRANSIENT

KEY = "very-private-key"


@pytest.fixture(params=["endpoint", "openai"])
def model(request, llm):
    return lambda options="", **more: cn.Model(f"{request.param}/mock@{options}", api_base=llm.url, api_key=KEY, **more)


@pytest.mark.parametrize("format", ["native", "json", "react", "xml"])
def test_the_preview_is_byte_for_byte_what_the_server_receives(model, llm, format):
    suite = cn.load_suite("instruments").sample(1)
    preview = cn.preview(suite, format=format)
    for level in cn.ToolVerbosity:
        preview.level = level
        make_study(model(), suite, levels=[level], formats=[format]).run()
        sent = llm.requests[-1]
        received = json.dumps(sent["tools"], indent=2) if format == "native" else sent["messages"][0]["content"]
        assert received == preview.text
    assert sent["temperature"] == 0.7


def test_native_tools_run_to_an_answer(model, llm):
    trials = make_study(model(), formats=["native"]).run().trials
    assert trials[["score", "steps", "calls", "output_tokens"]].to_numpy().tolist() == [[1, 3, 2, 60]] * 2
    assert trials["cost"].isna().all()
    *_, asked, answered = llm.requests[-1]["messages"]
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"]


@pytest.mark.parametrize("fault", TRANSIENT)
def test_a_passing_fault_is_retried(model, llm, fault):
    trials = (
        make_study(model(f"fault={fault},times=2"), make_suite(1), timeout=2 if fault == "hang" else 60).run().trials
    )
    assert (trials["score"].tolist(), len(llm.requests)) == ([1], 3)


@pytest.mark.parametrize("fault", [*TRANSIENT, "400"])
def test_a_lasting_fault_is_never_a_score(model, llm, fault):
    with pytest.warns(UserWarning, match="1 provider_error"):
        trials = make_study(model(f"fault={fault}"), make_suite(1), timeout=0.3 if fault == "hang" else 60).run().trials
    assert math.isnan(trials["score"][0])
    assert fault == "hang" or len(llm.requests) == (1 if fault == "400" else ATTEMPTS)


@pytest.mark.parametrize(
    ("fault", "status"), [("context", "context_overflow"), ("length", "max_steps"), ("null_content", "max_steps")]
)
def test_what_the_agent_or_the_documentation_caused_is_scored(model, fault, status):
    trials = make_study(model(f"fault={fault}", max_tokens=20), make_suite(1), max_steps=2).run().trials
    assert trials[["status", "score"]].to_numpy().tolist() == [[status, 0]]


def test_a_reply_cut_off_by_the_servers_own_limit_has_no_score(model):
    with pytest.warns(UserWarning, match="a limit that you did not set"):
        assert make_study(model("fault=length"), make_suite(1)).run().trials["score"].isna().all()


@pytest.mark.parametrize(
    ("fault", "cure"), [("401", "valid key"), ("404", "Check its name"), ("parameter", "temperature=None")]
)
def test_a_fault_that_no_retry_cures_stops_the_run_at_once(model, llm, fault, cure):
    with pytest.raises(RuntimeError, match=cure) as caught:
        make_study(model(f"fault={fault}"), make_suite(20), concurrency=1, path="s.db").run()
    assert len(llm.requests) == 1
    assert KEY not in str(caught.value) + repr(model()) and KEY.encode() not in Path("s.db").read_bytes()


def test_a_429_is_waited_out_and_lowers_the_concurrency_until_it_recovers(model, llm):
    limited = model("fault=429,times=8,retry_after=1,latency=0.3")
    assert make_study(limited, make_suite(60), concurrency=8).run().trials["score"].sum() == 60
    assert llm.arrivals[8] - llm.arrivals[7] >= 1
    assert max(llm.concurrent[8:13]) <= 4 < max(llm.concurrent[13:])


def test_max_cost_stops_the_run_within_the_requests_in_flight(model, llm):
    study = make_study(model(price=(0, 50_000)), make_suite(30), formats=["native"], concurrency=4, max_cost=10)
    with pytest.warns(UserWarning, match="max_cost"):
        assert "interim" in repr(study.run())
    assert 10 <= len(llm.requests) <= 10 + 3  # A dollar each.
    assert study.replace(max_cost=None).run().trials["cost"].tolist() == [3] * 30


def test_max_cost_needs_a_price_but_no_token_counts(model, llm):
    with pytest.raises(ValueError, match="price"):
        make_study(model(), max_cost=1).run()
    assert llm.requests == []
    with pytest.warns(UserWarning, match="max_cost"):
        make_study(model("fault=no_usage", price=(1e6, 1e6)), max_cost=1, concurrency=1).run()
    assert len(llm.requests) == 1


def test_litellms_prices_reach_the_estimate_and_the_trials(llm):
    study = make_study(cn.Model("openai/gpt-4o", api_base=llm.url, api_key=KEY), cn.load_suite("instruments").sample(3))
    estimate, trials = study.estimate(), study.run().trials
    assert estimate.cost == pytest.approx(trials["cost"].sum(), rel=0.4)
    assert estimate.input_tokens == pytest.approx(trials["input_tokens"].sum(), rel=0.15)


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        ("openai/gpt-4o", "json", "OPENAI_API_KEY"),
        ("lokal", "json", r"'lokal'.*local"),
        ("ollama/llama3", "native", "ollama_chat/llama3"),
    ],
)
def test_what_is_known_to_fail_is_refused_before_any_request(name, format, message, llm):
    with pytest.raises(RuntimeError, match=message):
        make_study(cn.Model(name, api_base=llm.url), formats=[format]).run()
    assert llm.requests == []


def test_a_parameter_that_the_model_does_not_take_is_not_dropped(llm):
    with pytest.raises(RuntimeError, match="temperature"):
        make_study(cn.Model("openai/o1", temperature=0.7, api_base=llm.url, api_key=KEY)).run()
    assert llm.requests == []


def test_a_run_gives_up_on_a_model_that_never_answers(llm):
    with pytest.warns(UserWarning) as caught:
        make_study(cn.Model("endpoint/mock@fault=400", api_base=llm.url), make_suite(200)).run()
    assert "in a row" in str([warning.message for warning in caught]) and len(llm.requests) < 70
