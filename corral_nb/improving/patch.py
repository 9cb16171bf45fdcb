"""Write a winner's prose into the files that its tools came from."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterable
from pathlib import Path

import corral_nb.tools
from corral_nb.files import replacing
from corral_nb.improving.documentation import as_shown, level_of
from corral_nb.improving.literals import JsonFile, Literal, PythonFile
from corral_nb.tools.levels import Variant
from corral_nb.tools.prose import DOCSTRING, texts, with_texts
from corral_nb.tools.schemas import Place
from corral_nb.tools.signature import underlying
from corral_nb.tools.tool import Tool

_BY_HAND = "Nothing was written. Make the change by hand from found.diff()."


class Sources:
    """The tools' files, as they are before the search."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools: dict[Path | None, list[Tool]] = {}
        for tool in tools:
            self._tools.setdefault(_file_of(tool), []).append(tool)
        self._contents = {path: path.read_bytes() for path in self._tools if path}

    def write(self, tested: Variant) -> list[Path]:
        edited: dict[Path, bytes] = {}
        for path, tools in self._tools.items():
            if not (changed := [tool.name for tool in tools if tool.name in tested.replace]):
                continue
            if path is None:
                raise ValueError(
                    f"{changed[0]} comes from a server, a cell, a framework or a package. Only plain functions in a "
                    f"file of yours, and tools from cn.read_tools, can be edited. {_BY_HAND}"
                )
            if not path.is_file() or path.read_bytes() != self._contents[path]:
                raise ValueError(
                    f"{path} has changed since cn.improve read it, so nothing was written. Load the tools again and "
                    "run cn.improve again, which buys no reply twice."
                )
            try:
                edited[path] = _edit(path, self._contents[path], tools, tested)
            except (ValueError, SyntaxError) as error:
                raise ValueError(f"{path} cannot be edited: {error}. {_BY_HAND}") from None
        _write_all(edited)
        return list(edited)


def _file_of(tool: Tool) -> Path | None:
    path = tool.source_path
    if path is None and tool.body and inspect.isfunction(function := underlying(tool.body)):
        path = Path(function.__code__.co_filename).resolve()
    if path is None or not path.is_file():
        return None
    is_ours = path.is_relative_to(Path(corral_nb.tools.__path__[0]).resolve().parent)
    return None if is_ours or {"site-packages", "dist-packages"} & set(path.parts) else path


def _edit(path: Path, data: bytes, tools: list[Tool], tested: Variant) -> bytes:
    file = PythonFile(data) if path.suffix.lower() == ".py" else JsonFile(data, path)
    if file.text.encode(file.encoding, "surrogateescape") != data:
        raise ValueError("its encoding cannot be kept byte for byte")
    sources: dict[Literal, str] = {}  # What each literal is to become.
    for tool in tools:
        winner = as_shown(tool, tested)
        before, after = texts(tool), texts(winner)
        for place in before:
            literal, is_changed = file.find(tool, place), before[place] != after[place]
            if literal is None:
                if is_changed:
                    raise ValueError(
                        f"{_named(tool, place)} does not stand in it as one plain string, as it was loaded"
                    )
                continue
            source = file.text[literal.start : literal.end]
            if is_changed:
                source = _spelling(file.spellings(literal, after[place]), tool, winner, place, tested)
            if sources.setdefault(literal, source) != source:
                raise ValueError(f"{_named(tool, place)} is shared with another, which was tested with other words")
    text = file.text
    for literal in sorted(sources, reverse=True):
        text = text[: literal.start] + sources[literal] + text[literal.end :]
    return text.encode(file.encoding, "surrogateescape")


def _spelling(choices: Iterable[tuple[str, str]], tool: Tool, winner: Tool, place: Place, tested: Variant) -> str:
    """The first source whose value has all of the winner's words, and shows the very text that was tested."""
    level = level_of(tested)
    for source, value in choices:
        has_all_words = value.split() == texts(winner)[place].split()
        if has_all_words and with_texts(winner, {place: value}).schema(level) == tool.schema(tested):
            return source
    raise ValueError(f"{_named(tool, place)} would not show the text that was tested")


def _named(tool: Tool, place: Place) -> str:
    return f"the description of {tool.name}" + ("" if place == DOCSTRING else f"'s {place[-2]}")


def _write_all(contents: dict[Path, bytes]) -> None:
    """Every file is written beside its place first, so that a full disk leaves none cut short."""
    with contextlib.ExitStack() as drafts:
        for path, data in contents.items():
            path.open("r+b").close()  # Replacing it would get round a file's being read-only.
            drafts.enter_context(replacing(path)).write_bytes(data)
