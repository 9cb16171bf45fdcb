"""What a tool's author declared, as plain data. Sources make it, and variants and the renderer read it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pydantic

from corral_nb.tools.schemas import Schema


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

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return (*self.parameters["properties"], *self.hidden_args)
