"""What a dialect must say of itself."""

from __future__ import annotations

import json
import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Any

from corral_nb.models.completion import Completion

Json = dict[str, Any]


class Untranslatable(ValueError):
    """It names what has no place in Chat Completions, so that nothing is dropped in silence."""


class Dialect(ABC):
    """A `body` is a request as a client sent it."""

    name: str
    path: str  # The end of its URL.
    needs_litellm = True

    @abstractmethod
    def request(self, body: Json, model: str) -> Json:
        """The request in Chat Completions, for the model that litellm knows by that name."""

    @abstractmethod
    def reply(self, completion: Completion, body: Json) -> Json:
        """What the client gets."""

    @abstractmethod
    def stream(self, reply: Json, body: Json) -> str:
        """A whole reply as server-sent events."""

    def previous_id(self, body: Json) -> str | None:
        """That of the reply which this request continues, if it leaves its history to the server."""
        return None

    def continued(self, body: Json, earlier: Json, reply: Json) -> Json:
        """The body with what the server would have kept of an earlier one and its reply."""
        return body

    def failed_calls(self, body: Json) -> set[str]:
        """The ids of the calls whose results are marked as errors."""
        return set()


def require_known(body: Json, known: Collection[str]) -> None:
    if unknown := [name for name, value in body.items() if value is not None and name not in known]:
        raise Untranslatable(f"{min(unknown)!r}, which is not passed on. Leave it out, or give it to cn.Model instead.")


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def token_counts(completion: Completion) -> tuple[int, int]:
    """Input and output. Clients insist on numbers, so an unknown one is 0."""
    read, written = (0 if math.isnan(n) else int(n) for n in (completion.input_tokens, completion.output_tokens))
    return read, written


def named_events(events: Iterable[Json]) -> str:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
