"""Write a winner's prose into the files that its tools came from."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterable
from pathlib import Path

import corral_nb.tools
from corral_nb.files import replacing
from corral_nb.improving.editable_tools import level_of
from corral_nb.improving.source_files import Edits, JsonFile, PythonFile, SourceFile
from corral_nb.tools.levels import Variant
from corral_nb.tools.prose import DOCSTRING, as_shown, texts, with_texts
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
                    "run cn.improve again, which pays for no reply twice."
                )
            try:
                elsewhere = [tool for other in self._tools if other != path for tool in self._tools[other]]
                edited[path] = _edit(_open(path, self._contents[path], tools), tools, elsewhere, tested)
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


def _open(path: Path, data: bytes, tools: list[Tool]) -> SourceFile:
    imported = [tool for tool in tools if tool.source_path is None and not tool.message_class]
    functions = {tool.name: underlying(tool.function).__name__ for tool in imported}
    file = PythonFile(data, functions) if path.suffix.lower() == ".py" else JsonFile(data, path)
    if file.text.encode(file.encoding, "surrogateescape") != data:
        raise ValueError("its encoding cannot be kept byte for byte")
    return file


def _edit(file: SourceFile, tools: list[Tool], elsewhere: list[Tool], tested: Variant) -> bytes:
    """The file with the tested prose. It is read back, so that no guess about its strings goes unchecked."""
    before, strings = file.read({}), file.locate()
    texts_elsewhere = {text for tool in elsewhere for text in texts(tool).values()}
    wanted = {tool.name: _changes(tool, as_shown(tool, tested)) for tool in tools}
    new_texts = {}
    for tool in tools:
        for place, text in wanted[tool.name].items():
            string, loaded = strings.get((tool.name, place)), texts(tool)[place]
            if string is None or tool.name not in before or texts(before[tool.name])[place].split() != loaded.split():
                raise ValueError(
                    f"{_named(tool.name, place)} does not stand in it as one plain string, as it was loaded"
                )
            if isinstance(file, PythonFile) and loaded in texts_elsewhere and not file.is_in_a_function(string):
                raise ValueError(f"{_named(tool.name, place)} may be shared with a tool in another file")
            new_texts[string] = text
    edits: Edits = {}
    for string, text in new_texts.items():
        edits |= file.reword(string, text)

    after = file.read(edits)
    if before.keys() != after.keys():
        raise ValueError("the edit would change which tools it has")
    made = {name: _changes(before[name], after[name]) for name in before}
    for name, changes in made.items():
        for place, text in changes.items():
            if place not in wanted.get(name, {}) or text.split() != wanted[name][place].split():
                raise ValueError(f"{_named(name, place)} is shared with another, which was tested with other words")
    for tool in tools:
        if wanted[tool.name] and with_texts(tool, made[tool.name]).schema(level_of(tested)) != tool.schema(tested):
            raise ValueError(f"{tool.name} would not show the text that was tested")
    return file.edited(edits).encode(file.encoding, "surrogateescape")


def _changes(before: Tool, after: Tool) -> dict[Place, str]:
    old, new = texts(before), texts(after)
    return {place: new.get(place, "") for place in old if new.get(place, "") != old[place]}


def _named(tool: str, place: Place) -> str:
    return f"the description of {tool}" + ("" if place == DOCSTRING else f"'s {place[-2]}")


def _write_all(contents: dict[Path, bytes]) -> None:
    """Every file is written beside its place first, so that a full disk leaves none cut short."""
    with contextlib.ExitStack() as drafts:
        for path, data in contents.items():
            path.open("r+b").close()  # Replacing it would get round a file's being read-only.
            drafts.enter_context(replacing(path)).write_bytes(data)
