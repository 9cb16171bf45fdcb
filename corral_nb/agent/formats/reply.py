"""What a model's reply was read as."""

from __future__ import annotations

from dataclasses import dataclass, field

from corral_nb.suites.task import Call

MAX_REPLY_CHARACTERS = 1_000_000
MAX_DEPTH = 64


class Unreadable(ValueError):
    """A reply has no single reading. The message goes back to the model."""


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Unreadable(f"The reply nests more than {MAX_DEPTH} deep.")


@dataclass
class Reply:
    """Either calls, or a final answer, or an error. `repairs` names each liberty taken in reading it."""

    calls: list[Call] = field(default_factory=list)
    final: str | None = None
    error: str | None = None
    repairs: list[str] = field(default_factory=list)
    thought: str = ""
    text: str = ""  # The reply up to an invented observation: what the conversation keeps.
