"""How to reach an MCP server, and which of those details must stay secret."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from corral_nb.credentials import learn_secrets, redact
from corral_nb.sources.mcp.config import entries, read_config

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar")


@dataclass(frozen=True, repr=False)
class Address:
    """A command, a URL or a server object."""

    name: str = ""  # In a config.
    command: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    folder: str | None = None
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    instance: Any = None

    def __repr__(self) -> str:
        if self.command:
            return self.name or Path(self.command[0]).name
        return self.name or urlsplit(self.url).netloc.rpartition("@")[2] or str(getattr(self.instance, "name", ""))

    @property
    def _settings(self) -> list[tuple[str, str]]:
        """Each value that the user gave, with the variable, header or flag that it was given under."""
        settings = [*self.env.items(), *self.headers.items(), ("", self.url)]
        for before, argument in itertools.pairwise(self.command):
            flag, equals, value = argument.partition("=")
            if equals and "://" not in flag:
                settings.append((flag, value))
            elif not argument.startswith("-"):
                settings.append((before if re.fullmatch(r"-[\w-]+", before) else "", argument))
        return settings

    def learn_secrets(self) -> None:
        for name, value in self._settings:
            learn_secrets({name: value})

    def without_values(self, error: str) -> str:
        """An error holds no data, so there any value but a path is hidden, in case it is a secret with no name."""
        values = [value for _, value in self._settings if not _is_path(value)]
        url = urlsplit(self.url)
        values += [*url.path.split("/"), *(value for _, value in parse_qsl(url.query))]
        return redact(error, values)

    @property
    def scripts(self) -> dict[str, Path]:
        """The words of the command that are files of code."""
        paths = {word: Path(self.folder or ".", word).absolute() for word in self.command}
        return {
            word: path
            for word, path in paths.items()
            if (word.endswith(_SCRIPTS) or (word == self.command[0] and os.sep in word)) and os.path.isfile(path)
        }

    def for_trial(self, server: Any, folder: Any) -> Address:
        """As a trial's setup has changed it. A command keeps its environment, and a URL on this host its headers."""
        own = self
        if server is not None:
            own, *others = addresses(server)
            if others:
                raise ValueError("mcp_server must be one server.")
            same_host = urlsplit(own.url)[:2] == urlsplit(self.url)[:2]
            headers = {**self.headers, **own.headers} if same_host else own.headers
            env = {**self.env, **own.env}
            own = dataclasses.replace(own, name=self.name, env=env, headers=headers, folder=own.folder or self.folder)
        if folder is None or not own.command:
            return own
        scripts = own.scripts
        command = tuple(str(scripts.get(word, word)) for word in own.command)
        return dataclasses.replace(own, command=command, folder=os.fspath(folder))


def _is_path(value: str) -> bool:
    """It need not exist: an error about a mistyped folder must show it."""
    return os.path.isabs(value) or value.startswith(("./", "../", "~/")) or os.path.exists(value)


def addresses(server: Any) -> list[Address]:
    """Whatever `cn.mcp_tools` takes. Only a config gives more than one."""
    if isinstance(server, list | tuple) and server:
        return [_from_entry("", {"command": server[0], "args": list(server[1:])})]
    if isinstance(server, str) and re.match(r"(?i)https?://", server):
        return [_from_entry("", {"url": server})]
    if isinstance(server, str | os.PathLike):
        if not os.path.isfile(path := Path(server).expanduser()):
            about = f"No file {path}" if re.fullmatch(r"\S+\.jsonc?", str(path)) else "This is no URL and no file"
            raise FileNotFoundError(f'{about}. Give a config file, a URL, or a command as a list: ["uvx", "a-server"].')
        return [_from_entry(name, entry) for name, entry in read_config(path).items()]
    if isinstance(server, Mapping):
        return [_from_entry(name, entry) for name, entry in entries(server, {}).items()]
    kinds = {base.__name__ for base in type(server).__mro__}
    if "StdioServerParameters" in kinds:
        return [_from_entry("", vars(server))]
    if kinds & {"Server", "MCPServer", "FastMCP"}:
        return [Address(instance=server)]
    raise TypeError(
        f"This {type(server).__name__} is no MCP server. Give a command as a list, a URL, a config or a server object."
    )


def _from_entry(name: str, entry: Mapping[str, Any]) -> Address:
    def texts(key: str) -> dict[str, str]:
        if not isinstance(given := entry.get(key) or {}, Mapping):
            raise ValueError(f"The {key} of the MCP server {name} must be an object of names and values.")
        return {each: str(value) for each, value in given.items() if value is not None}

    if url := entry.get("url") or entry.get("serverUrl"):
        if entry.get("type") == "sse":  # There the SDK shows a server's failure as a call that hangs.
            raise ValueError(f"The MCP server {name} uses the old SSE transport. Give its streamable HTTP URL.")
        return Address(name, url=url, headers=texts("headers"))
    if not entry.get("command") or not isinstance(arguments := entry.get("args") or [], list):
        raise ValueError(f"The MCP server {name} needs a url, or a command and its args as a list.")
    folder = entry.get("cwd") and os.path.expanduser(entry["cwd"])
    command = (os.path.expanduser(str(entry["command"])), *map(str, arguments))
    return Address(name, command, texts("env"), folder)
