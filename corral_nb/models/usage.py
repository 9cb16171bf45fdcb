"""Read a provider's counts of tokens, whichever way it adds them up."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any


class UsageReader:
    """For one server. It gives the counts under the names that a `Completion` has, and NaN for those not known."""

    def __init__(self) -> None:
        self._counts_cache_apart = False  # Not every reply shows it, so it is remembered.

    def read(self, usage: Mapping[str, Any]) -> dict[str, float]:
        prompt, completion = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
        total = _count(usage, "total_tokens")
        details = {**usage, **{name: count for name, count in _details(usage, "prompt").items() if count is not None}}
        cached = _count(details, "cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens")
        written = _count(details, "cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")
        reasoning = _count(_details(usage, "completion"), "reasoning_tokens")

        in_cache = _or_zero(cached) + _or_zero(written)
        left_over = total - prompt - completion  # NaN makes each comparison false.
        if in_cache > prompt or (in_cache and left_over in (in_cache, in_cache + reasoning)):
            self._counts_cache_apart = True
        if self._counts_cache_apart:
            prompt += in_cache
            left_over -= in_cache if left_over >= in_cache else 0

        # What is left is reasoning, whether it is named, as by xAI, or not, as on Gemini's OpenAI route.
        if prompt and left_over > 0:
            completion += left_over
            reasoning = reasoning if reasoning > 0 else left_over
        if reasoning > completion:  # It cannot be a part of that.
            completion += reasoning

        return {
            "input_tokens": prompt or math.nan,  # No request is empty: a gateway with no counts fills in zeros.
            "output_tokens": completion if prompt > 0 or completion else math.nan,
            "cached_tokens": cached,
            "cache_write_tokens": written,
            "reasoning_tokens": reasoning,
        }


def _details(usage: Mapping[str, Any], part: str) -> Mapping[str, Any]:
    return usage.get(f"{part}_tokens_details") or {}


def _count(usage: Mapping[str, Any], *names: str) -> float:
    """The largest under any of its names, since a gateway may fill the others with 0."""
    counts = [int(usage[name]) for name in names if usage.get(name) is not None]
    return max((count for count in counts if count >= 0), default=math.nan)


def _or_zero(count: float) -> float:
    return 0 if math.isnan(count) else count
