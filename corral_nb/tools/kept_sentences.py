"""Which sentences always stay, whatever an ablation draws, a search deletes or a draft tags."""

from __future__ import annotations

from collections.abc import Iterable

from corral_nb.tools.levels import Level
from corral_nb.tools.prose import Sentence, sentences
from corral_nb.tools.schemas import Place
from corral_nb.tools.tool import Tool


def always_kept(tool: Tool, level: Level) -> list[Sentence]:
    """The tool's first sentence. It says what the tool is for, which tasks that name the tool would never miss."""
    return [sentence for sentence in sentences(tool, level) if not sentence.arguments][:1]


def removable(tool: Tool, level: Level) -> list[Sentence]:
    """All the others that the level shows."""
    kept = always_kept(tool, level)
    return [sentence for sentence in sentences(tool, level) if sentence not in kept]


def beyond_summaries(shown: Iterable[Sentence]) -> list[Sentence]:
    """All but the first that each text says of the tool, and of each argument. Those stay at every level."""
    by_subject: dict[tuple[Place, tuple[str, ...]], list[Sentence]] = {}
    for sentence in shown:
        by_subject.setdefault((sentence.place, sentence.arguments), []).append(sentence)
    return [sentence for group in by_subject.values() for sentence in group[1:]]
