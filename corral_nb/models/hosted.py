"""Any provider that litellm knows."""

from __future__ import annotations

import asyncio
import contextlib
import difflib
import json
import os
import warnings
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from corral_nb.models.backend import Price
from corral_nb.models.completion import Completion, Unfinished, read_completion
from corral_nb.models.faults import AgentFault, ModelError, ProviderFault, bad_parameter, classify, timed_out
from corral_nb.models.remote import RemoteBackend, route
from corral_nb.models.schema_losses import lost_in_ollama, lost_keywords

# These find their credentials in files and metadata too, so a missing variable proves nothing.
_OWN_CREDENTIALS = ("bedrock", "sagemaker", "vertex_ai", "azure", "ollama")
_SERVE_CLAUDE = ("anthropic", "bedrock", "vertex_ai", "azure_ai", "openrouter")
# litellm keeps these providers' own finish reason only in its log, under one of these names.
_LOSE_REASONS = ("anthropic", "bedrock", "vertex_ai", "azure_ai", "ollama", "cohere")
_REASON_FIELDS = ("stop_reason", "stopReason", "done_reason", "finish_reason")
_PROBE = {"type": "function", "function": {"name": "probe", "parameters": {}}}


@cache
def import_litellm() -> Any:
    os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")  # Or importing it fetches price lists.
    import litellm

    litellm.suppress_debug_info = True
    warnings.filterwarnings("ignore", "Items? .* on TypedDict class .* `ReadOnly` qualifier")  # Of litellm's own types.
    return litellm


