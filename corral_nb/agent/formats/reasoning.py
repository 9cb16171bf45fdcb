"""Find a model's reasoning in its text, where a server left it in. It is neither run nor scored."""

from __future__ import annotations

import re

from corral_nb.agent.formats.reply import Unreadable

_BLOCKS = [
    (re.compile(opener, re.IGNORECASE), re.compile(closer, re.IGNORECASE))
    for opener, closer in {
        "<think>": "</think>",
        "<thinking>": "</thinking>",
        r"(?-i:\[THINK\])": r"\[/THINK\]",  # Mistral
        r"<\|channel>thought": r"<channel\|>",  # Gemma
        r"<\|channel\|>analysis<\|message\|>": r"<\|end\|>",  # gpt-oss
        # What frames gpt-oss's answer is dropped too, as blocks with nothing in them.
        r"<\|start\|>assistant|<\|channel\|>final<\|message\|>|<\|return\|>|<\|end\|>": "",
    }.items()
]
_OPENER = re.compile("|".join(opener.pattern for opener, _ in _BLOCKS), re.IGNORECASE)
# A closer with no opener ends reasoning that the model's template opened.
LANDMARKS = rf"(?P<reasoning>{_OPENER.pattern})|(?P<reasoning_ends></think>|\[/THINK\])"
_LANDMARK = re.compile(LANDMARKS, re.IGNORECASE)
_CLOSER_ON_ITS_LINE = re.compile(r"^</think>$", re.MULTILINE)


def end_of_block(opening: re.Match[str]) -> int:
    closer = next(closer for opener, closer in _BLOCKS if opener.fullmatch(opening[0]))
    if not (closing := closer.search(opening.string, opening.end())):
        raise Unreadable(f"{opening[0]} is never closed.")
    return closing.end()


def end_of_unopened_block(text: str) -> int:
    """Where reasoning that has no opener ends, or 0. Only a closer on a line of its own is sure to be no value's."""
    closing = _CLOSER_ON_ITS_LINE.search(text)
    return closing.end() if closing and not _OPENER.search(text, 0, closing.start()) else 0


def without_reasoning(text: str) -> str:
    kept, position = list[str](), 0
    while match := _LANDMARK.search(text, position):
        if match["reasoning"]:
            kept.append(text[position : match.start()])
            position = end_of_block(match)
        else:
            kept, position = [], match.end()
    return "".join([*kept, text[position:]]).strip()
