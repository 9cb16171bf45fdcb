"""What the reasons that providers give for a reply's end mean for its trial."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

Ending = Literal["whole", "cut off", "refused", "malformed call", "failed", "unknown"]

_REASONS: dict[Ending, list[str]] = {
    "whole": [
        "stop tool_calls function_call",  # OpenAI, and most others
        "end_turn stop_sequence tool_use",  # Anthropic, Bedrock
        "eos eos_token",  # Together, TGI
        "complete tool_call",  # Cohere
        "repetition",  # vLLM ended a model that went in circles, which is the model's own failure.
    ],
    "cut off": [
        "length max_tokens model_length",  # OpenAI; Anthropic, Bedrock and Gemini; Mistral
        "model_context_window_exceeded pause_turn compaction continuation",  # Anthropic, Bedrock, Gemini
    ],
    "refused": [
        "content_filter refusal content_filtered guardrail_intervened",  # OpenAI, Anthropic, Bedrock
        "safety recitation language blocklist prohibited_content spii escalation",  # Gemini
        "image_safety image_prohibited_content image_recitation",  # Gemini
        "error_toxic sensitive",  # Cohere, Zhipu
    ],
    "malformed call": [
        "malformed_function_call unexpected_tool_call too_many_tool_calls",  # Gemini
        "malformed_tool_use malformed_model_output",  # Bedrock
    ],
    "failed": [
        "error abort",  # vLLM, SGLang, Mistral, Together, OpenRouter
        "insufficient_system_resource aborted",  # DeepSeek
        "network_error malformed_response",  # Zhipu, Gemini
    ],
}
_ENDINGS = {reason: ending for ending, lines in _REASONS.items() for line in lines for reason in line.split()}


def read_ending(choice: Mapping[str, Any]) -> tuple[Ending, str]:
    """How a reply ended, and the provider's word for that. Some servers give none for a whole reply."""
    # litellm puts "stop" for a reason that it does not know, and keeps the original.
    before_litellm = (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
    reason = str(before_litellm or choice.get("finish_reason") or "stop")
    ending = _ENDINGS.get(reason.lower(), "unknown")
    # OpenRouter has sorted its many providers' reasons itself. Its provider's own word may still say more.
    upstream = str(choice.get("native_finish_reason"))
    if (told := _ENDINGS.get(upstream.lower(), "whole")) != "whole":
        return told, upstream
    return ending, reason
