"""Find the numbers in a text, each read whole, as people and models write them."""

from __future__ import annotations

import decimal
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import regex

# What continues a word. Scripts that put no space before the next word or particle do not.
WORD = (
    r"(?:(?![\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])"
    r"[\p{L}\p{M}\p{N}_])"
)
MINUSES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d", "-"))

_SPACE = r"[ \u00a0\u2009\u202f]"
_START = rf"(?<!{WORD}|\d[.,])"
_ARITHMETIC = decimal.Context(prec=50, traps=[])  # 1/0 and 10^10000000 are infinite, and no error.


def _compatible(match: regex.Match[str]) -> str:
    return unicodedata.normalize("NFKC", match[0]).translate(MINUSES).replace("\u2044", "/")


def _ungrouped(match: regex.Match[str]) -> str:
    return regex.sub(r"\D", "", match[0])


# In order, these bring every notation down to that of _NUMBER.
_REWRITES: list[tuple[str, Any]] = [
    (r"[\uff10-\uff19\uff0b\uff0e\uff0f]", _compatible),  # Full width. Its comma parts clauses, not thousands.
    (r"[⁺⁻]?[⁰¹²³⁴-⁹]+", lambda match: f"^{_compatible(match)}"),
    (r" ?([¼-¾⅐-⅞])", lambda match: f" {_compatible(match).strip()}"),
    (r"\u2044", "/"),
    (r"\{([,.])\}", r"\1"),
    (r"\\!|\\(?=[$%])", ""),
    (r"\\[,;: ]", " "),
    (r"\\(?:times|cdot)", "*"),
    (r"(?:\\sqrt(?:\[\d\])?|√)[ {(]*[\d.]+|(?<![\d.])[\d.]++ ?(?=\\sqrt|√|\\pi|π)", " "),  # A part is not the value.
    (r"(?<=\d) ?(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac *(?|\{([^{}]*)\}|(\d)) *(?|\{([^{}]*)\}|(\d))", r"\1/\2"),
    (r"(?<=-)\\[A-Za-z]+\{", ""),
    (r"\\[A-Za-z]+", " "),
    (r"(?<=[_^])[{(] *([-+]?[\d.]+) *[})]", r"\1"),
    (rf"{_START}[1-9]\d{{0,2}}(?:\.\d{{3}})++(?=,\d)|{_START}[1-9]\d{{0,2}}(?:\.\d{{3}}){{2,}}+(?!\.?\d)", _ungrouped),
    (rf"{_START}[1-9]\d{{0,2}}(?:(?:,\d\d\b)*+(?:,\d{{3}})++(?!,?\d)|(?:[_'\u2019]\d{{3}})++(?!\d))", _ungrouped),
    (rf"{_START}[1-9]\d{{0,2}}(?:{_SPACE}\d{{3}}(?![\d/]))++", _ungrouped),
    (rf"{_START}(?<![(\[]-?)(\d++),(\d++)(?![.,]\d)", r"\1.\2"),  # A decimal comma; but (3,5) is a pair.
]
_COMPILED = [(regex.compile(pattern), replacement) for pattern, replacement in _REWRITES]
_NUMBER = regex.compile(
    rf"""
    (?:(?<!{WORD}|[-^%°)])(?P<sign>-)(?:[A-Z]{{0,2}}\p{{Sc}}\ ?)?)?
    (?<!{WORD}|\d\.|[_^][-+]?)
    (?:(?P<whole>\d++)\ (?=\d++/\d++(?![./]\d)))?
    (?P<digits>(?:\d++(?:\.\d++)?+|(?<!\.)\.\d++)(?:[eE][-+]?\d{{1,6}}+)?+)(?!\.?\d)
    (?:(?<!/[\d.]+)\ ?/\ ?(?P<divisor>-?\d++(?:\.\d++)?+)(?![./]\d))?
    (?:(?:\^|\*\*)(?P<power>[-+]?\d++(?:\.\d++)?+))?
    (?:\ *+[x*\u00d7\u00b7\u22c5]\ *+10\ ?(?:\^|\*\*)\ ?(?P<tens>[-+]?\d++))?
    """,
    regex.VERBOSE,
)
_AFTER_NAME = regex.compile(rf"(?<={WORD}(?<!\d)-)")
_IN_CODE = regex.compile(r"0\d|[\d.]++[A-Za-z]++\d")
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALE = regex.compile(rf"{_SPACE}?({'|'.join(_SCALES)})\b", regex.ASCII | regex.IGNORECASE)


class Numeral(NamedTuple):
    value: Decimal
    scaled: Decimal  # With the word after it, as in 1.5 million. Either may be meant: a task may ask for millions.
    follows_name: bool  # As in mol-1 or K-42.
    is_code: bool  # As in 0042 or 4f2a.


def numerals(text: str) -> Iterator[Numeral]:
    """Subscripts, a unit's exponent and the digits inside a name, as in H2O, are no numbers."""
    text = text.translate(MINUSES)
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    for match in _NUMBER.finditer(text):
        start = match.start("digits")
        value, word = _value(match), _SCALE.match(text, match.end())
        scaled = value.scaleb(_SCALES[word[1].casefold()], _ARITHMETIC) if word else value
        yield Numeral(value, scaled, bool(_AFTER_NAME.match(text, start)), bool(_IN_CODE.match(text, start)))


def _value(match: regex.Match[str]) -> Decimal:
    value = Decimal(match["digits"])
    with decimal.localcontext(_ARITHMETIC):
        power = Decimal(match["power"] or 1)
        if match["divisor"]:
            value = Decimal(match["whole"] or 0) + value / Decimal(match["divisor"]) ** power
        elif match["power"]:
            value **= power
        if match["tens"]:
            value *= 10 ** Decimal(match["tens"])
    return value.copy_negate() if match["sign"] else value
