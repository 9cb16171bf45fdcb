"""What can go wrong with a request, sorted by what to do about it."""

from __future__ import annotations

import email.utils
import re
import time
from collections.abc import Mapping
from typing import Any

from corral_nb.models.tokens import count_request


class ProviderFault(Exception):
    """The request failed, and the trial gets no score. `retry` says whether sending it again may help."""

    paid = 0.0  # Dollars for a reply that is lost with it.

    def __init__(self, message: str, *, retry: bool = True, was_refused: bool = False) -> None:
        super().__init__(message)
        self.retry = retry
        self.was_refused = was_refused  # The server found fault with the request itself.


class RateLimited(ProviderFault):
    def __init__(self, message: str, wait: float | None) -> None:
        super().__init__(message)
        self.wait = wait


class TimedOut(ProviderFault):
    """The request was sent, and may be billed, but no reply came in time."""


class Overloaded(ProviderFault):
    """The requests in flight do not fit the server together."""


class NeedsItems(ProviderFault):
    """The server takes no tool whose schema has an array without `items`."""


class AgentFault(Exception):
    """The provider gave the agent's outcome as an error. `Model.complete` turns it into a completion, which counts.

    `kind` is context_overflow, refusal or malformed_call.
    """

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class ModelError(RuntimeError):
    """No request to this model can work as things are, so the run stops."""

    paid = 0.0  # Dollars for a reply that is lost with it.


def _any_of(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings), re.IGNORECASE)


# Status codes say too little, so these know each server's wording.
MALFORMED_CALL = _any_of(
    "tool_use_failed|output_parse_failed",  # Groq
    "MALFORMED_FUNCTION_CALL|UNEXPECTED_TOOL_CALL",  # Gemini
    "error parsing tool call",  # Ollama
    "invalid sequence as part of ToolUse|malformed_tool_use",  # Bedrock
    "failed to parse (input at pos|tool call arguments)|model produced output that does not match",  # llama.cpp
)
_REFUSAL = _any_of(
    "content[ _]filter|content_policy_violation|content management policy",  # Azure, Anthropic
    "(input|prompt|content) was flagged (for|as)|our safety system|for safety reasons",  # OpenAI, OpenRouter
    "data_inspection_failed|content exists risk",  # Alibaba, DeepSeek
)
_OVERFLOW = _any_of(
    "context[ _](length|size|window|limit)|input tokens exceed the configured limit",
    r"(prompt|input)( \(\d+ tokens\))?( is)? too long",  # Anthropic, Bedrock
    "maximum number of tokens allowed",  # Gemini
    "maximum (model|prompt|input) length",  # vLLM, xAI
    r"`inputs` (tokens \+|must have less than)",  # TGI, Together
    "reduce the length of the messages|exceeded model token limit",  # Groq, Cerebras, Moonshot
)
_OUTPUT_LIMIT = _any_of(
    "max_?(completion_|output_?|new_)?tokens|(in|for) the (completion|output)|output tokens|maximum tokens"
)
_NO_CREDIT = _any_of("insufficient_quota|credit balance is too low|insufficient (balance|credits)|API usage limits")
_NO_KEY = _any_of("unable to locate credentials|API key not valid|incorrect API key")
_NO_MODEL = _any_of(
    "model.{0,80}(not[ _]found|(does )?not exist|decommissioned)|(unknown|invalid|no such|not a valid) model",
    "model identifier is invalid|with on-demand throughput",  # Bedrock
)
_BAD_PARAMETER = _any_of(
    "(unsupported|unknown|unrecognized)[ _](parameter|value|request argument)|does(n't| not) support",
    r"[`']temperature[`'] (may|is|and)|invalid temperature",  # Anthropic, Moonshot
    "requires --[a-z]",  # vLLM and llama.cpp, started without their tool parsers.
)
_OVERLOADED = _any_of(
    "context size has been exceeded|KV cache",  # llama.cpp, whose slots share one window.
    "maximum pending requests exceeded",  # Ollama
    "out of memory",
)
_GATEWAY_TIMEOUTS = (408, 504, 524)  # litellm gives its own timeouts as 408, and Cloudflare as 524.
_WAIT = re.compile(r"""(?:(?:retry|try again) in |retryDelay\W+)(?:(\d+)m(?!s))?(\d+(?:\.\d+)?)(ms|s)""", re.IGNORECASE)


