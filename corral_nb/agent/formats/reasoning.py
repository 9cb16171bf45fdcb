"""Find a model's reasoning in its text, where a server left it in. It is neither run nor scored."""

from __future__ import annotations

import re

from corral_nb.agent.formats.reply import Unreadable

_THINK = r"(?:\w{1,12}:)?think>"  # Some vendors give it a prefix, as in <seed:think>.
_BLOCKS = [
    (re.compile(opener, re.IGNORECASE), re.compile(closer, re.IGNORECASE))
    for opener, closer in {
        f"<{_THINK}": f"</{_THINK}",
        "<thinking>": "</thinking>",
        # An answer may hold these plain words as tags, so they count only where a line starts.
        r"(?<![^\n])[ ]*+<thought>": "</thought>",  # Gemma on Google's API
        r"(?<![^\n])[ ]*+<reasoning>": "</reasoning>",  # gpt-oss on Bedrock
        r"(?-i:\[THINK\])": r"\[/THINK\]",  # Mistral
        "\u25c1think\u25b7": "\u25c1/think\u25b7",  # Kimi
        r"<\|START_THINKING\|>": r"<\|END_THINKING\|>",  # Cohere
        r"<\|channel>thought": r"<channel\|>",  # Gemma
        r"<\|channel\|>analysis<\|message\|>": r"<\|end\|>",  # gpt-oss
        # What frames the answer of gpt-oss and of Cohere is dropped too, as blocks with nothing in them.
        r"<\|start\|>assistant|<\|channel\|>final<\|message\|>|<\|return\|>|<\|end\|>": "",
        r"<\|(?:START|END)_(?:RESPONSE|TEXT)\|>": "",
    }.items()
]
_OPENER = re.compile("|".join(opener.pattern for opener, _ in _BLOCKS), re.IGNORECASE)
# A closer with no opener ends reasoning that the model's template opened.
_LONE_CLOSER = rf"</{_THINK}|\[/THINK\]|\u25c1/think\u25b7|<\|END_THINKING\|>"
LANDMARKS = rf"(?P<reasoning>{_OPENER.pattern})|(?P<reasoning_ends>{_LONE_CLOSER})"
_LANDMARK = re.compile(LANDMARKS, re.IGNORECASE)
_CLOSER_ON_ITS_LINE = re.compile(rf"^</{_THINK}$", re.MULTILINE)
_SURE_OPENER = re.compile(rf"(?![ ]*+<thought>)(?:{_OPENER.pattern})", re.IGNORECASE)  # React writes <thought> too.


def end_of_block(opening: re.Match[str]) -> int:
    closer = next(closer for opener, closer in _BLOCKS if opener.fullmatch(opening[0]))
    if not (closing := closer.search(opening.string, opening.end())):
        raise Unreadable(f"{opening[0].strip()} is never closed.")
    return closing.end()


def end_of_unopened_block(text: str) -> int:
    """Where reasoning that has no opener ends, or 0. Only a closer on a line of its own is sure to be no value's."""
    closing = _CLOSER_ON_ITS_LINE.search(text)
    return closing.end() if closing and not _SURE_OPENER.search(text, 0, closing.start()) else 0


def without_reasoning(text: str) -> str:
    kept, position = list[str](), 0
    while match := _LANDMARK.search(text, position):
        if match["reasoning"]:
            kept.append(text[position : match.start()])
            position = end_of_block(match)
        else:
            kept, position = [], match.end()
    return "".join([*kept, text[position:]]).strip()
