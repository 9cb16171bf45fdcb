"""Ask a model to write, and read what it said."""

from __future__ import annotations

from corral_nb.agent.formats.reasoning import without_reasoning
from corral_nb.agent.formats.reply import Unreadable
from corral_nb.models.completion import Completion
from corral_nb.models.model import Model
from corral_nb.study.asking import ask_model


def ask_for_draft(model: Model, prompt: str, *, draw: int = 0) -> Completion:
    """With a study's retries, but outside any study: the reply is not stored."""
    return ask_model(model, [{"role": "user", "content": prompt}], repeat=draw)


def said_in(completion: Completion) -> str:
    """The reply less its reasoning, and less its last line if that was cut off."""
    try:
        text = without_reasoning(completion.message.get("content") or "")
    except Unreadable:
        return ""
    return text.rpartition("\n")[0] if completion.cut_off else text
