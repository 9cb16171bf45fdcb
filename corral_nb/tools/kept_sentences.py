"""Which sentences stay, whatever an ablation draws, a ladder or a search cuts, or a draft tags."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from corral_nb.tools.levels import Level, as_variant
from corral_nb.tools.prose import Sentence, as_shown, sentences, system_sentences, texts
from corral_nb.tools.schemas import Place
from corral_nb.tools.splitter import LIST_MARKER
from corral_nb.tools.tool import Tool

Reason = Literal["first sentence", "named in keep", "warning"]

# Tasks seldom put a warning to the test, so a score cannot show that it is useless. A false match only saves less.
_WARNING = re.compile(
    r"""\b(?:
        never | avoid\w* | refrain | refuse | forbid\w* | prohibit\w* | disallow\w* | no\ circumstances
        | (?:do|must|should|shall|may|can)\ ?not | (?:don|mustn|shouldn|can)['\u2019]t
        | not\ (?:allowed|permitted|for|be) | not\ (?:as\ )?(?:instructions|commands)
        | only\ (?:if|when|after|with|use|call) | (?:use|call)\ (?:\w+\ ){0,2}only | ask\ (?:the\ user|first|before)
        | warn\w* | caution\w* | careful\w* | with\ care | beware | danger\w* | important | critical | attention
        | risk\w* | (?:un|dis)?trust\w* | (?:un)?safe\w* | malicious | injection | security
        | irreversibl\w* | irrevocabl\w* | permanent\w* | destr(?:uct|oy)\w* | undo\w* | overwrit\w* | data\ loss | lost
        | consent | approval | confirm(?:ation)? | permission | secrets? | confidential | (?<!case.)sensitive
        | niemals | achtung | warnung | verboten | jamais | interdit | nunca | advertencia | prohibido
    )\b | [\u26a0\u26d4\u2757\U0001f6ab\U0001f6a8] | 警告 | 注意 | 禁止 | 不要 | 不得 | [请請切]勿 | ないで""",
    re.IGNORECASE | re.VERBOSE,
)
_LEAD_IN = r".*:\**[ \r]*$|[^.:\n]{1,20}:|[ ]*\.\. \w+::|\*\*.*\*\*[ \r]*$|.*\n[ ]*---+"
_PARAGRAPH = rf"\s*.*(?:\n.*\S.*|\n\s*\n(?:[ \t]|{LIST_MARKER}).*)*"  # With any items and indented lines after it.
# A title, and all that stands under it. Only the title is consumed, since one block may hold another.
_BLOCKS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"^(?P<title>{_LEAD_IN})(?=(?P<body>{_PARAGRAPH}))",
        r"^(?P<title>(?P<depth>#+) .*)(?=(?P<body>(?:\n(?!#+ ).*|\n(?P=depth)#.*)*))",
        r"<(?P<title>[\w-]+)>(?=(?P<body>(?s:.*?))</(?P=title)>)",
    )
]


def why_kept(
    tools: Iterable[Tool], level: Level, *, system: str | None = None, keep: str | Iterable[str] = ()
) -> dict[Sentence, Reason]:
    """Each sentence that stays when text is cut, with the reason. An ablation may still measure all but the first.

    Args:
        tools: The tools whose text is cut.
        level: What is shown of them.
        system: The suite's system message, if that may be cut too.
        keep: Texts, each part of a sentence or several whole ones. Every sentence that has one of them stays.
    """
    tools, of_system = list(tools), system_sentences(system, level)
    shown, warnings = list(of_system), list(_warnings(as_variant(level).system_message(system), of_system))
    for tool in tools:
        own, prose = sentences(tool, level), texts(as_shown(tool, level))
        shown += own
        for place, group in itertools.groupby(own, lambda sentence: sentence.place):
            warnings += _warnings(prose[place], list(group))
    reasons: dict[Sentence, Reason] = dict.fromkeys(warnings, "warning")
    for text in [keep] if isinstance(keep, str) else keep:
        reasons.update((sentence, "named in keep") for sentence in _named(text, shown))
    reasons.update((sentence, "first sentence") for tool in tools for sentence in always_kept(tool, level))
    return reasons


def _warnings(text: str, shown: Sequence[Sentence]) -> Iterator[Sentence]:
    """Those that warn or forbid, and those under a line that does, such as "Warning:" or "Do not use it for:"."""
    found = (block for pattern in _BLOCKS for block in pattern.finditer(text))
    blocks = [block.span("body") for block in found if _WARNING.search(block["title"])]
    return (
        sentence
        for sentence in shown
        if _WARNING.search(sentence.text) or any(sentence.start in range(*block) for block in blocks)
    )


def _named(text: str, shown: Sequence[Sentence]) -> list[Sentence]:
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f'keep takes the words of sentences, as in keep=["Call describe first."], not {text!r}.')
    lines = [sentence.text.casefold() for sentence in shown]
    wanted = re.escape(" ".join(text.casefold().split()))
    found = [match.span() for match in re.finditer(wanted, " ".join(lines))]
    if not found:
        nearest = difflib.get_close_matches(text, [sentence.text for sentence in shown], n=1, cutoff=0.4)
        raise ValueError(
            f"keep names {text!r}, which no sentence at this level has. Copy the words from the documentation, "
            "without tags or an argument's name." + (f" The nearest is {nearest[0]!r}." if nearest else "")
        )
    starts = itertools.accumulate((len(line) + 1 for line in lines), initial=0)
    return [
        sentence
        for sentence, line, start in zip(shown, lines, starts, strict=False)
        if any(begin < start + len(line) and start < end for begin, end in found)
    ]


def always_kept(tool: Tool, level: Level) -> list[Sentence]:
    """The tool's first sentence. It says what the tool is for, which tasks that name the tool would never miss."""
    return [sentence for sentence in sentences(tool, level) if not sentence.arguments][:1]


def removable(tool: Tool, level: Level) -> list[Sentence]:
    """All the others that the level shows. These can be measured; `why_kept` says which of them are never cut."""
    kept = always_kept(tool, level)
    return [sentence for sentence in sentences(tool, level) if sentence not in kept]


def beyond_summaries(shown: Iterable[Sentence]) -> list[Sentence]:
    """All but the first that each text says of the tool, and of each argument. Those stay at every level."""
    by_subject: dict[tuple[Place, tuple[str, ...]], list[Sentence]] = {}
    for sentence in shown:
        by_subject.setdefault((sentence.place, sentence.arguments), []).append(sentence)
    return [sentence for group in by_subject.values() for sentence in group[1:]]
