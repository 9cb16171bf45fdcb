"""Split a docstring into pieces of text, each in one section of the tool or of one argument.

Google, NumPy, Sphinx and Markdown layouts are read in the same pass as the tags, because each decides what the
other means: `Args:` inside [EXAMPLES] is text, and [BRIEF] under `Returns:` is not the tool's.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from corral_nb.tools.levels import ENTRY_SECTIONS, SUBSECTIONS
from corral_nb.tools.tags import Issue, Tag, find_tags

_HEADINGS = {
    "args": "args, arguments, parameters, params, keyword args, keyword arguments, other parameters",
    "returns": "returns, return, yields",
    "raises": "raises, exceptions",
    "examples": "examples, example, usage, example usage, usage example, usage examples",
    "limitations": "notes, note, warnings, warning, warns",
    "prose": "see also, references, attributes, todo",
}
_BLOCK_OF = {heading: block for block, headings in _HEADINGS.items() for heading in headings.split(", ")}
# Words that are sure to be headings only when they are marked as such.
_MARKDOWN_BLOCK_OF = {
    **_BLOCK_OF,
    **dict.fromkeys(("limitations", "caveats"), "limitations"),
    **dict.fromkeys(("errors", "throws"), "raises"),
    "return value": "returns",
}
_MARKDOWN_HEADING = re.compile(
    r"\s*(?:(?P<depth>#{1,6}) +(?P<title>[^[]*)|\*\*(?P<bold>[A-Za-z ]+)(?::\*\*|\*\*:|\*\*$))"
)
FENCE = re.compile(r"^[ ]*```[^`\n]*\n.*?^[ ]*```", re.MULTILINE | re.DOTALL)
_DOCTEST = re.compile(r"[ ]*(?:```.*\s*)?>>>")
_EXAMPLES_HEADING = re.compile(r"\s*(?:Examples?|Usage examples?)\b[^:.[]*:")  # Such as "Example queries:".
_NO_ARGUMENTS = re.compile(r"(?i)[-*(\s]*(?:none|n/a|no (?:arguments|parameters|args))(?: required| needed)?[.)]*")
_GOOGLE_HEADING = re.compile(r"\s*(?:\.\. )?(?P<title>[A-Za-z][A-Za-z ]*?) ?::?(?P<rest>.*)")
_NUMPY_HEADING = re.compile(r"[ ]*(?P<title>[A-Za-z][A-Za-z ]*?)[ ]*\n[ ]*-{3,}[ ]*(?=\n|$)")
_SPHINX_FIELD = re.compile(
    r"\s*:(?P<field>param|parameter|arg|argument|key|keyword|type|rtype|returns?|yields?|raises?)"
    r"(?: +(?P<about>[^:]*))?:"
)
_GOOGLE_ENTRY = re.compile(r"\s*(?:[-*] +)?[*`]*(?P<names>\w+(?:, *\w+)*)[*`]* *(?P<type>\(.*?\))? *:(?!//)")
# Names such as `$top` or `page-size`, and a dash for the colon, are taken only for a parameter that exists.
_LOOSE_ENTRY = re.compile(
    r"\s*(?:[-*] +)?[*`]*(?P<names>[^\s*`]+?)[*`]*(?: *\(.*?\))?(?: *:(?=\s|$)| +[-\u2013\u2014] )"
)
_NUMPY_ENTRY = re.compile(r"\s*\**(?P<names>\w+(?:, *\w+)*) *(?::(?P<type>.*?)(?= \[[A-Z_]{5,}\]|$)|$)")
_OPENS_WITH_TAG = re.compile(r"\s*\[[A-Z_]{5,}\]")
THE_ARGUMENT = ""  # Whose prose a description inside a schema is.


@dataclass(frozen=True)
class Piece:
    """A run of text or a tag. `section` is `prose` for the tool's untagged text, and None for layout."""

    start: int
    end: int
    section: str | None
    arguments: tuple[str, ...] = ()
    subsection: str | None = None
    is_tag: bool = False
    is_heading: bool = False
    tagged: bool = False


