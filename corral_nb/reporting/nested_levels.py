"""Tell a ladder from other variants by its texts, and count its tokens. Those put its levels in order."""

from __future__ import annotations

import re
from collections import Counter
from itertools import pairwise

from corral_nb.models.tokens import count_text
from corral_nb.results.analysis import Analysis
from corral_nb.results.frame import LEVELS, level_name
from corral_nb.store.records import Design

_WORD = re.compile(r"\w+")  # Punctuation and spaces move when a sentence goes.


def ladder_tokens(results: Analysis) -> dict[str, int]:
    """Each level's tokens of documentation in a request, fewest first, if each only leaves words out of the next.

    It is empty for any other levels, and for results that have no record of the texts, as from an export.
    """
    design = results.design
    if not design or not design.toolsets or any(task.toolset is None for task in design.tasks):
        return {}
    cuts = [name for name, level in design.levels.items() if level["replace"] or "system" in level]
    if len(cuts) < (1 if "tested" in design.method else 2) or len(design.levels.keys() & set(LEVELS)) > 1:
        return {}
    texts = {name: _texts(design, name) for name in design.levels}
    order = sorted(texts, key=lambda name: sum(map(len, texts[name].values())))
    if not all(_only_leaves_out(texts[shorter], texts[longer]) for shorter, longer in pairwise(order)):
        return {}
    tasks = Counter(task.toolset for task in design.tasks)
    totals = {name: sum(count_text(text) * tasks[place[0]] for place, text in texts[name].items()) for name in order}
    return {level_name(name): round(total / len(design.tasks)) for name, total in totals.items()}


def _texts(design: Design, level: str) -> dict[tuple[int, str], str]:
    """By toolset and tool. The system message counts as a tool if any level has its own."""
    varies = any("system" in other for other in design.levels.values())
    system = {"": design.levels[level].get("system", design.system) or ""} if varies else {}
    toolsets = [toolset[level] | system for toolset in design.toolsets]
    return {(number, tool): text for number, toolset in enumerate(toolsets) for tool, text in toolset.items()}


def _only_leaves_out(shorter: dict[tuple[int, str], str], longer: dict[tuple[int, str], str]) -> bool:
    def is_within(part: str, whole: str) -> bool:
        rest = iter(_WORD.findall(whole))
        return all(word in rest for word in _WORD.findall(part))

    is_same_tools = shorter.keys() == longer.keys()
    return is_same_tools and shorter != longer and all(is_within(shorter[place], longer[place]) for place in longer)
