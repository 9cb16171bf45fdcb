"""A writer's sentence: read it from the reply, put it in its place, and check it with lint."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from corral_nb.agent.formats.reasoning import without_reasoning
from corral_nb.agent.formats.reply import Unreadable
from corral_nb.improving.leakage import without_examples
from corral_nb.models.completion import Completion
from corral_nb.tools.levels import Variant
from corral_nb.tools.lint import lint
from corral_nb.tools.prose import DOCSTRING, Sentence, sentences, split_sentences, texts, with_texts
from corral_nb.tools.tool import Tool

_REPLACE = re.compile(r"(?im)^\W*replace (?P<number>\d{1,4})[*_]*:[*_]*")
_LEAD_IN = re.compile(
    r"(?i)\A\W*(?:add|(?:new )?sentence|.{0,40}\bhere(?: is|['\u2019]s)\b[^:\n]*)[*_]*:[*_]*|\A.*:[*_ ]*\n"
)
_FENCED_SENTENCE = re.compile(r"```[^`\n]*\n(?P<text>(?:(?!```)[\s\S])*[.!?])\s*```")
_QUOTED_LINE = re.compile(r"""(?m)^(?:> ?)?(?P<mark>"(?!")|\*\*|(?<=> ))(?P<text>(?!.*[.!?]" ).*[.!?])(?P=mark) *$""")


def said_in(completion: Completion) -> str:
    """The reply less its reasoning, and less its last line if that was cut off."""
    try:
        text = without_reasoning(completion.message.get("content") or "")
    except Unreadable:
        return ""
    return text.rpartition("\n")[0] if completion.cut_off else text


def read_proposal(reply: str) -> tuple[str, int]:
    """The writer's text on one line, and the number of the sentence that it replaces, or 0."""
    marker = _REPLACE.search(reply)
    reply = reply[marker.end() :] if marker else _LEAD_IN.sub("", reply.strip())
    if set_apart := _FENCED_SENTENCE.search(reply) or _QUOTED_LINE.search(reply.strip()):
        reply = set_apart["text"]
    lines = [line for line in reply.splitlines() if not line.startswith("```")]
    return " ".join(" ".join(lines).split()), int(marker["number"]) if marker else 0


def mentions(text: str, name: str) -> bool:
    return bool(re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", text))


@dataclass(frozen=True)
class Proposal:
    """Text for a tool, about one argument or none, that is added or takes a sentence's place."""

    tool: Tool
    argument: str | None
    level: Variant
    text: str
    replaced: Sentence | None

    def __str__(self) -> str:
        return f"{self.text} (for: {self.replaced.text})" if self.replaced else self.text

    @cached_property
    def edited(self) -> Tool:
        """A new sentence follows what the level shows of the argument, or else the tool's summary."""
        prose = texts(self.tool)
        if self.replaced:
            place, start, end, text = self.replaced.place, self.replaced.start, self.replaced.end, self.text
        elif last := self._last_neighbour():
            full_stop = "." if last.text[-1].isalnum() else ""
            place, start, end, text = last.place, last.end, last.end, f"{full_stop} {self.text}"
        else:
            return with_texts(self.tool, {DOCSTRING: f"{self.text}\n\n{prose[DOCSTRING].strip()}".strip()})
        return with_texts(self.tool, {place: prose[place][:start] + text + prose[place][end:]})

    def _last_neighbour(self) -> Sentence | None:
        own = [sentence for sentence in sentences(self.tool, self.level) if sentence.arguments == (self.argument,)]
        if own:
            return [sentence for sentence in own if sentence.section == own[0].section][-1]
        summary = sentences(self.tool, Variant("minimal", drop=self.level.drop))
        return summary[-1] if summary else None

    def parts(self) -> list[str]:
        """Its sentences. One that is only an example stays with the rule before it."""
        parts: list[str] = []
        for start, end in split_sentences(self.text):
            sentence = self.text[start:end]
            is_example = bool(parts) and not without_examples(sentence)
            parts.append(f"{parts.pop()} {sentence}" if is_example else sentence)
        return parts

    def without(self, part: str) -> Proposal:
        return replace(self, text=" ".join(other for other in self.parts() if other != part))

    def new_mistake(self, offered: Sequence[Tool]) -> str | None:
        """What lint finds wrong with the text, such as a default that is not so or a tool that does not exist."""
        others = [tool for tool in offered if tool.name != self.tool.name]
        versions = [self.edited]
        # Lint checks a default only in the argument's own description, and the text may stand in the summary.
        named = [name for name in self.tool.parameters["properties"] if mentions(self.text, name)] or [self.argument]
        if len(named) == 1 and named[0]:
            versions.append(with_texts(self.tool, {("parameters", "properties", named[0], "description"): self.text}))
        known = {finding.message for finding in lint([self.tool], beside=others)}
        for version in versions:
            for finding in lint([version], beside=others):
                if finding.severity == "mistake" and finding.message not in known:
                    return finding.message
        return None
