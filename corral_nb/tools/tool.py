"""A tool: a name, a docstring, typed parameters and, usually, a function."""

from __future__ import annotations

import copy
import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, ClassVar, overload

import pydantic

from corral_nb.tools.adapters.json_schema import declare_schema
from corral_nb.tools.adapters.objects import declare, each_tool
from corral_nb.tools.declaration import Declaration
from corral_nb.tools.docstring import Docstring, parse_docstring
from corral_nb.tools.levels import Level, ToolLevel, as_variant
from corral_nb.tools.render import render_schema
from corral_nb.tools.render_text import render_text
from corral_nb.tools.resource import Resource
from corral_nb.tools.schemas import Schema
from corral_nb.tools.signature import visible_parameters
from corral_nb.tools.spans import Text
from corral_nb.tools.tool_message import ToolMessage, XMLToolMessage
from corral_nb.tools.validation import BadArguments, checker


@dataclass
class Rendering:
    """A tool at a level, with labelled spans. It is shared, so it must not be changed."""

    level: ToolLevel
    schema: Schema

    @cached_property
    def text(self) -> Text:
        return render_text(self.schema)

    @cached_property
    def schema_json(self) -> str:
        return json.dumps(self.schema, ensure_ascii=False)


class Tool(Declaration):
    """Something that a model can call. Make one with `cn.tool` or `Tool.from_schema`.

    Attributes:
        name: What the model calls it.
        docstring: All of its documentation, with the tags.
        parameters: The JSON schema of the arguments that the model gives.
    """

    resource: ClassVar[type[Resource] | None] = None  # What this kind of tool needs in order to run.

    @classmethod
    def from_schema(cls, schema: Mapping[str, Any], *, function: Callable[..., Any] | None = None) -> Tool:
        """A tool from an OpenAI, Anthropic, Gemini, MCP or Promptulate tool schema.

        Args:
            schema: The name, the description and a JSON schema of the parameters.
            function: Runs the tool, given its arguments by name as JSON values. Parameters that the schema does not
                name are hidden arguments. Without it, the tool has no body.
        """
        return cls(**vars(declare_schema(schema, function)))

    def schema(self, level: Level) -> Schema:
        """The tool as the native format sends it: name, description and parameters."""
        return json.loads(self.rendering(level).schema_json)

    def render(self, level: Level) -> str:
        """The tool as the json, react and xml formats show it."""
        return str(self.rendering(level).text)

    def rendering(self, level: Level) -> Rendering:
        """The last one is kept, since a design's variants leave most tools at one level."""
        wanted = as_variant(level).for_tool(self.name)
        last = vars(self).get("_last_rendering")
        if last is None or last.level != wanted:
            last = vars(self)["_last_rendering"] = Rendering(wanted, render_schema(self, wanted))
        return last

    @property
    def doc(self) -> Docstring:
        return parse_docstring(self.docstring, self.parameter_names)

    @property
    def message_class(self) -> type[ToolMessage] | None:
        return self.function if isinstance(self.function, type) and issubclass(self.function, ToolMessage) else None

    @property
    def prefers_xml(self) -> bool:
        return self.message_class is not None and issubclass(self.message_class, XMLToolMessage)

    @property
    def body(self) -> Callable[..., Any] | None:
        """The function that runs, and takes the hidden arguments."""
        return self.message_class.handle if self.message_class else self.function

    @cached_property
    def required_hidden_args(self) -> list[str]:
        parameters = inspect.signature(self.body).parameters if self.body else {}
        return [
            name
            for name in self.hidden_args
            if name in parameters and parameters[name].default is inspect.Parameter.empty
        ]

    @cached_property
    def _checker(self) -> Callable[[Mapping[str, Any]], None]:
        return checker(self.schema("minimal")["parameters"])

    def check(self, arguments: Mapping[str, Any]) -> None:
        """Raise BadArguments unless the arguments fit the schema."""
        self._checker(arguments)

    def bind(self, arguments: Mapping[str, Any], state: Mapping[str, Any]) -> Callable[[], Any]:
        """A checked call, ready to make, with JSON values turned into the function's own types."""
        assert self.function
        values = {name: state[name] for name in self.hidden_args if name in state}
        arguments = copy.deepcopy(arguments)  # The tool may change them.
        if self.arguments_model is None:
            return partial(self.function, **{**copy.deepcopy(self._defaults), **arguments, **values})
        try:
            parsed = self.arguments_model.model_validate(arguments)
        except pydantic.ValidationError as error:
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
            raise BadArguments("; ".join(faults[:5])) from None
        if isinstance(parsed, ToolMessage):
            return partial(parsed.handle, **values)
        values |= {str(info.alias): getattr(parsed, name) for name, info in type(parsed).model_fields.items()}
        return partial(self.function, *(values.pop(name) for name in self._positional if name in values), **values)

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        """The schema's defaults for the parameters to which the function gives none."""
        assert self.function
        needed = [
            parameter.name for parameter in visible_parameters(self.function) if parameter.default is parameter.empty
        ]
        properties = self.parameters["properties"]
        return {name: properties[name].get("default") for name in needed if name in properties}

    @cached_property
    def _positional(self) -> list[str]:
        parameters = inspect.signature(self.function).parameters.values() if self.function else []
        return [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_ONLY]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.function is None:
            raise TypeError(f"{self.name} was read from a description and has no body to call.")
        return vars(self).get("__wrapped__", self.function)(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_checker", "_last_rendering")}

    def __repr__(self) -> str:
        return f"<Tool {self.name}({', '.join(self.parameters['properties'])})>"


@overload
def tool(function: Callable[..., Any], *, hidden_args: Iterable[str] = (), name: str | None = None) -> Tool: ...
@overload
def tool(*, hidden_args: Iterable[str] = (), name: str | None = None) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Any = None, *, hidden_args: Iterable[str] = (), name: str | None = None) -> Any:
    """Make a tool of a function, which stays callable. Use as `@tool` or `@tool(hidden_args=["db"])`.

    Args:
        function: A function, method, partial or `ToolMessage` class; a `Tool`; or a tool of LangChain, FastMCP,
            pydantic-ai, OpenAI Agents or smolagents.
        hidden_args: Parameters that the model never sees. The suite's `setup` gives their values.
        name: What the model calls it, if not the function's name.
    """
    if function is None:
        return partial(tool, hidden_args=hidden_args, name=name)
    hidden = (hidden_args,) if isinstance(hidden_args, str) else tuple(hidden_args)
    declared = declare(function, hidden, name)
    kind = type(declared) if isinstance(declared, Tool) else Tool
    made = kind(*(getattr(declared, field.name) for field in fields(declared)))
    if not made.message_class:
        wrapped = function if inspect.isroutine(function) else made.function
        vars(made).update(__name__=made.name, __doc__=made.docstring, __wrapped__=wrapped)  # For help() and calls.
    return made


def as_tool(given: Any) -> Tool:
    return given if isinstance(given, Tool) else tool(given)


def as_tools(given: Any) -> tuple[Tool, ...]:
    """One tool, several, or a suite's, as tools with different names."""
    tools = tuple(map(as_tool, each_tool(given)))
    if not hasattr(given, "all_tools"):  # A suite's tasks may each have their own tool of one name.
        require_unique("tool name", [tool.name for tool in tools])
    return tools


def resources_of(tools: Iterable[Tool]) -> list[Resource]:
    by_kind: dict[type[Resource], list[Tool]] = {}
    for each in tools:
        if each.resource:
            by_kind.setdefault(each.resource, []).append(each)
    return [kind(users) for kind, users in by_kind.items()]


def require_unique(what: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Duplicate {what} {repeated[0]!r}. Give each its own.")