def classify(
    status: int | None, detail: str, headers: Mapping[str, str], model: str, body: dict[str, Any]
) -> Exception:
    """The fault that an HTTP error in answer to `body` stands for, alike for litellm and for an endpoint."""
    said = f"It said: {detail}"
    refused = status is not None and 400 <= status < 500 and status not in (408, 409, 425, 429)
    if MALFORMED_CALL.search(detail):  # First, since it may quote whatever the model wrote.
        return AgentFault("malformed_call", said)
    if refused and _REFUSAL.search(detail):
        return AgentFault("refusal", said)
    if cure := _cure_for_account(status, detail, model):
        return ModelError(f"{cure} {said}")
    if status == 429:
        return RateLimited(f"{model} is rate limited (HTTP 429). {said}", _retry_after(headers, detail))
    if refused and _is_max_tokens_too_large(detail, body):
        return ModelError(f"{model} cannot take this max_tokens. Lower it, or leave it out. {said}")
    if refused and _OVERFLOW.search(detail):
        return AgentFault("context_overflow", said)
    if status == 404 or (refused and _NO_MODEL.search(detail)):
        return ModelError(f"The model {model} was not found (HTTP {status}). Check its name and api_base. {said}")
    if refused and _BAD_PARAMETER.search(detail):
        return bad_parameter(model, detail)
    if refused and "array schema missing items" in detail:
        return NeedsItems(f"{model} refused a tool's schema. {said}")
    if not refused and _OVERLOADED.search(detail):
        return Overloaded(f"{model} had no room for the request. Give the server a larger window. {said}")
    if status in _GATEWAY_TIMEOUTS:
        return TimedOut(f"{model} timed out (HTTP {status}). {said}")
    failed = f"{model} failed (HTTP {status})" if status else f"{model} failed"
    return ProviderFault(f"{failed}. {said}", retry=not refused, was_refused=refused)


def timed_out(model: str, seconds: float | None) -> TimedOut:
    return TimedOut(f"{model} sent no reply in {seconds} seconds. Raise the study's timeout.")


def bad_parameter(model: str, detail: str) -> ModelError:
    return ModelError(
        f"{model} does not take a parameter of the request. Leave it out, as with temperature=None, "
        f'or for tools use formats=["json"]. It said: {detail}'
    )


def _cure_for_account(status: int | None, detail: str, model: str) -> str | None:
    # Gemini says this of a limit for the minute too.
    is_over_quota = "exceeded your current quota" in detail and "RESOURCE_EXHAUSTED" not in detail
    if status == 402 or is_over_quota or _NO_CREDIT.search(detail):
        return f"The account for {model} is out of credit. Add some and run again."
    if status in (401, 403) or _NO_KEY.search(detail):
        return f"{model} refused the API key (HTTP {status}). Set a valid key and run again."
    if status == 429 and re.search(r"PerDay|limit: 0\b", detail):
        return f"The account has no quota left for {model} today. Raise the quota, or run again tomorrow."
    if status in (413, 429) and "Request too large for" in detail:  # No wait cures it, and it strikes the long levels.
        return f"One request is over the account's limit a minute for {model}. Raise it, or lower max_tokens."
    return None


def _is_max_tokens_too_large(detail: str, body: dict[str, Any]) -> bool:
    """Some servers count the room for the reply against the window. The larger of the two takes the blame."""
    room = body.get("max_tokens") or body.get("max_completion_tokens")
    if not room or not _OUTPUT_LIMIT.search(detail):
        return False
    return not _OVERFLOW.search(detail) or room > count_request(body)


def _retry_after(headers: Mapping[str, str], detail: str) -> float | None:
    value = next((value for name, value in headers.items() if name.lower() == "retry-after"), "")
    if re.fullmatch(r"\s*\d+(\.\d+)?\s*", value):
        return float(value)
    if date := email.utils.parsedate_tz(value):
        return max(0.0, email.utils.mktime_tz(date) - time.time())
    if wait := _WAIT.search(detail):
        return 60 * int(wait[1] or 0) + float(wait[2]) / (1000 if wait[3] == "ms" else 1)
    return None
