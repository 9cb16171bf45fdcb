"""What a tool's author declared, as plain data. Sources make it, and variants and the renderer read it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pydantic

from corral_nb.credentials import Secrets, hiding, holds_secret, learn_secrets, redact, redact_data
from corral_nb.tools.schemas import Schema, transform, walk

_MASKED = str(pydantic.SecretStr("any"))  # What a schema has for such a default.


@dataclass(frozen=True, eq=False, repr=False)
class Declaration:
    name: str
    docstring: str
    parameters: Schema
    function: Callable[..., Any] | None = None
    hidden_args: tuple[str, ...] = ()
    verbatim: frozenset[str] = frozenset()
    arguments_model: type[pydantic.BaseModel] | None = None  # Without one, the function takes JSON values.
    source_lines: tuple[int, ...] = ()  # Of each docstring line, for a tool read from a file.
    text_lines: Mapping[str, int] = field(default_factory=dict)  # Of its arguments' names and descriptions.
    source_path: Path | None = None
    secrets: Secrets = field(default_factory=Secrets)  # Those among its arguments' defaults, and its server's.
    has_final_schema: bool = False  # A framework sends `parameters` as they are, so the docstring adds no type.

    def __post_init__(self) -> None:
        """All of a declaration is sent to models and stored, so it keeps no secret in its text."""
        with_default = [(place[-1], node) for place, node in walk(self.parameters) if place and "default" in node]
        defaults = [{name: _default_of(node)} for name, node in with_default]
        secrets = Secrets(self.secrets | learn_secrets({"defaults": defaults})) if defaults else self.secrets
        with hiding(secrets):
            vars(self).update(docstring=redact(self.docstring), secrets=secrets)
            if holds_secret(self.parameters) or any(node["default"] == _MASKED for _, node in with_default):
                vars(self).update(parameters=redact_data(transform(self.parameters, _without_secret_default)))

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return (*self.parameters["properties"], *self.hidden_args)


def _default_of(node: Schema) -> Any:
    """A schema says `SecretStr` by the format "password"."""
    default = node["default"]
    formats = [option.get("format") for option in (node, *node.get("anyOf", ())) if isinstance(option, dict)]
    is_told = "password" in formats and isinstance(default, str) and default != _MASKED
    return pydantic.SecretStr(default) if is_told else default


def _without_secret_default(node: Schema) -> Schema:
    """Shown as ***, a model would pass that on. Left out, the function's own default applies."""
    if "default" in node and (node["default"] == _MASKED or holds_secret(node["default"])):
        del node["default"]
    return node
