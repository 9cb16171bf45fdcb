"""What a model's reply was read as."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from corral_nb.suites.task import Call

MAX_REPLY_CHARACTERS = 1_000_000
MAX_DEPTH = 64


class Unreadable(ValueError):
    """A reply has no single reading. The message goes back to the model."""


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Unreadable(f"The reply nests more than {MAX_DEPTH} deep.")


def text_of(content: Any) -> str:
    """A message's content as text. Of a list of parts, those that hold reasoning are left out."""
    if isinstance(content, list):
        parts = [part if isinstance(part, dict) else {"text": part} for part in content]
        return "".join(part.get("text") or "" for part in parts if part.get("type", "text") in ("text", "output_text"))
    if not isinstance(content, str | None):
        raise TypeError(f"A message's content is text or a list of parts, not {type(content).__name__}.")
    return content or ""


@dataclass
class Reply:
    """Either calls, or a final answer, or an error. `repairs` names each liberty taken in reading it."""

    calls: list[Call] = field(default_factory=list)
    final: str | None = None
    error: str | None = None
    repairs: list[str] = field(default_factory=list)
    thought: str = ""
    text: str = ""  # The reply up to an invented observation: what the conversation keeps.