class LiteLLMBackend(RemoteBackend):
    def __init__(self, name: str, api_base: str | None, secrets: Mapping[str, Any]) -> None:
        super().__init__(name)
        self.api_base = api_base
        self.connection = {**secrets, **({"api_base": api_base} if api_base else {})}
        self.is_ollama = name.startswith(("ollama/", "ollama_chat/"))

    def identity(self) -> Any:
        return [self.name, *route(self.api_base, self.connection)]

    @cached_property
    def _target(self) -> tuple[str, str]:
        """The provider's name for the model, and the provider."""
        litellm = import_litellm()
        try:
            return litellm.get_llm_provider(self.name, api_base=self.api_base)[:2]
        except Exception:
            close = difflib.get_close_matches(self.name, ["local", *litellm.model_cost], n=3)
            examples = ", ".join(close) or "openai/gpt-4o"
            raise ModelError(
                f"No model {self.name!r}. Choose from: local/granite, local, local/<GGUF repo or file>, endpoint/NAME "
                f"with api_base, or provider/model as litellm names it, such as {examples}."
            ) from None

    def _translate(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters as litellm would send them."""
        litellm = import_litellm()
        model, provider = self._target
        try:
            return litellm.utils.get_optional_params(
                model, custom_llm_provider=provider, drop_params=False, **parameters
            )
        except litellm.UnsupportedParamsError as error:
            raise self._bad_parameter(error) from None

    def _bad_parameter(self, error: Exception) -> ModelError:
        return bad_parameter(self.name, str(error).partition("To drop")[0])

    def takes(self, parameter: str, value: Any) -> bool:
        try:
            self._translate({parameter: value})
        except ModelError:
            return False
        return True

    def takes_temperature(self, parameters: Mapping[str, Any]) -> bool:
        try:
            sent = self._translate(parameters)
        except ModelError:
            return False  # If the temperature is not the cause, `prepare` names what is.
        # litellm lets these through, and Claude refuses them beside a temperature.
        thinks = (sent.get("thinking") or {}).get("type", "disabled") != "disabled"
        if "claude" in self.name and (thinks or "top_p" in parameters):
            return False
        return "temperature" in str(sent)

    def prepare(self, parameters: Mapping[str, Any], native: bool) -> None:
        vars(self).pop("_entry", None)  # The user may have registered a price since the last run.
        model, provider = self._target
        if native and provider == "ollama":
            raise ModelError(f"litellm rewrites native tools as a JSON prompt for ollama/. Use ollama_chat/{model}.")
        if not self.connection.get("api_key") and not provider.startswith(_OWN_CREDENTIALS):
            self._check_key_in_environment()
        sent = self._translate({**parameters, "tools": [_PROBE]} if native else parameters)
        if import_litellm().drop_params and any(value not in sent.values() for value in parameters.values()):
            raise ModelError(f"litellm.drop_params is on, and would drop a parameter of {self.name}. Turn it off.")
        if parameters.get("temperature", 1) != 1 and "temperature" not in str(sent):
            raise ModelError(f"litellm would drop the temperature of {self.name}, which takes none. Leave it out.")

    def _check_key_in_environment(self) -> None:
        litellm = import_litellm()
        _, _, providers_key, _ = litellm.get_llm_provider(self.name, api_base=self.api_base)
        if litellm.api_key or providers_key:
            return
        missing = litellm.validate_environment(self.name, api_base=self.api_base)["missing_keys"]
        if keys := [name for name in missing if name.endswith(("KEY", "TOKEN"))]:
            raise ModelError(
                f"{self.name} needs an API key. Set {' or '.join(keys)} in the environment, or give "
                'cn.Model(..., api_key=...). The model "local/granite" needs none.'
            )

    def lost_keywords(self, tool: dict[str, Any]) -> set[str]:
        schema = tool["function"]["parameters"]
        if self.is_ollama:
            return lost_in_ollama(schema)
        return lost_keywords(schema, self._translate({"tools": [_copy(tool)]}))

    def _adapt(self, body: dict[str, Any]) -> dict[str, Any]:
        """Add what this provider needs in order to take the request as others do."""
        body = {**body, **_copy({key: body[key] for key in ("messages", "tools") if key in body})}
        if body.get("tools") and self._uses_responses_api(body):
            for tool in body["tools"]:  # Left unsaid, OpenAI makes a schema strict, and so every argument required.
                tool["function"]["strict"] = False
        first = body["messages"][0]
        if self._caches_on_request and first["role"] == "system" and "cache_control_injection_points" not in body:
            first["cache_control"] = {"type": "ephemeral"}  # The tools come before it, so it covers them too.
        if self.is_ollama:  # Or it cuts a long prompt, and answers as if all were well.
            body["extra_body"] = {"truncate": False, "shift": False, **body.get("extra_body", {})}
        return body

    def _uses_responses_api(self, body: Mapping[str, Any]) -> bool:
        deciding = {key: body.get(key) for key in ("tools", "reasoning_effort", "reasoning_summary")}
        found, _ = import_litellm().main.responses_api_bridge_check(*self._target, api_base=self.api_base, **deciding)
        return found.get("mode") == "responses"

    @cached_property
    def _caches_on_request(self) -> bool:
        model, provider = self._target
        if provider == "bedrock":  # It refuses the mark for a model that has no cache.
            return ("claude" in model or "nova" in model) and import_litellm().utils.supports_prompt_caching(
                model, provider
            )
        return "claude" in model and provider in _SERVE_CLAUDE

    async def send(self, body: dict[str, Any], timeout: float) -> Completion:
        litellm = import_litellm()
        logged: list[Any] = []
        request = self._adapt(body)
        try:
            async with asyncio.timeout(timeout):
                response = await litellm.acompletion(
                    model=self.name,
                    **request,
                    **self.connection,
                    timeout=timeout,
                    max_retries=0,  # Ours honour Retry-After, and do not retry a 401.
                    drop_params=False,
                    cache={"no-cache": True, "no-store": True},  # A repeat is never a cached reply.
                    logger_fn=lambda call: logged.append(call.get("original_response")),
                )
        except TimeoutError:
            raise timed_out(self.name, timeout) from None
        except litellm.UnsupportedParamsError as error:
            raise self._bad_parameter(error) from None
        except Exception as error:
            raise self._with_counts(self._fault(error, body), _original(logged)) from None
        answer = response.model_dump(include={"choices", "usage"}, warnings=False)
        for choice in answer["choices"]:
            self._restore_reason(choice, logged)
        try:
            completion = read_completion(answer, self.usage)
        except Unfinished as fault:
            _take_cost(response, fault.completion)
            raise
        _take_cost(response, completion)
        return completion

    def _restore_reason(self, choice: dict[str, Any], logged: list[Any]) -> None:
        """Put the provider's own finish reason where `read_ending` looks for it."""
        _, provider = self._target
        own = choice["provider_specific_fields"] = choice.get("provider_specific_fields") or {}
        if provider == "openrouter":
            choice["native_finish_reason"] = own.pop("native_finish_reason", None)
        elif provider.startswith(_LOSE_REASONS):
            reasons = filter(None, map(_original(logged).get, _REASON_FIELDS))
            own["native_finish_reason"] = next(reasons, own.get("native_finish_reason"))

    def _with_counts(self, fault: Exception, original: dict[str, Any]) -> Exception:
        """litellm raises for some responses that are billed, such as OpenRouter's with the finish reason "error"."""
        if type(fault) is ProviderFault:
            with contextlib.suppress(TypeError, AttributeError, ValueError):
                billed = Completion({})
                vars(billed).update(self.usage.read(original.get("usage") or {}))
                if billed.input_tokens > 0:
                    return Unfinished(str(fault), billed, retry=fault.retry)
        return fault

    def _fault(self, error: Exception, body: dict[str, Any]) -> Exception:
        detail = str(error)
        if isinstance(fields := getattr(error, "body", None), dict) and isinstance(fields.get("code"), str):
            detail = f"{fields['code']}: {detail}"
        if isinstance(error, import_litellm().ContextWindowExceededError):  # It knows more wordings than we do.
            detail = f"context window: {detail}"
        headers = getattr(error, "litellm_response_headers", None) or {}
        fault = classify(getattr(error, "status_code", None), detail, headers, self.name, body)
        is_overflow = isinstance(fault, AgentFault) and fault.kind == "context_overflow"
        if is_overflow and self.is_ollama and "num_ctx" not in body:
            return ModelError(
                f"A prompt does not fit Ollama's default window, which may be far less than {self.name} can read. "
                f"Choose one, as with cn.Model(..., num_ctx=32768). {fault}"
            )
        return fault

    def may_reason(self) -> bool:
        return self._entry is None or bool(self._entry.get("supports_reasoning"))

    def list_price(self) -> Price | None:
        if not self._entry or not self._entry["input_cost_per_token"]:  # 0 is unknown too.
            return None
        for_input, for_output = self._entry["input_cost_per_token"], self._entry["output_cost_per_token"]
        for_cached = self._entry.get("cache_read_input_token_cost") or for_input
        return round(for_input * 1e6, 9), round(for_output * 1e6, 9), round(for_cached * 1e6, 9)

    def cache_write_markup(self) -> float:
        entry = self._entry or {}
        for_write, for_input = entry.get("cache_creation_input_token_cost"), entry.get("input_cost_per_token")
        return for_write / for_input if for_write and for_input else 1.0

    @cached_property
    def _entry(self) -> dict[str, Any] | None:
        """litellm's entry for the model. Kept, since it is slow to find that it has none."""
        if self.is_ollama:  # It would ask a server, and not the one at api_base.
            return None
        try:
            return dict(import_litellm().get_model_info(self.name))
        except Exception:  # It raises a bare Exception for a model that it does not know.
            return None


def _original(logged: list[Any]) -> dict[str, Any]:
    """The provider's response, as litellm logged it. An error may have been logged after it."""
    for entry in reversed(logged):
        with contextlib.suppress(ValueError, TypeError):
            if isinstance(response := entry if isinstance(entry, dict) else json.loads(entry), dict):
                return response
    return {}


def _take_cost(response: Any, completion: Completion) -> None:
    """litellm's figure knows tiers of prices, but holds only if its counts were right. It is 0 where unknown."""
    usage, cost = getattr(response, "usage", None), response._hidden_params.get("response_cost") or 0
    counts = (completion.input_tokens, completion.output_tokens)
    if usage and (usage.prompt_tokens, usage.completion_tokens) == counts and usage.completion_tokens and cost > 0:
        completion.cost = cost


def _copy(data: Any) -> Any:
    """Some providers' adapters change a request in place. Through JSON is several times cheaper than deepcopy."""
    return json.loads(json.dumps(data))
