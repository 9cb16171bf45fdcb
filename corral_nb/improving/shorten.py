"""The search for fewer tokens: delete a tool's sentences, and halve any group that the open tasks miss."""

from __future__ import annotations

from corral_nb.improving.documentation import Versions
from corral_nb.improving.search import Search, exercising, gains_of, is_gain
from corral_nb.results.formatting import counted
from corral_nb.tools.prose import Sentence, sentences, without_sentences
from corral_nb.tools.tool import Tool


def shorten(search: Search) -> Versions:
    """Each deletion is first tried on its own tool's tasks alone. If the whole then does harm, on all of them."""
    for on_all_tasks in (False, True):
        kept: Versions = {}
        for tool in search.documentation.editable.values():
            tasks = list(search.tasks) if on_all_tasks else exercising(search.at_start, tool.name)
            kept = _shorten_tool(search, tool, kept, tasks)
        if not kept:
            break
        gains = gains_of(search.run(kept, search.tasks, "all deletions"), search.at_start, search.tasks)
        search.note("", "All kept deletions together", "does harm" if is_gain(-gains) else "kept", gains)
        if not is_gain(-gains):
            return kept
    return {}


def _shorten_tool(search: Search, tool: Tool, kept: Versions, tasks: list[str]) -> Versions:
    gone: list[Sentence] = []
    groups = [spare] if (spare := _spare(search, tool)) else []
    while groups:
        group = groups.pop()
        edited = without_sentences(tool, [*gone, *group])
        change = f"Delete: {group[0].text}" if len(group) == 1 else f"Delete {counted(len(group), 'sentence')}"
        if _only_loses(search, tool, edited):
            versions = {**kept, tool.name: edited}
            gains = gains_of(search.run(versions, tasks, tool.name), search.at_start, tasks)
            search.note(tool.name, change, "does harm" if is_gain(-gains) else "kept", gains)
            if not is_gain(-gains):
                kept, gone = versions, [*gone, *group]
                continue
        if half := len(group) // 2:
            groups += [group[half:], group[:half]]
    return kept


def _spare(search: Search, tool: Tool) -> list[Sentence]:
    """The sentences that the open tasks could miss: those of a tool, or an argument, that some trial used with success.

    The first sentence stays. It says what the tool is for, which tasks that name the tool do not need to be told.
    """
    trials = [trial for trials in search.at_start.values() for trial in trials if trial.score > 0]
    calls = [call for trial in trials for call in trial.calls if call.name == tool.name]
    if not calls:
        return []
    used = {argument for call in calls for argument in call.arguments}
    shown = sentences(tool, search.documentation.level)
    first = next((each for each in shown if not each.arguments), None)
    return [each for each in shown if each != first and all(name.partition(".")[0] in used for name in each.arguments)]


def _only_loses(search: Search, tool: Tool, edited: Tool) -> bool:
    """With a paragraph gone, the next can take its place, and show at a level that hid it."""
    documentation = search.documentation
    before, after = (
        {word for sentence in sentences(each, documentation.level) for word in sentence.text.split()}
        for each in (tool, edited)
    )
    return after <= before and documentation.can_test(edited)
