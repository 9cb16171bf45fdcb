"""litellm's translations. Importing it takes seconds, so that waits until one is needed."""

from __future__ import annotations

import importlib
import threading
from functools import cache
from typing import Any, NamedTuple

from corral_nb.models.hosted import import_litellm

_importing = threading.Lock()  # The first requests of a study come together.


class Bridges(NamedTuple):
    responses: Any
    anthropic: Any


@cache
def bridges() -> Bridges:
    with _importing:
        import_litellm()
        responses = importlib.import_module("litellm.responses.litellm_completion_transformation.transformation")
        anthropic = importlib.import_module("litellm.llms.anthropic.messages.adapters.transformation")
    return Bridges(responses.LiteLLMCompletionResponsesConfig, anthropic.LiteLLMAnthropicMessagesAdapter())
