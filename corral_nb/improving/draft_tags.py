"""Sort the sentences of untagged documentation into sections. The model only names sections; it writes no text."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from typing import Any

from corral_nb.improving.proposal import said_in
from corral_nb.models.faults import ModelError, ProviderFault
from corral_nb.progress_bars import progress_bar
from corral_nb.results.formatting import counted
from corral_nb.study.ledger import Stopped
from corral_nb.study.reply_cache import Writer
from corral_nb.tools.kept_sentences import beyond_summaries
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


class _Unusable(Exception):
    """Why a tool stays as it is."""


def draft_tags(tools: Any, model: Any, *, max_cost: float | None = None) -> list[Tool]:
    """The tools with their sentences tagged by a model, so that the levels differ. No word is added or lost.

    The first sentence stays the summary. A text that has tags, and what stands under a heading such as
    `Returns:`, stay as they are. If a later request fails, the drafts so far are returned, with a warning.

    Args:
        max_cost: Dollars after which no further request is sent.
    """
    given, writer = as_tools(tools), Writer(model, max_cost)
    if any(_unsorted(tool) for tool in given):
        writer.prepare()
    drafts: dict[Tool, Tool] = {}
    for tool in progress_bar(len(given), "draft_tags", unit="tool", iterable=given, delay=1):
        try:
            if unsorted := _unsorted(tool):
                drafts[tool] = _tagged(tool, _ask_for_sections(tool, unsorted, writer))
        except _Unusable as reason:
            warnings.warn(f"{tool.name} has no tags, since {reason}.", stacklevel=2)
        except Stopped as reason:
            warnings.warn(f"{tool.name} and the tools after it have no tags, since {reason}.", stacklevel=2)
            break
        except (ProviderFault, ModelError) as error:
            failure = f"The request to {writer.label} for the tags of {tool.name} failed: {error}"
            if not drafts:
                raise ModelError(failure) from None
            warnings.warn(f"{failure} The tools before it keep their drafts. Draft again for the rest.", stacklevel=2)
            break
    return [drafts.get(tool, tool) for tool in given]


def _unsorted(tool: Tool) -> list[Sentence]:
    """All but the first untagged sentence of the tool, and of each argument."""
    tagged = {place for place, text in texts(tool).items() if find_tags(text)[0]}
    untagged = [
        sentence
        for sentence in sentences(tool, _EVERYTHING)
        if sentence.section in ("prose", "args_brief") and sentence.place not in tagged
    ]
    return beyond_summaries(untagged)


def _ask_for_sections(tool: Tool, unsorted: list[Sentence], writer: Writer) -> dict[Sentence, str]:
    """A section for every sentence. Those that a reply skips, or is cut off before, are asked for again."""
    sections: dict[Sentence, str] = {}
    skipped: list[Sentence] = []
    while waiting := [sentence for sentence in unsorted if sentence not in sections and sentence not in skipped]:
        batch = waiting[:SENTENCES_A_REQUEST]
        reply = writer.ask(_request(tool, batch))
        labels = {int(number): name.lower() for number, name in _LABEL.findall(_COPY.sub(r"\1:", said_in(reply)))}
        named = {sentence: labels[number] for number, sentence in enumerate(batch, 1) if number in labels}
        if not named and reply.cut_off:
            raise _Unusable(f"the reply of {writer.label} was cut off before it named a section. Raise its max_tokens")
        if not named:
            skipped += batch
        sections |= named
    if not sections:
        raise _Unusable(f"{writer.label} named no section for {tool.name}")
    if skipped:
        count = counted(len(skipped), "sentence")
        warnings.warn(f"{writer.label} would not sort {count} of {tool.name}, left under detailed.", stacklevel=3)
    return sections | dict.fromkeys(skipped, "detailed")


def _request(tool: Tool, batch: list[Sentence]) -> str:
    lines = []
    for number, sentence in enumerate(batch, 1):
        about = f"(Of the argument {', '.join(sentence.arguments)}.) " if sentence.arguments else ""
        lines.append(f"{number}. {about}{sentence.text}")
    summary = sentences(tool, "minimal")
    return _REQUEST.format(
        sections="\n".join(f"- {name}: {meaning}" for name, meaning in _MEANINGS.items()),
        name=tool.name,
        summary=summary[0].text if summary else "",
        numbered="\n".join(lines),
        count=len(batch),
    )


def _tagged(tool: Tool, sections: dict[Sentence, str]) -> Tool:
    tags: dict[Place, dict[Sentence, str]] = {}
    for sentence, section in sections.items():
        if tag := _tag(sentence, section):
            tags.setdefault(sentence.place, {})[sentence] = tag
    if not tags:
        raise _Unusable(f"the model called all of {tool.name} brief")
    prose = texts(tool)
    drafted = with_texts(tool, {place: _wrap(prose[place], tags[place]) for place in tags})
    if _words(drafted) != _words(tool):
        raise _Unusable("they would change the words that it shows")
    return drafted


def _tag(sentence: Sentence, section: str) -> str | None:
    """An argument has fewer sections, and its untagged text is its brief one."""
    if sentence.section == "prose":
        return "WORKFLOW_INTEGRATION" if section == "workflow" else section.upper()
    if section == "brief":
        return None
    return f"ARGS_{section.upper()}" if section in ENTRY_SECTIONS else "ARGS_DETAILED"


def _wrap(text: str, tags: dict[Sentence, str]) -> str:
    """Neighbours in one section share a pair of tags."""
    runs: list[tuple[int, int, str]] = []
    for sentence in sorted(tags, key=lambda sentence: sentence.start):
        start, tag = sentence.start, tags[sentence]
        if runs:
            last_start, last_end, last_tag = runs[-1]
            if last_tag == tag and not text[last_end:start].strip():
                start = last_start
                runs.pop()
        runs.append((start, sentence.end, tag))
    for start, end, tag in reversed(runs):
        text = f"{text[:start]}[{tag}] {text[start:end]} [/{tag}]{text[end:]}"
    return text


def _words(tool: Tool) -> Counter[str]:
    return Counter(re.findall(r"\w+|\S", tool.render(_EVERYTHING)))
