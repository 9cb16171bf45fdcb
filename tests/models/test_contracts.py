"""Each provider's own wire format, through real litellm, against a loopback stand-in."""

import json
from typing import Annotated, Literal

import pydantic
import pytest
from stand_ins import (
    ARGUMENTS,
    NAME,
    SIGNATURE,
    StandIn,
    chat,
    chat_call,
    claude,
    converse,
    error,
    gemini,
    ollama,
    responses,
    responses_message,
)

import corral_nb as cn
from corral_nb.agent.formats.registry import FORMATS
from corral_nb.background import submit
from corral_nb.models.faults import AgentFault, ModelError, ProviderFault, RateLimited, classify

from helpers import make_study, make_suite, serving, weigh

CLAUDE, BEDROCK = "anthropic/claude-sonnet-4-5", "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0"
GEMINI, CODEX, OLLAMA = "gemini/gemini-2.5-flash", "openai/gpt-5-codex", "ollama_chat/qwen3"
TOOL = cn.tool(weigh, name="lab.weigh")
REQUEST = {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weigh the pear."}]}
DETAILS = [{"type": "reasoning.encrypted", "data": SIGNATURE}]

# The route, the call, the answer, and what the second request must hold: reasoning, the result, and our additions.
CONTRACTS = {
    "openai/gpt-5": ("/chat/completions", chat_call(), chat(), ['"content": "42"', '"tool_call_id": "call_1"']),
    CODEX: (
        "/responses",
        responses(
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE},
            {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": NAME, "arguments": '{"item":"pear"}'},
        ),
        responses_message({"type": "output_text", "text": "42", "annotations": []}),
        [f'"encrypted_content": "{SIGNATURE}"', '"function_call_output"', '"strict": false'],
    ),
    CLAUDE: (
        "/v1/messages",
        claude(
            {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE},
            {"type": "tool_use", "id": "toolu_1", "name": NAME, "input": ARGUMENTS},
            stop="tool_use",
        ),
        claude({"type": "text", "text": "42"}),
        [f'"signature": "{SIGNATURE}"', '"tool_use_id": "toolu_1"', '"cache_control": {"type": "ephemeral"}'],
    ),
    "gemini/gemini-3.8-flash": (
        ":generateContent",
        gemini({"functionCall": {"name": NAME, "args": ARGUMENTS}, "thoughtSignature": SIGNATURE}),
        gemini({"text": "Maybe 41.", "thought": True}, {"text": "42"}),
        [f'"thoughtSignature": "{SIGNATURE}"', '"function_response"'],
    ),
    BEDROCK: (
        "/converse",
        converse(
            {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": SIGNATURE}}},
            {"toolUse": {"toolUseId": "tooluse_1", "name": NAME, "input": ARGUMENTS}},
            stop="tool_use",
        ),
        converse({"text": "42"}),
        [f'"signature": "{SIGNATURE}"', '"toolResult"', '"cachePoint"'],
    ),
    "openrouter/anthropic/claude-sonnet-4.5": (
        "/chat/completions",
        chat_call(reasoning="Hm.", reasoning_details=DETAILS),
        chat(),
        [f'"reasoning_details": {json.dumps(DETAILS)}', '"tool_call_id": "call_1"', '"cache_control"'],
    ),
    "endpoint/gateway": (
        "/chat/completions",
        chat_call(reasoning_details=DETAILS),
        chat(),
        [f'"reasoning_details": {json.dumps(DETAILS)}', '"tool_call_id": "call_1"'],
    ),
    OLLAMA: (
        "/api/chat",
        ollama("", thinking="Hm.", tool_calls=[{"function": {"name": NAME, "arguments": ARGUMENTS}}]),
        ollama(),
        ['"thinking": "Hm."', '"role": "tool", "content": "42"', '"truncate": false', '"shift": false'],
    ),
}


@pytest.fixture
def provider(monkeypatch):
    stand_in = StandIn()
    with serving(stand_in.app()) as stand_in.url:
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("OLLAMA_API_BASE", stand_in.url)  # litellm looks models up there, whatever api_base says.
        yield stand_in


def run(model):
    suite = make_suite(1, tools=[TOOL], scorer=cn.scorers.exact)
    return make_study(model, suite, formats=["native"], max_steps=2).run().trials.iloc[0]


def complete(model):
    return submit(model.complete(REQUEST, draw=0, timeout=60)).result()


@pytest.mark.parametrize("name", CONTRACTS)
def test_a_native_trial_of_two_steps(name, provider):
    route, *provider.replies, expected = CONTRACTS[name]
    trial = run(provider.model(name, **({"reasoning_effort": "low"} if name in (CLAUDE, BEDROCK) else {})))
    assert trial[["score", "steps", "calls", "errors", "input_tokens"]].tolist() == [1, 2, 1, 0, 200]
    assert [path.endswith(route) for path in provider.paths] == [True, True]
    first, second = map(json.dumps, provider.requests)
    shown = TOOL.schema("brief")
    assert json.dumps(shown["description"]) in first and "What to weigh." in first and '"required": ["item"]' in first
    assert [part for part in expected if part not in second] == [] and "lab.weigh" not in first + second
    assert "provider_specific_fields" not in second


@pytest.mark.parametrize("name", [name for name in CONTRACTS if name != OLLAMA])
def test_cached_and_reasoning_tokens_are_counted_and_priced(name, provider):
    provider.replies = [CONTRACTS[name][2]]
    completion = complete(provider.model(name, price=(2e6, 3e6, 1e6)))
    assert (completion.input_tokens, completion.cached_tokens, completion.output_tokens) == (100, 60, 10)
    assert completion.reasoning_tokens == (0 if name in (CLAUDE, BEDROCK) else 4)
    assert completion.cost == 40 * 2 + 60 * 1 + 10 * 3


def test_litellms_price_has_the_caches_discount(provider):
    provider.replies, model = [CONTRACTS[CLAUDE][2]], provider.model(CLAUDE)
    assert complete(model).cost == pytest.approx(model.cost(100, 10, cached_tokens=60)) and model.list_price[2] < 1


@pytest.mark.parametrize(
    ("name", "options", "is_sent"),
    [
        ("openai/gpt-4o", {}, True),
        ("openai/gpt-5", {}, False),
        ("openai/o3", {}, False),
        ("openai/gpt-5.1", {}, True),
        ("openai/gpt-5.1", {"reasoning_effort": "low"}, False),
        (CLAUDE, {}, True),
        (CLAUDE, {"reasoning_effort": "low"}, False),
        (CLAUDE, {"top_p": 0.9}, False),
        ("anthropic/claude-opus-4-7", {}, False),
        ("moonshot/kimi-k2.5", {}, False),
        (CLAUDE, {"reasoning_effort": "low", "temperature": 0.7}, True),
    ],
)
def test_the_default_temperature_goes_only_to_models_that_take_one(name, options, is_sent, provider):
    model = provider.model(name, **options)
    assert ("temperature" in model.record()["parameters"]) == is_sent
    model.prepare(native=False)


@pytest.mark.parametrize("name", ["openai/gpt-5", "moonshot/kimi-k2.5"])
def test_a_temperature_that_the_user_gave_is_never_dropped(name, provider):
    with pytest.raises(RuntimeError, match="temperature"):
        provider.model(name, temperature=0.7).prepare(native=False)


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        (CLAUDE, claude({"type": "text", "text": "42"}, stop="refusal")),
        (GEMINI, gemini(finish="SAFETY")),
        (GEMINI, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": {"promptTokenCount": 5}}),
        (BEDROCK, converse({"text": "42"}, stop="guardrail_intervened")),
        (CODEX, {**responses(), "status": "incomplete", "incomplete_details": {"reason": "content_filter"}}),
        ("openai/gpt-4o", chat(None, refusal="No.")),
        ("openai/gpt-4o", error(400, "The response was filtered.", code="content_filter")),
        ("endpoint/m", chat("42", "content_filter")),
        ("openrouter/openai/gpt-4o", error(403, 'Your input was flagged for "illicit".', code=403)),
    ],
)
def test_a_refusal_is_scored_once_as_a_kind_of_its_own(name, reply, provider):
    provider.replies = [reply]
    assert run(provider.model(name))[["status", "score"]].tolist() == ["refusal", 0] and len(provider.requests) == 1


@pytest.mark.parametrize(
    ("name", "broken", "answer"),
    [
        ("groq/llama-3.3-70b-versatile", error(400, "Failed to call a function.", code="tool_use_failed"), chat()),
        (GEMINI, gemini(finish="MALFORMED_FUNCTION_CALL"), gemini({"text": "42"})),
        (GEMINI, gemini({"text": "Calling."}, finish="MALFORMED_FUNCTION_CALL"), gemini({"text": "42"})),
        (OLLAMA, (500, {"error": "error parsing tool call: raw='{'"}), ollama()),
        (BEDROCK, converse({"text": "Calling."}, stop="malformed_tool_use"), converse({"text": "42"})),
    ],
)
def test_a_call_that_the_provider_cannot_read_is_the_agents_error(name, broken, answer, provider):
    provider.replies = [broken, answer]
    assert run(provider.model(name))[["score", "steps", "errors"]].tolist() == [1, 2, 1]
    assert "tool call is malformed" in json.dumps(provider.requests[1])


def test_ollamas_default_window_is_a_setting_and_a_chosen_one_overflows(provider):
    provider.replies = [(400, {"error": "the input length exceeds the context length"})]
    with pytest.raises(RuntimeError, match="num_ctx"):
        complete(provider.model(OLLAMA))
    assert complete(provider.model(OLLAMA, num_ctx=8192)).status == "context_overflow"


def test_an_error_inside_a_200_is_sorted_like_any_other(provider):
    provider.replies = [error(200, "This endpoint's maximum context length is 8192 tokens.", code=400)]
    assert complete(provider.model("endpoint/m")).status == "context_overflow"


def test_geminis_limit_for_the_minute_reaches_the_throttle_with_its_wait(provider):
    details = [{"violations": [{"quotaId": "GenerateRequestsPerMinute"}]}, {"retryDelay": "7s"}]
    provider.replies = [error(429, "You exceeded your current quota", status="RESOURCE_EXHAUSTED", details=details)]
    with pytest.raises(RateLimited) as caught:
        complete(provider.model(GEMINI))
    assert caught.value.wait == 7


def dose(mg: Annotated[float, pydantic.Field(examples=[37.5])], mode: Literal[11, 22], unit: str | None = "gram"): ...


@pytest.mark.parametrize(("name", "lost"), [(GEMINI, "examples"), (OLLAMA, "default, examples")])
def test_what_a_schema_loses_is_told(name, lost, provider):
    preamble = FORMATS["native"].preamble([cn.tool(dose)], "full")
    (caveat,) = provider.model(name).caveats([preamble, preamble])
    assert "dose loses" in caveat and lost in caveat
    assert provider.model(name).caveats([FORMATS["json"].preamble([cn.tool(dose)], "full")]) == []


@pytest.mark.parametrize("name", [name for name in CONTRACTS if name != OLLAMA])
def test_what_is_said_to_be_lost_is_just_what_does_not_arrive(name, provider):
    provider.replies, model = [CONTRACTS[name][2]], provider.model(name)
    preamble = FORMATS["native"].preamble([cn.tool(dose)], "full")
    submit(model.complete({**preamble, **REQUEST}, draw=0, timeout=60)).result()
    told, sent = "".join(model.caveats([preamble])), json.dumps(provider.requests[0])
    for keyword, value in {"examples": "37.5", "enum": "22", "default": '"gram"'}.items():
        assert (keyword in told) == (value not in sent), keyword


def test_the_estimate_says_that_reasoning_is_unknown_until_there_are_trials(provider):
    provider.replies = [chat()]
    provider.replies[0]["usage"]["completion_tokens"] = 1000
    study = make_study(provider.model("openai/gpt-5"), make_suite(4), path="s.db")
    assert "Reasoning by openai/gpt-5" in repr(study.estimate())
    assert "Reasoning" not in repr(study.replace(models=[provider.model("openai/gpt-4o")]).estimate())
    study.replace(suite=study.suite.sample(1)).run()
    assert "Reasoning" not in repr(study.estimate()) and study.estimate().output_tokens == 3000


def test_a_study_says_what_a_schema_loses_before_it_pays(provider):
    study = make_study(provider.model(GEMINI), make_suite(tools=[dose]), formats=["native"], levels=["full"])
    assert "dose loses" in repr(study.estimate()) and provider.requests == []


LONG = {"messages": [{"role": "user", "content": "word " * 4000}], "max_tokens": 1024}
RESERVED = "This model's maximum context length is 4096 tokens. However, you requested 5060 tokens (in the completion)."


@pytest.mark.parametrize(
    ("status", "said", "body", "expected"),
    [
        (400, "Your credit balance is too low to access the Anthropic API.", {}, "out of credit"),
        (429, "You exceeded your current quota, please check your plan", {}, "out of credit"),
        (429, "exceeded your current quota RESOURCE_EXHAUSTED GenerateRequestsPerDayPerProject", {}, "tomorrow"),
        (413, "Request too large for model `llama` on tokens per minute (TPM)", {}, "limit a minute"),
        (400, "The provided model identifier is invalid.", {}, "not found"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice', {}, "formats="),
        (400, "`temperature` may only be set to 1 when thinking is enabled.", {}, "temperature=None"),
        (400, "max_tokens: 100000 > 64000, which is the maximum allowed", LONG, "Lower it"),
        (400, RESERVED, {**REQUEST, "max_tokens": 5000}, "Lower it"),
        (400, RESERVED, LONG, "context_overflow"),
        (400, "request (9000 tokens) exceeds the available context size", {"max_tokens": 16000}, "context_overflow"),
        (
            400,
            "The decoder prompt (length 9000) is longer than the maximum model length of 8192",
            {},
            "context_overflow",
        ),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096", {}, "context_overflow"),
        (400, "This model's maximum prompt length is 131072", {}, "context_overflow"),
        (400, "prompt is too long: 201000 tokens > 200000 maximum", {}, "context_overflow"),
        (400, "tool_use_failed: failed_generation: the context length of the model is not found", {}, "malformed_call"),
        (429, "Too many tokens for the context window. Please try again in 1m2.5s.", {}, 62.5),
        (429, "Please try again in 250ms.", {}, 0.25),
        (500, "The content filter is down", {}, True),
        (400, "Invalid schema: {'description': 'The temperature is in kelvin.'}", {}, False),
    ],
)
def test_each_wording_is_blamed_rightly(status, said, body, expected):
    match classify(status, said, {}, "m", body):
        case ModelError() as fault:
            assert expected in str(fault).partition("It said")[0]
        case AgentFault(kind=found) | RateLimited(wait=found) | ProviderFault(retry=found):
            assert found == expected
        case other:
            pytest.fail(repr(other))
