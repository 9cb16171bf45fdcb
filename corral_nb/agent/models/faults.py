"""What can go wrong with a request, sorted by what to do about it."""

from __future__ import annotations

import email.utils
import re
import time
from collections.abc import Mapping


class ProviderFault(Exception):
    """The request failed, and the trial gets no score. `retry` says whether sending it again may help."""

    def __init__(self, message: str, *, retry: bool = True) -> None:
        super().__init__(message)
        self.retry = retry


class RateLimited(ProviderFault):
    def __init__(self, message: str, wait: float | None) -> None:
        super().__init__(message)
        self.wait = wait


class AgentFault(Exception):
    """The provider gave the agent's outcome as an error. `Model.complete` turns it into a completion, which counts.

    `kind` is context_overflow, refusal or malformed_call.
    """

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class ModelError(RuntimeError):
    """No request to this model can work as things are, so the run stops."""


_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|prompt is too long|input is too long|maximum number of tokens allowed", re.I
)
_NO_MODEL = re.compile(r"model.{0,80}(not[ _]found|does not exist)|(unknown|invalid|no such) model", re.I)
_BAD_PARAMETER = re.compile(
    r"(unsupported|unknown|unrecognized)[ _](parameter|value|request argument)|does not support", re.I
)


def classify(status: int | None, detail: str, headers: Mapping[str, str], model: str) -> Exception:
    """The fault that an HTTP error stands for, alike for litellm and for an endpoint."""
    said = f"It said: {detail}"
    if status in (401, 403):
        return ModelError(f"{model} refused the API key (HTTP {status}). Set a valid key and run again. {said}")
    if status == 402 or "insufficient_quota" in detail or "exceeded your current quota" in detail:
        return ModelError(f"The account for {model} is out of credit. Add some and run again. {said}")
    if status == 429:
        return RateLimited(f"{model} is rate limited (HTTP 429). {said}", _retry_after(headers))
    refused = status is not None and 400 <= status < 500 and status not in (408, 409, 425)
    if refused and _OVERFLOW.search(detail):
        return AgentFault("context_overflow", said)
    if status == 404 or (refused and _NO_MODEL.search(detail)):
        return ModelError(f"The model {model} was not found (HTTP {status}). Check its name and api_base. {said}")
    if refused and _BAD_PARAMETER.search(detail):
        return ModelError(
            f"{model} does not take a parameter of the request. Leave it out, as with temperature=None, "
            f'or for tools use formats=["json"]. {said}'
        )
    return ProviderFault(
        f"{model} failed (HTTP {status}). {said}" if status else f"{model} failed. {said}", retry=not refused
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = next((value for name, value in headers.items() if name.lower() == "retry-after"), "")
    if re.fullmatch(r"\s*\d+(\.\d+)?\s*", value):
        return float(value)
    date = email.utils.parsedate_tz(value)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
