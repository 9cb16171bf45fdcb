"""Find the tags in a docstring, and tell them from other brackets."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass
from functools import lru_cache

from corral_nb.tools.levels import ENTRY_SECTIONS, SECTIONS, SUBSECTIONS

# Tag name -> section. RETURNS has no tag of its own in Corral, but its meaning is plain.
_KNOWN = {
    **{name.upper(): name for name in (*SECTIONS, *SUBSECTIONS)},
    "WORKFLOW_INTEGRATION": "workflow",
    **{f"{prefix}_{name.upper()}": name for prefix in ("ARGS", "RETURNS") for name in ENTRY_SECTIONS},
}
# Markers that other tool files use, which belong to no section.
_STRAY = {"ERRORS"}
_BRACKET = re.compile(r"\[ ?(?P<slash>[/\\]{0,2}) ?(?P<name>[A-Za-z][A-Za-z_ -]{2,30}?) ?(?P<after>/?)\]")
_CLOSER_LEFT_OPEN = re.compile(r"\[(?P<slash>/)(?P<name>[A-Z_]{5,30})(?P<after>)(?=\s|$)(?! ?\])")


@dataclass
class Tag:
    start: int
    end: int
    name: str  # As it should be spelt.
    closes: bool
    closed: bool = False  # For an opener: its closer exists.

    @property
    def section(self) -> str | None:
        return _KNOWN.get(self.name)

    @property
    def prefix(self) -> str | None:
        prefix, _, rest = self.name.partition("_")
        return prefix.lower() if rest and prefix in ("ARGS", "RETURNS") else None

    @property
    def identity(self) -> str:
        """What an opener and its closer share, even when only one has the prefix."""
        return self.section or self.name


@dataclass(frozen=True)
class Issue:
    """Something that the parser had to guess, at an offset in the docstring."""

    offset: int
    code: str
    message: str


@lru_cache(maxsize=1024)
def _nearest(name: str) -> str:
    close = difflib.get_close_matches(name, _KNOWN, n=1, cutoff=0.8) if len(name) >= 4 else []
    return close[0] if close and name not in _STRAY else name


def find_tags(text: str) -> tuple[list[Tag], list[Issue]]:
    """Return the tags in order, each opener knowing whether it is closed, and what was wrong with them."""
    matches = sorted([*_BRACKET.finditer(text), *_CLOSER_LEFT_OPEN.finditer(text)], key=re.Match.start)
    named = [(match, _nearest(re.sub("[ -]", "_", match["name"].upper()))) for match in matches]
    opened = {name for match, name in named if not (match["slash"] or match["after"])}
    closed = {name for match, name in named if match["slash"] or match["after"]}
    tags, issues = [], []
    for match, name in named:
        closes = bool(match["slash"] or match["after"])
        upper = match["name"].isupper()
        before = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        if name in _KNOWN:
            paired = name in opened and name in closed
            is_tag = match["name"] == name or paired or (upper and (closes or not before.strip()))
        else:
            is_tag = upper and (name in _STRAY or (name in opened and name in closed))
        if not is_tag:
            opens_line = not before.strip() and match["name"][0].isupper() and text[match.end() :][:1] not in ("(", "[")
            if name in _KNOWN and (closes or opens_line):
                message = f"{match[0]} was read as text. For a tag, write [{name}] and [/{name}]."
                issues.append(Issue(match.start(), "mistyped-tag", message))
            continue
        tags.append(Tag(match.start(), match.end(), name, closes))
        proper = f"[/{name}]" if closes else f"[{name}]"
        if name not in _KNOWN and not closes:
            issues.append(Issue(match.start(), "unknown-tag", f"{match[0]} is no known tag and was ignored."))
        elif name in _KNOWN and match[0] != proper:
            issues.append(Issue(match.start(), "mistyped-tag", f"{match[0]} was read as {proper}."))
    return tags, issues + _pair(text, tags)


def _pair(text: str, tags: list[Tag]) -> list[Issue]:
    issues = []
    waiting: dict[str, Tag] = {}
    for tag, following in zip(tags, [*tags[1:], None], strict=False):
        opener = waiting.pop(tag.identity, None)
        ends_line = not text[tag.end :].partition("\n")[0].strip()
        follows_text = text[: tag.start].rpartition("\n")[2].strip()[-1:] not in ("", ":")
        has_own_closer = following and following.closes and following.identity == tag.identity
        if opener and not tag.closes and ends_line and follows_text and not has_own_closer:
            tag.closes = True
            issues.append(Issue(tag.start, "mistyped-tag", f"[{tag.name}] was read as [/{tag.name}]."))
        if not tag.closes:
            waiting[tag.identity] = tag
        elif opener:
            opener.closed = True
        elif tag.section:
            issues.append(Issue(tag.start, "unopened-tag", f"[/{tag.name}] closes nothing. Add [{tag.name}]."))
    return issues + [
        Issue(tag.start, "unclosed-tag", f"[{tag.name}] is never closed, so it runs to the next section.")
        for tag in tags
        if tag.section and not tag.closes and not tag.closed
    ]
