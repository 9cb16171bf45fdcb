"""Tools written as pydantic models, as in Langroid."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic

from corral_nb.tools.outage import Outage
from corral_nb.tools.signature import Field


class ToolMessage(pydantic.BaseModel):
    """A tool as a class: `request` is its name, `purpose` its docstring, and the other fields its arguments.

    `handle` runs it. Parameters of `handle` are hidden arguments. A static method `setup(task)` can give
    those that the suite's own setup does not.
    """

    model_config = pydantic.ConfigDict(defer_build=True)

    request: str = ""
    purpose: str = ""

    @classmethod
    def declared(cls, name: str) -> str:
        """The first value that any base gives, so that the order of a mixin does not matter."""
        fields = [base.model_fields[name] for base in cls.__mro__ if issubclass(base, ToolMessage)]
        return next((field.default for field in fields if isinstance(field.default, str) and field.default), "")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _name_itself(cls, values: Any) -> Any:
        declared = {name: cls.declared(name) for name in ("request", "purpose")}
        return {**declared, **values} if isinstance(values, dict) else values

    def handle(self) -> Any:
        raise Outage(f"{type(self).__name__} was called, but has no handle() method. Write one.")


class XMLToolMessage(ToolMessage):
    """A `ToolMessage` that `ToolAgent` calls in the xml format. It also mixes into an existing one."""


class WriteFileTool(XMLToolMessage):
    """Writes a file inside the hidden argument `folder`, by default a temporary folder for each trial."""

    request: str = "write_file"
    purpose: str = """[BRIEF] Writes text to a file. [/BRIEF]
    [DETAILED] The file holds exactly the content given. Missing folders are made. [/DETAILED]
    [LIMITATIONS] It replaces an existing file, and cannot write outside the working folder. [/LIMITATIONS]"""

    path: str = Field(description="Where to write, relative to the working folder.")
    content: str = Field(description="The whole text of the file.", verbatim=True)

    @staticmethod
    def setup(task: Any) -> Iterator[dict[str, Path]]:
        with tempfile.TemporaryDirectory(prefix="corral-nb-") as folder:
            yield {"folder": Path(folder)}

    def handle(self, folder: str | Path) -> str:  # type: ignore[override]
        root = Path(folder).resolve()
        target = (root / self.path).resolve()
        if root not in target.parents:
            raise ValueError(f"{self.path} is not a file inside the working folder.")
        data = self.content.encode()
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)
        except OSError as error:  # Its own message holds the folder's path, which differs from trial to trial.
            raise ValueError(f"{self.path} cannot be written: {error.strerror}.") from None
        return f"Wrote {len(data)} bytes to {self.path}."
