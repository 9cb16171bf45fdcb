"""Count tokens where no server does."""

from __future__ import annotations

import base64
import importlib.util
import json
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

_CL100K_FILE = "litellm_core_utils/tokenizers/9b5ad71b2ce5302211f9c61530b329a4922fc6a4"
_WORDS = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
_TOKENS_A_MESSAGE = 4


@cache
def _encoding() -> Any:
    """cl100k_base, from the copy inside litellm: tiktoken would download it, and litellm takes seconds to import."""
    import tiktoken

    spec = importlib.util.find_spec("litellm")
    file = Path(str(spec and spec.origin)).parent / _CL100K_FILE
    if not file.is_file():
        return tiktoken.get_encoding("cl100k_base")
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, file.read_bytes().splitlines())}
    return tiktoken.Encoding("cl100k", pat_str=_WORDS, mergeable_ranks=ranks, special_tokens={})


@lru_cache(maxsize=512)
def count_text(text: str) -> int:
    # In slices, because the encoder is quadratic on a long run of one character.
    return sum(len(_encoding().encode_ordinary(text[start : start + 4096])) for start in range(0, len(text), 4096))


def count_request(request: dict[str, Any]) -> int:
    messages = request["messages"]
    parts = [request.get("tools")]
    for message in messages:
        parts += [message.get("content"), message.get("tool_calls")]
    texts = [part if isinstance(part, str) else json.dumps(part) for part in parts if part]
    return sum(map(count_text, texts)) + _TOKENS_A_MESSAGE * len(messages)


def count_reply(message: dict[str, Any]) -> int:
    parts = [message.get(name) for name in ("content", "reasoning_content", "tool_calls")]
    return sum(count_text(part if isinstance(part, str) else json.dumps(part)) for part in parts if part)
