"""Sort the sentences of untagged documentation into sections. The model only names sections; it writes no text."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from typing import Any

from corral_nb.improving.replies import ask_for_draft
from corral_nb.models.model import Model, as_model
from corral_nb.tools.levels import ENTRY_SECTIONS, SECTIONS, Variant
from corral_nb.tools.prose import Sentence, sentences, texts, with_texts
from corral_nb.tools.schemas import Place
from corral_nb.tools.tags import find_tags
from corral_nb.tools.tool import Tool, as_tools

SENTENCES_A_REQUEST = 30
# The first sentence is the brief one. Offered that section too, a small model puts everything in it.
_MEANINGS = {
    "detailed": "more on what it does or means",
    "procedural": "when to use it, or when not to",
    "contextual": "background, or how it works inside",
    "workflow": "what to call or do before or after it",
    "syntactical": "how an input must be written: its format, unit or allowed values",
    "examples": "an example",
    "raises": "an error, or when it fails",
    "limitations": "what it cannot do, or a warning",
    "returns": "what it gives back",
}
_REQUEST = """Sort the sentences of a tool's documentation into these sections:

{sections}

Copy each sentence, and name its section after an arrow. For a tool that sends mail, that would be:

1. It cannot attach files. -> limitations
2. Write the address as name@host. -> syntactical
3. Look up the address first. -> workflow
4. Use it when the user wants to write to someone. -> procedural
5. The mail goes to all who are named, in one message. -> detailed

The tool is {name}. {summary}

{numbered}

Reply with these {count} line(s), each with its section, and nothing else."""
_COPY = re.compile(r"(?m)^(\W*\d{1,4})\W.*(?:->|→)")  # A copied sentence may hold a section's name.
_LABEL = re.compile(rf"(?im)(?:^|[,{{])\W*(?:sentence )?(\d{{1,4}})\W+(?:.*?[:>-]\W*)??({'|'.join(SECTIONS)})\b")
_EVERYTHING = Variant("comprehensive", add="returns")  # Unlike full, it shows no tags.


def draft_tags(tools: Any, model: Any) -> list[Tool]:
    """The tools with their sentences tagged by a model, so that the levels differ. No word is added or lost.

    The first sentence stays the summary. A text that has tags, and what stands under a heading such as
    `Returns:`, stay as they are.
    """
    from tqdm.auto import tqdm

    given, writer = as_tools(tools), as_model(model)
    if any(map(_unsorted, given)):
        writer.prepare(native=False)
    return [_tagged(tool, writer) for tool in tqdm(given, "draft_tags", unit="tool", delay=1)]


def _unsorted(tool: Tool) -> list[Sentence]:
    """All but the first untagged sentence of the tool, and of each argument."""
    tagged = {place for place, text in texts(tool).items() if find_tags(text)[0]}
    groups: dict[tuple[Place, tuple[str, ...]], list[Sentence]] = {}
    for each in sentences(tool, _EVERYTHING):
        if each.section in ("prose", "args_brief") and each.place not in tagged:
            groups.setdefault((each.place, each.arguments), []).append(each)
    return [each for group in groups.values() for each in group[1:]]


def _tagged(tool: Tool, writer: Model) -> Tool:
    unsorted, sections = _unsorted(tool), dict[Sentence, str]()
    for start in range(0, len(unsorted), SENTENCES_A_REQUEST):
        sections |= _sections(tool, unsorted[start : start + SENTENCES_A_REQUEST], writer)
    if not sections:
        if unsorted:
            warnings.warn(f"{writer.label} named no section for {tool.name}, so it has no tags.", stacklevel=3)
        return tool
    tags = {each: _tag(each, sections.get(each, "detailed")) for each in unsorted}
    if not any(tags.values()):
        warnings.warn(f"{writer.label} called all of {tool.name} brief, so it has no tags.", stacklevel=3)
        return tool
    prose = texts(tool)
    drafted = with_texts(tool, {place: _wrap(prose[place], place, tags) for place in {each.place for each in tags}})
    if _words(drafted) != _words(tool):
        warnings.warn(f"Tags would change the words that {tool.name} shows, so it has none.", stacklevel=3)
        return tool
    return drafted


def _sections(tool: Tool, batch: list[Sentence], writer: Model) -> dict[Sentence, str]:
    def line(number: int, sentence: Sentence) -> str:
        about = f"(Of the argument {', '.join(sentence.arguments)}.) " if sentence.arguments else ""
        return f"{number}. {about}{sentence.text}"

    prompt = _REQUEST.format(
        sections="\n".join(f"- {name}: {meaning}" for name, meaning in _MEANINGS.items()),
        name=tool.name,
        summary=next((each.text for each in sentences(tool, "minimal")), ""),
        numbered="\n".join(line(number, each) for number, each in enumerate(batch, 1)),
        count=len(batch),
    )
    reply = _COPY.sub(r"\1:", ask_for_draft(writer, prompt))
    labels = {int(number): name.lower() for number, name in _LABEL.findall(reply)}
    return {each: labels[number] for number, each in enumerate(batch, 1) if number in labels}


def _tag(sentence: Sentence, section: str) -> str | None:
    """An argument has fewer sections, and its untagged text is its brief one."""
    if sentence.section == "prose":
        return "WORKFLOW_INTEGRATION" if section == "workflow" else section.upper()
    if section == "brief":
        return None
    return f"ARGS_{section.upper()}" if section in ENTRY_SECTIONS else "ARGS_DETAILED"


def _wrap(text: str, place: Place, tags: dict[Sentence, str | None]) -> str:
    """Neighbours in one section share a pair of tags."""
    runs: list[tuple[int, int, str]] = []
    for sentence in sorted((each for each in tags if each.place == place), key=lambda each: each.start):
        if tag := tags[sentence]:
            joins = runs and runs[-1][2] == tag and not text[runs[-1][1] : sentence.start].strip()
            runs.append((runs.pop()[0] if joins else sentence.start, sentence.end, tag))
    for start, end, tag in reversed(runs):
        text = f"{text[:start]}[{tag}] {text[start:end]} [/{tag}]{text[end:]}"
    return text


def _words(tool: Tool) -> Counter[str]:
    return Counter(re.findall(r"\w+|\S", tool.render(_EVERYTHING)))
