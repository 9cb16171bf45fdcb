"""Any provider that litellm knows."""

from __future__ import annotations

import asyncio
import difflib
import json
import math
import os
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from corral_nb.agent.models.backend import Backend, Completion, Price, read_completion, route
from corral_nb.agent.models.faults import AgentFault, ModelError, ProviderFault, classify

# These find their credentials in files and metadata too, so a missing variable proves nothing.
_OWN_CREDENTIALS = ("bedrock", "sagemaker", "vertex_ai", "azure", "ollama")


@cache
def _litellm() -> Any:
    os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")  # Or importing it fetches price lists.
    import litellm

    litellm.suppress_debug_info = True
    return litellm


class LiteLLMBackend(Backend):
    def __init__(self, name: str, api_base: str | None, secrets: Mapping[str, Any]) -> None:
        self.name, self.api_base = name, api_base
        self.connection = {**secrets, **({"api_base": api_base} if api_base else {})}

    def identity(self) -> Any:
        return [self.name, *route(self.api_base, self.connection)]

    def prepare(self, parameters: Mapping[str, Any], native: bool) -> None:
        litellm = _litellm()
        vars(self).pop("_price", None)  # The user may have registered others since the last run.
        try:
            model, provider, found_key, _ = litellm.get_llm_provider(self.name, api_base=self.api_base)
        except Exception:
            close = difflib.get_close_matches(self.name, ["local", *litellm.model_cost], n=3)
            raise ModelError(
                f"No model {self.name!r}. Choose from: local, local/<GGUF repo or file>, endpoint/NAME with api_base, "
                f"or provider/model as litellm names it, such as {', '.join(close) or 'openai/gpt-4o'}."
            ) from None
        if native and provider == "ollama":
            raise ModelError(f"litellm rewrites native tools as a JSON prompt for ollama/. Use ollama_chat/{model}.")
        if not (
            self.connection.get("api_key") or found_key or litellm.api_key or provider.startswith(_OWN_CREDENTIALS)
        ):
            missing = litellm.validate_environment(self.name, api_base=self.api_base)["missing_keys"]
            if keys := [name for name in missing if name.endswith(("KEY", "TOKEN"))]:
                raise ModelError(
                    f"{self.name} needs an API key. Set {' or '.join(keys)} in the environment, or give "
                    'cn.Model(..., api_key=...). The model "local" needs none.'
                )
        tools = {"tools": [{"type": "function", "function": {"name": "probe", "parameters": {}}}]} if native else {}
        try:
            sent = litellm.utils.get_optional_params(
                model, custom_llm_provider=provider, drop_params=False, **parameters, **tools
            )
        except litellm.UnsupportedParamsError as error:
            raise self._refusal(error) from None
        if litellm.drop_params and any(value not in sent.values() for value in parameters.values()):
            raise ModelError(f"litellm.drop_params is on, and would drop a parameter of {self.name}. Turn it off.")

    def _refusal(self, error: Exception) -> Exception:
        return classify(400, f"unsupported parameter: {str(error).partition('To drop')[0]}", {}, self.name)

    async def complete(self, body: dict[str, Any], timeout: float) -> Completion:
        litellm = _litellm()
        # Some providers' adapters change these in place. A copy through JSON is several times cheaper than deepcopy.
        body = {**body, **json.loads(json.dumps({key: body[key] for key in ("messages", "tools") if key in body}))}
        try:
            async with asyncio.timeout(timeout):
                response = await litellm.acompletion(
                    model=self.name,
                    **body,
                    **self.connection,
                    timeout=timeout,
                    max_retries=0,  # Ours honour Retry-After, and do not retry a 401.
                    drop_params=False,
                    cache={"no-cache": True, "no-store": True},  # A repeat is never a cached reply.
                )
        except TimeoutError:
            raise ProviderFault(f"{self.name} sent no reply in {timeout} seconds. Raise the study's timeout.") from None
        except litellm.ContextWindowExceededError as error:
            raise AgentFault("context_overflow", f"It said: {error}") from None
        except litellm.UnsupportedParamsError as error:
            raise self._refusal(error) from None
        except Exception as error:
            headers = getattr(error, "litellm_response_headers", None) or {}
            raise classify(getattr(error, "status_code", None), str(error), headers, self.name) from None
        completion = read_completion(response.model_dump(include={"choices", "usage"}, warnings=False))
        if not completion.input_tokens:  # litellm reports missing usage as 0.
            completion.input_tokens = completion.output_tokens = math.nan
        else:  # Its own figure knows of cached tokens. It too is 0 where unknown.
            completion.cost = response._hidden_params.get("response_cost") or math.nan
        return completion

    def list_price(self) -> Price | None:
        return self._price

    @cached_property
    def _price(self) -> Price | None:
        """Kept, since litellm is slow to find that it has none."""
        try:
            known = _litellm().get_model_info(self.name)
        except Exception:  # It raises a bare Exception for a model that it does not know.
            return None
        if not (each_input := known["input_cost_per_token"]):  # It gives 0 for unknown too.
            return None
        each_cached = known.get("cache_read_input_token_cost") or each_input
        return round(each_input * 1e6, 9), round(known["output_cost_per_token"] * 1e6, 9), round(each_cached * 1e6, 9)
