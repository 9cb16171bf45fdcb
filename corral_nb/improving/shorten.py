"""The search for fewer tokens: delete a tool's sentences, and halve any group that the open tasks miss."""

from __future__ import annotations

from corral_nb.improving.editable_tools import Versions
from corral_nb.improving.search import Search, gains_of, is_gain, tasks_that_use
from corral_nb.results.formatting import counted
from corral_nb.tools.kept_sentences import removable
from corral_nb.tools.prose import Sentence, sentences, without_sentences
from corral_nb.tools.tool import Tool


def shorten(search: Search) -> Versions:
    """Each deletion is first tried on its own tool's tasks alone. If the whole then does harm, on all of them."""
    for on_all_tasks in (False, True):
        kept: Versions = {}
        for tool in search.documentation.editable.values():
            tasks = list(search.tasks) if on_all_tasks else tasks_that_use(search.at_start, tool.name)
            kept = _shorten_tool(search, tool, kept, tasks)
        if not kept:
            break
        gains = gains_of(search.run(kept, search.tasks, "all deletions"), search.at_start, search.tasks)
        if not is_gain(-gains):
            search.note("", "All kept deletions together", "kept", gains)
            return kept
        search.undo()
        search.note("", "All kept deletions together", "does harm", gains)
    return {}


def _shorten_tool(search: Search, tool: Tool, of_other_tools: Versions, tasks: list[str]) -> Versions:
    if not (spare := _spare(search, tool)):
        return of_other_tools
    kept, before = of_other_tools, search.baseline(of_other_tools, tasks)
    gone: list[Sentence] = []
    groups = [spare]
    while groups:
        group = groups.pop()
        edited = without_sentences(tool, [*gone, *group])
        change = f"Delete: {group[0].text}" if len(group) == 1 else f"Delete {counted(len(group), 'sentence')}"
        if _only_loses(search, tool, edited):
            versions = {**of_other_tools, tool.name: edited}
            gains = gains_of(search.run(versions, tasks, tool.name), before, tasks)
            does_harm = is_gain(-gains)
            search.note(tool.name, change, "does harm" if does_harm else "kept", gains)
            if not does_harm:
                kept, gone = versions, [*gone, *group]
                continue
        if half := len(group) // 2:
            groups += [group[half:], group[:half]]
    return kept


def _spare(search: Search, tool: Tool) -> list[Sentence]:
    """The sentences that the open tasks could miss: those of a tool, or an argument, that a trial used with success."""
    trials = [trial for trials in search.at_start.values() for trial in trials if trial.score > 0]
    calls = [call for trial in trials for call in trial.calls if call.name == tool.name]
    if not calls:
        return []
    used = {argument for call in calls for argument in call.arguments}
    spare = []
    for sentence in removable(tool, search.documentation.level):
        arguments = {name.partition(".")[0] for name in sentence.arguments}
        if arguments <= used:
            spare.append(sentence)
    return spare


def _only_loses(search: Search, tool: Tool, edited: Tool) -> bool:
    """With a paragraph gone, the next can take its place, and show at a level that hid it."""

    def words(version: Tool) -> set[str]:
        return {word for sentence in sentences(version, search.documentation.level) for word in sentence.text.split()}

    return words(edited) <= words(tool) and search.documentation.can_test(edited)
