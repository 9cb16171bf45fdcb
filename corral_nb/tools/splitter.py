"""Where a text may be cut into sentences. When in doubt it is not, since half a sentence is nonsense."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

LIST_MARKER = r"(?:[-*+•]|\d{1,2}[.)])[ ]"
_BLANKS = r"[^\S\n]*"


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


# Where a sentence may end: at its mark, or at a line's end before a blank line, an item, a heading, a label or a call.
_MARK = rf"""[.!?]["')\]*]*(?=\s+[^\sa-z]|{_BLANKS}\n|[ ]+[a-z]+_)|\}}(?=\n[A-Z{{])|[\u3002\uff01\uff1f]"""
_LINE_END = rf"\n(?={_BLANKS}(?:\n|{LIST_MARKER}|>>>[ ]|#+[ ]|[A-Z]\w*:[ ]|[\w.]+\(.*\){_BLANKS}$))"
_END = re.compile(f"{_MARK}|{_LINE_END}", re.MULTILINE)

# What is never cut. A table is one sentence, since its rows mean nothing without its header.
_FENCE = r"^[ \t]*(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+)(?s:.*?)(?:^[ \t]*(?P=fence)[`~]*|\Z)"
_ROW = r"[^\n|]*\|.*"
_TABLE = rf"^{_ROW}\n(?=.*-)(?=.*\|)[-:| \t\r]+$(?:\n{_ROW})*|^[ \t]*[|+].*\|.*(?:\n[ \t]*(?:\||\+[-=]).*)*"
_TAG_LINE = r"^[ \t]*</?[A-Za-z][\w-]*(?: [\w-]+=[^<>\n]*)?>[ \t\r]*$"  # Such as <examples>. It is in no sentence.
_WHOLE = re.compile(
    "|".join(
        [
            _FENCE,
            f"(?P<apart>{_TABLE}|{_TAG_LINE})",
            r"`[^`\n]+`",
            r'"[^"\n]*"',
            r"\u201c[^\u201c\u201d\n]*\u201d",
            r"(?<!\w)'[^'\n]+'(?!\w)",
            r"\*\*(?=\w)[^*\n]+(?<! )\*\*",
            r"\((?:[^()\n]|\n(?!\n)){0,401}\)",
            r"\[[^\[\]\n]+\](?=\()",
        ]
    ),
    re.MULTILINE,
)

_NEVER_LAST = _any_of(r"vs cf approx incl excl esp resp viz fig eq al dr mr mrs prof eg ie (?:[a-z]\.)+[a-z] ph\.d")
_SELDOM_LAST = _any_of(
    "max min avg std dev est ca no nos nr num vol pp ch sec secs hr hrs ft oz lb lbs sq deg temp ext tel ref dept misc "
    "inc ltd co corp bros jr sr st mt ave blvd rd apt jan feb apr jun jul aug sep sept oct nov dec"
)
_ABBREVIATION = re.compile(rf"(?<![\w.])(?i:{_NEVER_LAST})\.$")
_DOUBTFUL = re.compile(rf"""(?<![^\s("'*])(?:(?i:{_SELDOM_LAST})|Ms|p|(?:[A-Z]\.-)?[A-ZÀ-Þ])\.$""")  # Or an initial.
_OPENER = re.compile(
    r"\s+"
    + _any_of(
        "A An The This That These It Its If When For To In Use Uses Set Do Must Only Each All Any You Then Otherwise "
        "Default Defaults Returns Optional Required Example Note"
    )
    + r"\b(?!\.)"
)
_SYMBOL = r"[!-/:-@\[-`{-~]"
_LISTED_MARK = re.compile(rf"""(?<!\S)(?:{_SYMBOL}*[?!]|["'(\[]?\.+)["')\]*]*$""")  # As the ? in "# ? &".
_SYMBOLS_NEXT = re.compile(rf"[ ]+{_SYMBOL}+(?!\S)")
_ONLY_A_NUMBER = re.compile(r"(?i)[-*#\s]*(?:step )?(?:\d+(?:\.\d+)*|[a-z]|[ivx]+)[.)]\**\s*")
_NUMBER_IN_A_LINE = re.compile(r"(?<!\S)(\d{1,2})\.(?= )")
_LONGEST_WORD = 20  # How far back an abbreviation is looked for.


def split_sentences(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each sentence, list item, table or example, with no white space around it."""
    parts: list[tuple[int, int]] = []
    for start, end in itertools.pairwise([0, *_ends(text), len(text)]):
        if part := text[start:end].strip():
            start = text.index(part, start)
            if parts and _continues(text, parts[-1], start, part):
                parts[-1] = parts[-1][0], start + len(part)
            else:
                parts.append((start, start + len(part)))
    return (span for span in parts if _says_something(text[slice(*span)]))


def _ends(text: str) -> Iterator[int]:
    inside, edges = set[int](), set[int]()
    for whole in _WHOLE.finditer(text):
        inside.update(range(whole.start() + 1, whole.end()))
        if whole["apart"]:
            edges.update(whole.span())
    ends = {match.end() for match in _END.finditer(text)} - inside - _after_list_numbers(text)
    start = 0
    for end in sorted(ends | edges):
        if end in edges or text[end - 1] == "\n" or _mark_ends_sentence(text, start, end):
            yield (start := end)


def _after_list_numbers(text: str) -> set[int]:
    """As in "Steps: 1. Open it. 2. Close it." A number counts only in a series, for "Default: 1." does end."""
    numbers = list(_NUMBER_IN_A_LINE.finditer(text))
    found = set()
    for this, following in itertools.pairwise(numbers):
        opens_list = this[1] == "1" and not text[max(this.start() - 2, 0) : this.start()].rstrip().isalnum()
        is_next = int(following[1]) == int(this[1]) + 1 and not text.endswith(": ", 0, following.start())
        if (opens_list or this.end() in found) and is_next:
            found |= {this.end(), following.end()}
    return found


def _mark_ends_sentence(text: str, start: int, end: int) -> bool:
    last_word = max(start, end - _LONGEST_WORD), end
    if _ABBREVIATION.search(text, *last_word) or _LISTED_MARK.search(text, *last_word):
        return False
    if _SYMBOLS_NEXT.match(text, end) or _ONLY_A_NUMBER.fullmatch(text, start, end):
        return False
    return not _DOUBTFUL.search(text, *last_word) or bool(_OPENER.match(text, end))


def _continues(text: str, before: tuple[int, int], start: int, part: str) -> bool:
    """Symbols stay with their sentence. A list's item is whole, or its rest would read as part of the item before."""
    gap = text[before[1] : start]
    if gap.count("\n") > 1 or re.match(LIST_MARKER, f"{part} ") or re.match(_TAG_LINE, text[slice(*before)]):
        return False
    if not re.search(r"\w", part):
        return True
    if not re.compile(LIST_MARKER).match(text, before[0]) or re.match(_TAG_LINE, part):
        return False
    marker_column = before[0] - (text.rfind("\n", 0, before[0]) + 1)
    return "\n" not in gap or len(gap.partition("\n")[2]) > marker_column


def _says_something(part: str) -> bool:
    return bool(re.search(r"\w", part)) and not re.fullmatch(LIST_MARKER, f"{part} ") and not re.match(_TAG_LINE, part)
