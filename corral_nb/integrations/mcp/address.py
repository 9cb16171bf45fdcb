"""How to reach an MCP server, and which of those details must stay secret."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from corral_nb.credentials import Secrets, learn_secrets, redact_error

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
    only: Collection[str] | None = None  # The tools that a config lets through, if it lists them.
    switched_off: Collection[str] = ()

    def offers(self, tool_name: str) -> bool:
        return tool_name not in self.switched_off and (self.only is None or tool_name in self.only)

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

    def learn_secrets(self) -> Secrets:
        settings = [{name: value} for name, value in self._settings]
        bare_flags = [{name: value} for name, value in self._settings if name in ("--key", "--token", "--auth")]
        return learn_secrets({"": settings}, headers={**self.headers, "url": self.url, "flags": bare_flags})

    def without_values(self, error: str) -> str:
        """An error holds no data, so there any value but a path is hidden, in case it is a secret with no name."""
        values = [value for _, value in self._settings if not _is_path(value)]
        url = urlsplit(self.url)
        values += [*url.path.split("/"), *(value for _, value in parse_qsl(url.query))]
        return redact_error(error, values)

    @property
    def scripts(self) -> dict[str, Path]:
        """The words of the command that are files of code."""
        paths = {word: Path(self.folder or ".", word).absolute() for word in self.command}
        return {
            word: path
            for word, path in paths.items()
            if (word.endswith(_SCRIPTS) or (word == self.command[0] and os.sep in word)) and os.path.isfile(path)
        }

    def for_trial(self, server: Address | None, folder: Any) -> Address:
        """As a trial's setup has changed it. A command keeps its environment, and a URL on this host its headers."""
        own = self
        if server is not None:
            same_host = urlsplit(server.url)[:2] == urlsplit(self.url)[:2]
            headers = {**self.headers, **server.headers} if same_host else server.headers
            env, start = {**self.env, **server.env}, server.folder or self.folder
            own = dataclasses.replace(server, name=self.name, env=env, headers=headers, folder=start)
        if folder is None or not own.command:
            return own
        scripts = own.scripts
        command = tuple(str(scripts.get(word, word)) for word in own.command)
        return dataclasses.replace(own, command=command, folder=os.fspath(folder))


def _is_path(value: str) -> bool:
    """It need not exist: an error about a mistyped folder must show it."""
    return os.path.isabs(value) or value.startswith(("./", "../", "~/")) or os.path.exists(value)
