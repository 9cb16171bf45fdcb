"""A reply's finish reason, counts and reasoning, on an endpoint and through litellm."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stand_ins import StandIn, chat, chat_call, claude, converse, gemini, ollama

from corral_nb.background import wait_for
from corral_nb.models.faults import ProviderFault
from corral_nb.models.tokens import count_request
from corral_nb.models.usage import UsageReader

from helpers import make_study, make_suite, serving

REQUEST = {"messages": [{"role": "user", "content": "Weigh it."}]}
CLAUDE, TEXT = "anthropic/claude-sonnet-4-5", {"type": "text", "text": "42"}
ROUTES = pytest.mark.parametrize("name", ["endpoint/m", "openai/gpt-4o"])
PRICE = (1e6, 10e6, 0.1e6)  # A dollar for a token of input.


@pytest.fixture
def server():
    stand_in = StandIn()
    with serving(stand_in.app()) as stand_in.url:
        yield stand_in


def ask(server, name, reply, **options):
    server.replies = [reply]
    return wait_for(server.model(name, **options).complete(REQUEST, draw=0, timeout=60))


def with_upstream(reason, finish="stop"):
    reply = chat(finish=finish)
    reply["choices"][0]["native_finish_reason"] = reason
    return reply


@pytest.mark.parametrize(
    ("name", "reply", "retry"),
    [
        *(
            (name, chat(finish=reason), reason != "novel")
            for name in ("endpoint/m", "openai/m")
            for reason in ("abort", "error", "insufficient_system_resource", "novel")
        ),
        ("endpoint/m", with_upstream("abort"), True),
        ("endpoint/m", {**chat(), "choices": []}, True),
        ("openrouter/a/b", with_upstream("novel", "error"), True),
        ("openrouter/a/b", chat(finish="error"), True),
        (CLAUDE, claude(TEXT, stop="novel"), False),
        ("gemini/gemini-2.5-flash", gemini({"text": "4"}, finish="OTHER"), False),
        ("bedrock/us.amazon.nova-pro-v1:0", converse({"text": "4"}, stop="novel"), False),
        ("ollama_chat/m", {**ollama(), "done_reason": "unload"}, False),
    ],
)
def test_a_reply_that_did_not_end_well_is_paid_for_and_is_no_reply(server, name, reply, retry):
    with pytest.raises(ProviderFault) as raised:
        ask(server, name, reply, price=(0, 1e6))
    assert (raised.value.paid, raised.value.retry) == (10, retry)


@pytest.mark.parametrize("name", ["endpoint/m", "openrouter/a/b"])
@pytest.mark.parametrize(
    ("reply", "cut_off", "status"),
    [
        *((chat(finish=reason), False, "ok") for reason in (None, "eos", "eos_token", "stop_sequence", "repetition")),
        (with_upstream("completed"), False, "ok"),
        (chat(finish="model_length"), True, "ok"),
        (chat(finish="sensitive"), False, "refusal"),
    ],
)
def test_each_providers_word_for_an_ending_is_understood(server, name, reply, cut_off, status):
    completion = ask(server, name, reply)
    assert (completion.cut_off, completion.status) == (cut_off, status)


def usage(prompt, completion, total=None, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total, **more}


REASONED = {"completion_tokens_details": {"reasoning_tokens": 40}}
CACHED = {"prompt_tokens_details": {"cached_tokens": 60}}


@ROUTES
@pytest.mark.parametrize(
    ("counts", "tokens", "dollars"),
    [
        (usage(100, 50, 150, **REASONED, **CACHED), (100, 50), 546),
        (usage(100, 10, 150, **REASONED), (100, 50), 600),
        (usage(100, 10, **REASONED), (100, 50), 600),
        (usage(100, 10, 150), (100, 50), 600),
        (usage(40, 10, **CACHED), (100, 10), 146),
        (usage(90, 10, 160, **CACHED), (150, 10), 196),
        (usage(90, 50, 240, **CACHED, **REASONED), (150, 90), 996),
        (usage(10, 10, 20, cache_read_input_tokens=60, cache_creation_input_tokens=30), (100, 10), 146),
    ],
)
def test_counts_that_stand_apart_are_added(server, name, counts, tokens, dollars):
    completion = ask(server, name, {**chat(), "usage": counts}, price=PRICE)
    assert (completion.input_tokens, completion.output_tokens) == tokens
    assert completion.cost == pytest.approx(dollars)


def test_litellms_price_is_applied_to_the_corrected_counts(server):
    apart = ask(server, "openai/gpt-4o", {**chat(), "usage": usage(40, 10, 150, **CACHED, **REASONED)})
    inside = ask(server, "openai/gpt-4o", {**chat(), "usage": usage(100, 50, 150, **CACHED, **REASONED)})
    assert apart.cost == pytest.approx(inside.cost) and inside.cost > 0


def test_a_server_that_counted_its_cache_apart_is_taken_to_go_on_so():
    reader = UsageReader()
    assert [reader.read(usage(fresh, 1, **CACHED))["input_tokens"] for fresh in (10, 90)] == [70, 150]


@ROUTES
@pytest.mark.parametrize("counts", [None, usage(0, 0, 0), usage(-1, -1, -1)])
def test_a_reply_with_no_counts_costs_our_own(server, name, counts):
    completion = ask(server, name, {**chat("42"), "usage": counts}, price=PRICE)
    assert completion.cost == count_request(REQUEST) + 10
    assert math.isnan(completion.input_tokens) and math.isnan(completion.output_tokens)


def test_writing_to_the_cache_costs_more(server):
    reply = {**claude(TEXT), "usage": {"input_tokens": 20, "output_tokens": 1, "cache_creation_input_tokens": 80}}
    assert ask(server, CLAUDE, reply, price=PRICE).cost == pytest.approx(20 + 80 * 1.25 + 10)
    assert ask(server, CLAUDE, reply).cost == pytest.approx((20 * 3 + 80 * 3.75 + 15) / 1e6)


@given(st.lists(st.none() | st.integers(-5, 200), min_size=6, max_size=6))
def test_the_cache_is_never_more_than_the_input_and_no_count_is_negative(numbers):
    prompt, completion, total, cached, written, reasoning = numbers
    more = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": written}
    counts = usage(prompt, completion, total, completion_tokens_details={"reasoning_tokens": reasoning}, **more)
    read = UsageReader().read(counts)
    assert not any(count < 0 for count in read.values())
    assert not read["cached_tokens"] + read["cache_write_tokens"] > read["input_tokens"]
    assert not read["reasoning_tokens"] > read["output_tokens"]


@pytest.mark.parametrize(
    ("name", "field", "empty"),
    [
        ("endpoint/m", "reasoning_content", ""),
        ("openai/m", "reasoning_content", ""),
        ("endpoint/m", "reasoning_details", []),
        ("openrouter/a/b", "reasoning_details", []),
    ],
)
def test_empty_reasoning_is_sent_back(server, name, field, empty):
    server.replies = [chat_call(**{field: empty}), chat()]
    make_study(server.model(name), make_suite(1), formats="native").run()
    assert server.requests[-1]["messages"][-2][field] == empty