@dataclass
class Docstring:
    text: str
    pieces: list[Piece] = field(default_factory=list)
    issues: list[Issue] = field(default_factory=list)
    entries: dict[str, int] = field(default_factory=dict)  # Documented argument -> offset.
    types: dict[str, str] = field(default_factory=dict)  # As NumPy's layout states them.

    def join(self, pieces: Iterable[Piece]) -> str:
        """The pieces as tidy text, with no tags."""
        pieces = [piece for piece in pieces if not piece.is_tag]
        if not any(self.text[piece.start : piece.end].strip() for piece in pieces if not piece.is_heading):
            return ""
        joined, end = "", pieces[0].start
        for piece in pieces:
            text = self.text[piece.start : piece.end]
            if piece.is_heading:
                text = re.sub(r" *\n *-{3,} *", ":", text)
            if piece.start > end:  # Something was taken out here.
                text = text.lstrip(" ")
                if joined.rpartition("\n")[2].strip() and "\n" in self.text[end : piece.start]:
                    joined += "" if text.startswith("\n") else "\n"
                elif joined[-1:].strip() and text[:1].isalnum():
                    joined += " "
            joined, end = joined + text, piece.end
        first, _, rest = joined.strip().partition("\n")
        lines = [line.rstrip() for line in (first, *textwrap.dedent(rest).split("\n"))]
        return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _dedent(raw: str) -> str:
    """Like inspect.cleandoc, but it keeps the line count, and a `\\n` escape in the text does not defeat it."""
    first, *lines = raw.replace("\r\n", "\n").expandtabs().split("\n")
    floor = len(lines[-1]) if lines and not lines[-1].strip() else 0
    indents = [_indent(line) for line in lines if line.strip()]
    margin = min([indent for indent in indents if indent >= floor] or indents, default=0)
    return "\n".join([first.lstrip(), *(line[min(margin, _indent(line)) :] for line in lines)])


class _Parser:
    def __init__(self, raw: str, parameters: Collection[str]) -> None:
        self.doc = Docstring(_dedent(raw))
        self.tags, self.doc.issues = find_tags(self.doc.text)
        self.parameters = parameters
        self.open: list[tuple[Tag, str | None, tuple[str, ...]]] = []  # Tag, its section, its arguments.
        self.seen: set[tuple[str, str | None, tuple[str, ...]]] = set()
        self.fences = [range(match.start() + 1, match.end()) for match in FENCE.finditer(self.doc.text)]
        self.after_blank = False
        self.enter("prose")

    def enter(self, block: str, style: str = "google", indent: int = 0, depth: int = 0) -> None:
        self.block, self.style, self.heading_indent, self.heading_depth = block, style, indent, depth
        self.body_indent: int | None = None
        self.arguments: tuple[str, ...] = ()
        self.uses_prefixes = False
        self.open.clear()

    def parse(self, *, with_layout: bool = True) -> Docstring:
        text, position = self.doc.text, 0
        tags = self.tags[::-1]
        while position < len(text):
            line_end = text.find("\n", position) + 1 or len(text)
            line = text[position:line_end].rstrip()
            first_tag = tags[-1] if tags and tags[-1].start == position + _indent(line) else None
            is_quoted = any(tag.closed for tag, _, _ in self.open) or any(position in fence for fence in self.fences)
            if line and with_layout and not is_quoted:
                position = self.read_layout(line, position, first_tag)
                line_end = text.find("\n", position) + 1 or len(text)
            while tags and tags[-1].start < line_end:
                tag = tags.pop()
                if tag.start >= position:
                    self.add(position, tag.start)
                    self.read_tag(tag)
                    position = tag.end
            self.add(position, line_end)
            position, self.after_blank = line_end, not line
        return self.doc

    def read_layout(self, line: str, start: int, first_tag: Tag | None) -> int:
        """Take up the heading or argument name that opens this line, if any, and return where its text starts."""
        indent = _indent(line)
        nested = self.block != "prose" and indent > self.heading_indent
        entry = self.match_entry(line) if self.block == "args" else None
        if entry and self.style == "numpy":
            self.doc.types |= dict.fromkeys(re.split(", *", entry["names"]), (entry["type"] or "").strip())
        if entry and entry["names"] in self.parameters:
            return self.read_entry(entry["names"], start, start + entry.end(), indent)
        if sphinx := _SPHINX_FIELD.match(line):
            return self.read_sphinx_field(sphinx, start, indent)
        if not nested and (end := self.read_heading(line, start, indent)):
            return end
        if self.block == "args" and not self.arguments and _NO_ARGUMENTS.fullmatch(line):
            return self.add_placeholder(start, start + len(line), indent)
        if entry:
            return self.read_entry(entry["names"], start, start + entry.end(), indent)
        if self.block != "prose" and not nested and self.ends_block(first_tag):
            self.enter("prose")
        if self.block == "prose" and not self.open and _DOCTEST.match(self.doc.text, start):
            self.enter("examples", indent=indent)
        if self.body_indent is None:
            self.body_indent = indent if self.block != "args" else None
        return start

    def ends_block(self, tag: Tag | None) -> bool:
        """Whether a line that is no deeper than the block's heading has left the block."""
        if tag and (tag.prefix or tag.closes or tag.section in SUBSECTIONS or not tag.section):
            return False
        if self.style == "markdown" and self.block != "args":
            return bool(tag) and self.body_indent is not None
        if self.body_indent is None and self.style != "sphinx":
            return False
        if tag:
            # Where indentation was lost, a bare [BRIEF] straight after an entry is still the entry's.
            is_flat = self.style in ("google", "markdown") and self.body_indent == self.heading_indent
            return not is_flat or self.uses_prefixes or self.after_blank
        return self.after_blank and self.style != "numpy"

    def match_entry(self, line: str) -> re.Match[str] | None:
        indent = _indent(line)
        if self.style == "numpy":
            return _NUMPY_ENTRY.match(line) if indent == self.heading_indent else None
        if self.style == "sphinx":
            return None
        if not (entry := _GOOGLE_ENTRY.match(line)):
            loose = _LOOSE_ENTRY.match(line)
            is_continued = self.body_indent is not None and indent > self.body_indent
            return loose if loose and loose["names"] in self.parameters and not is_continued else None
        known = all(name in self.parameters for name in re.split(", *", entry["names"]))
        plainly_an_entry = entry["type"] or _OPENS_WITH_TAG.match(line, entry.end())
        if self.body_indent is not None and indent > self.body_indent:
            return entry if known and plainly_an_entry else None
        return entry if known or plainly_an_entry or indent > self.heading_indent else None

    def read_entry(self, names: str, start: int, end: int, indent: int) -> int:
        self.open.clear()
        self.arguments = tuple(re.split(", *", names))
        self.body_indent = indent if self.body_indent is None else self.body_indent
        for name in self.arguments:
            self.doc.entries.setdefault(name, start)
        self.doc.pieces.append(Piece(start, end, None, self.arguments))
        return end

    def read_heading(self, line: str, start: int, indent: int) -> int | None:
        if (numpy := _NUMPY_HEADING.match(self.doc.text, start)) and not self.open:
            self.enter(_BLOCK_OF.get(numpy["title"].lower(), "prose"), "numpy", indent)
            return self.add_heading(start, numpy.end())
        if markdown := _MARKDOWN_HEADING.match(line):
            return self.read_markdown_heading(markdown, start, indent)
        if _EXAMPLES_HEADING.fullmatch(line) and (self.style, self.block) != ("markdown", "examples"):
            self.enter("examples", "google", indent)
            return self.add_heading(start, start + len(line))
        google = _GOOGLE_HEADING.match(line)
        if not google or google["title"].lower() not in _BLOCK_OF:
            return None
        has_text = bool(google["rest"].strip())
        if has_text and (self.style == "markdown" or (google["title"].islower() and "::" not in line)):
            return None
        self.enter(_BLOCK_OF[google["title"].lower()], "google", indent)
        end = self.add_heading(start, start + google.start("rest"))
        if self.block == "args" and _NO_ARGUMENTS.fullmatch(google["rest"]):
            end = self.add_placeholder(end, start + len(line), indent + 1)
        elif has_text and self.block == "args" and (entry := _GOOGLE_ENTRY.match(google["rest"])):
            end = self.read_entry(entry["names"], end, end + entry.end(), indent)
            self.body_indent = None
        elif has_text:
            self.body_indent = indent + 1
        return end

    def read_markdown_heading(self, match: re.Match[str], start: int, indent: int) -> int | None:
        """Its block runs to the next heading that is no deeper. Bold words are the deepest heading."""
        title = match["bold"] or match["title"]
        block = _MARKDOWN_BLOCK_OF.get(title.strip(" #*:").lower())
        if not block and re.match(r"(?i)examples?\b", title):
            block = "examples"
        depth = len(match["depth"]) if match["depth"] else 7
        in_section = self.style == "markdown" and self.block != "prose"
        is_inner = in_section and depth > self.heading_depth
        if (is_inner and (not block or self.block == "examples")) or (not block and not in_section):
            return None
        has_text = bool(match.string[match.end() :].strip())
        self.enter(block or "prose", "google" if has_text else "markdown", indent, depth)
        if has_text:
            self.body_indent = indent + 1
        return self.add_heading(start, start + match.end())

    def add_placeholder(self, start: int, end: int, indent: int) -> int:
        """The `None` that stands under `Args:` for a tool that has no arguments."""
        self.doc.pieces.append(Piece(start, end, None))
        self.body_indent = indent
        return end

    def read_sphinx_field(self, match: re.Match[str], start: int, indent: int) -> int:
        kind, name = match["field"], (match["about"] or "").rpartition(" ")[2].lstrip("\\*")
        if kind.startswith(("raise", "return", "yield")):
            self.enter("raises" if kind.startswith("raise") else "returns", "sphinx", indent)
            self.doc.pieces.append(Piece(start, start + indent + 1, None))
            return start + indent + 1
        self.enter("args", "sphinx", indent)
        if kind.endswith("type"):  # The signature gives the types.
            self.doc.pieces.append(Piece(start, start + len(match.string), None, (name,) if name else ()))
            return start + len(match.string)
        return self.read_entry(name, start, start + match.end(), indent)

    def add_heading(self, start: int, end: int) -> int:
        self.doc.pieces.append(Piece(start, end, None if self.block == "args" else self.block, is_heading=True))
        return end

    def read_tag(self, tag: Tag) -> None:
        if tag.closes:
            self.add(tag.start, tag.end, is_tag=True)
            openers = [index for index, (opener, _, _) in enumerate(self.open) if opener.identity == tag.identity]
            if openers:
                del self.open[openers[-1] :]
            elif self.open and not self.open[-1][0].closed:
                self.open.pop()
            return
        if tag.section:
            nests = tag.section in SUBSECTIONS
            while self.open and not self.open[-1][0].closed and (not nests or self.open[-1][0].section in SUBSECTIONS):
                self.open.pop()
            self.open.append((tag, *self.place(tag)))
        self.add(tag.start, tag.end, is_tag=True)

    def place(self, tag: Tag) -> tuple[str | None, tuple[str, ...]]:
        """The section and the arguments that an opening tag's text belongs to."""
        section, arguments = tag.section, tuple[str, ...]()
        if section in SUBSECTIONS:
            return self.open[-1][1:] if self.open else (SUBSECTIONS[section], ())
        self.uses_prefixes |= bool(tag.prefix)
        inside_tool_section = any(not about and name != "returns" for _, name, about in self.open)
        of_entry = section in ENTRY_SECTIONS and not inside_tool_section
        if tag.prefix == "returns" or (of_entry and self.block == "returns"):
            section = "returns"
        elif of_entry and self.arguments:
            section, arguments = f"args_{section}", self.arguments
        elif tag.prefix:
            message = f"[{tag.name}] stands under no argument, so it was read as the tool's {section} section."
            self.doc.issues.append(Issue(tag.start, "misplaced-tag", message))
        if (tag.identity, section, arguments) in self.seen:
            self.doc.issues.append(Issue(tag.start, "repeated-tag", f"[{tag.name}] stands twice; both are shown."))
        self.seen.add((tag.identity, section, arguments))
        return section, arguments

    def add(self, start: int, end: int, is_tag: bool = False) -> None:
        if start == end:
            return
        if self.open:
            tag, section, arguments = self.open[-1]
            subsection = tag.section if tag.section in SUBSECTIONS else None
            self.doc.pieces.append(Piece(start, end, section, arguments, subsection, is_tag, tagged=True))
        elif self.block == "args":
            section = "args_brief" if self.arguments else "prose"
            self.doc.pieces.append(Piece(start, end, section, self.arguments, is_tag=is_tag))
        else:
            self.doc.pieces.append(Piece(start, end, self.block, is_tag=is_tag))


@lru_cache(maxsize=4096)
def parse_docstring(raw: str, parameters: tuple[str, ...] = ()) -> Docstring:
    """Parse `raw`. The names of the parameters tell an entry from prose where indentation does not."""
    return _Parser(raw, parameters).parse()


@lru_cache(maxsize=4096)
def parse_description(raw: str) -> Docstring:
    """Parse a description inside a schema. All of it is one argument's prose, so it has tags but no layout."""
    parser = _Parser(raw, ())
    parser.enter("args")
    parser.arguments = (THE_ARGUMENT,)
    return parser.parse(with_layout=False)
