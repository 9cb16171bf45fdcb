"""Find the tools in a Python file's syntax tree, however a framework has them declared."""

from __future__ import annotations

import ast
import dataclasses
import enum
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from corral_nb.lookup import look_up
from corral_nb.tools.files.static_values import Entry, Evaluator, Unknown, noting
from corral_nb.tools.signature import schema_of, verbatim_fields
from corral_nb.tools.source_lines import docstring_node, lines_of
from corral_nb.tools.tool import Tool

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Options = dict[str, ast.expr]

_MARKERS = ("tool", "tool_plain", "function_tool", "add_tool", "Tool", "StructuredTool", "FunctionTool")
_SPELLINGS = {
    "name": "name_override name_or_callable name_or_fn",
    "description": "description_override",
    "function": "func fn coroutine",
    "schema": "args_schema inputSchema input_schema params_json_schema json_schema",
}
_OPTION_OF = {spelling: option for option, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_FRAMEWORKS = ("langchain", "langgraph", "fastmcp", "mcp", "pydantic_ai", "agents")
_INJECTED = (
    "Context RunContext RunContextWrapper ToolContext ToolRuntime RunnableConfig Callbacks CallbackManagerForToolRun "
    "AsyncCallbackManagerForToolRun InjectedToolArg InjectedToolCallId InjectedState InjectedStore Depends "
    "CurrentContext"
)


def read_python(tree: ast.Module, source: str) -> list[Tool]:
    """Those marked as tools; or, if no function is marked, the public functions that have a docstring."""
    return _File(tree, source).tools()


class _File:
    def __init__(self, tree: ast.Module, source: str) -> None:
        self.tree, self.source, self.values = tree, source, Evaluator(tree)
        self.nodes = list(ast.walk(tree))
        self.functions = [node for node in self.nodes if isinstance(node, _Function)]

    def tools(self) -> list[Tool]:
        found = list(self.marked())
        classes = [node for node in self.nodes if isinstance(node, ast.ClassDef)]
        found += [(node, partial(self.class_tool, node)) for node in classes if self.is_tool_class(node)]
        if not found:
            public = [node for node in self.tree.body if isinstance(node, _Function) and not node.name.startswith("_")]
            found = [(node, partial(self.function_tool, node, {})) for node in public if ast.get_docstring(node)]
        self.warn_of_unknown_markers([node for node, _ in found])
        messages = [(node, partial(self.message_tool, node)) for node in classes if self.is_message(node)]
        tools = []
        for node, read in sorted(messages + found, key=lambda pair: pair[0].lineno):
            with noting(f"{getattr(node, 'name', 'The tool')} on line {node.lineno} was skipped"):
                tools.append(dataclasses.replace(read(), text_lines=self.text_lines(node)))
        return tools

    def marked(self) -> Iterator[tuple[Any, Callable[[], Tool]]]:
        """Tools from a decorator, from a call such as `Tool(function)`, or from a list given as `tools=`."""
        by_name = {node.name: node for node in self.functions}
        names: dict[_Function, set[str]] = {}  # A function may be marked twice, but is one tool for each name.
        for function, options in self.markers():
            node = function if isinstance(function, _Function) else by_name.get(self.values.last_name(function))
            name = ast.unparse(options["name"]) if "name" in options else ""
            if node and (node not in names or (name and name not in names[node])):
                names.setdefault(node, set()).add(name)
                yield node, partial(self.function_tool, node, options)
            elif not node and "schema" in options:
                yield function, partial(self.schema_tool, options)
            elif not node and (options or self.is_imported(function)):
                told = f"{ast.unparse(function)[:60]} was skipped on line {function.lineno}: it is no function here."
                warnings.warn(told, stacklevel=1)

    def markers(self) -> Iterator[tuple[Any, _Options]]:
        """What is marked, and with which options."""
        decorators = {decorator: node for node in self.functions for decorator in node.decorator_list}
        for decorator, function in decorators.items():
            if self.is_marker(decorator):
                yield function, self.options(decorator)
        calls = [node for node in self.nodes if isinstance(node, ast.Call) and node not in decorators]
        callees = {call.func for call in calls}
        for call in calls:
            if self.is_marker(call) and call not in callees:
                options = self.options(call)
                yield options.get("function", call), options
        for word in (word for call in calls for word in call.keywords if word.arg == "tools"):
            items = getattr(self.defined(word.value), "elts", [])
            yield from ((item, {}) for item in items if not isinstance(item, ast.Call))

    def defined(self, node: ast.AST) -> ast.AST:
        return self.values.names.get(node.id, node) if isinstance(node, ast.Name) else node

    def is_imported(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Attribute) or getattr(node, "id", "") in self.values.imports

    def is_marker(self, node: ast.expr) -> bool:
        callee = node.func if isinstance(node, ast.Call) else node
        if isinstance(callee, ast.Call):  # As in server.tool(name=...)(function).
            return self.is_marker(callee)
        if isinstance(callee, ast.Attribute) and callee.attr in ("from_function", "from_schema"):
            callee = callee.value
        return self.values.last_name(callee) in _MARKERS

    def options(self, marker: ast.expr) -> _Options:
        """A marker's arguments, each under one spelling."""
        if not isinstance(marker, ast.Call):
            return {}
        options = self.options(marker.func)
        for argument in marker.args[:2]:
            is_text = isinstance(self.defined(argument), ast.Constant | ast.JoinedStr)
            is_name = is_text or any(marker in node.decorator_list for node in self.functions)
            options.setdefault("name" if is_name else "function", argument)
        given = [word for word in marker.keywords if getattr(word.value, "value", ...) is not None]
        return options | {_OPTION_OF.get(word.arg or "", word.arg or "**"): word.value for word in given}

    def warn_of_unknown_markers(self, read: list[Any]) -> None:
        for node in self.functions:
            for name in map(self.values.last_name, node.decorator_list):
                if node not in read and "tool" in name.lower() and name not in ("list_tools", "call_tool"):
                    message = f"{node.name} on line {node.lineno} was skipped, since @{name} is no known decorator."
                    warnings.warn(message, stacklevel=1)

    def text(self, node: ast.expr) -> str:
        value = self.values.evaluate(node)
        value = value.value if isinstance(value, enum.Enum) else value
        if not isinstance(value, str):
            raise Unknown(ast.unparse(node))
        return value

    def is_injected(self, entry: Entry) -> bool:
        """Whether a framework, and not the model, gives this parameter."""
        parts = [self.defined(part) for part in (entry.annotation, entry.value) if part]
        for node in (node for part in parts if not isinstance(part, ast.ClassDef) for node in ast.walk(part)):
            word = node.value if node is entry.annotation and isinstance(node, ast.Constant) else ""
            name = str(word).partition("[")[0] or self.values.last_name(node)
            origin = self.values.imports.get(getattr(node, "id", name), _FRAMEWORKS[0])
            if name in _INJECTED.split() and name not in self.values.names and origin.startswith(_FRAMEWORKS):
                return True
        return False

    def function_tool(self, node: _Function, options: _Options) -> Tool:
        if "**" in options:
            raise Unknown(ast.unparse(options["**"]))
        name = self.text(options["name"]) if "name" in options else node.name
        positional = [*node.args.posonlyargs, *node.args.args]
        without_default = [None] * (len(positional) - len(node.args.defaults))
        defaults = [*without_default, *node.args.defaults, *node.args.kw_defaults]
        entries = [
            Entry(argument.arg, argument.annotation, default)
            for argument, default in zip([*positional, *node.args.kwonlyargs], defaults, strict=True)
            if argument.arg not in ("self", "cls")
        ]
        hidden = (self.values.evaluate(options["hidden_args"]) if "hidden_args" in options else None) or ()
        hidden = [hidden] if isinstance(hidden, str) else list(hidden)
        hidden += [entry.name for entry in entries if self.is_injected(entry) and entry.name not in hidden]
        literal = options.get("description", docstring_node(node))
        if "schema" in options:
            tool = self.schema_tool({**options, "name": ast.Constant(name), "description": literal or ast.Constant("")})
            return dataclasses.replace(tool, hidden_args=tuple(hidden))
        return self.build(name, literal, [entry for entry in entries if entry.name not in hidden], node.lineno, hidden)

    def schema_tool(self, options: _Options) -> Tool:
        """A tool whose parameters are given as a model or as a JSON schema."""
        if "name" not in options:
            raise Unknown("its name")
        name, literal = self.text(options["name"]), options.get("description")
        if isinstance(model := self.defined(options["schema"]), ast.ClassDef):
            fields = [field for field in self.values.fields(model) if not self.is_injected(field)]
            return self.build(name, literal if literal and self.text(literal) else docstring_node(model), fields, 1)
        return self.from_parameters(name, literal, self.values.evaluate(options["schema"]))

    def from_parameters(self, name: str, literal: ast.expr | None, parameters: Any) -> Tool:
        tool = Tool.from_schema({"name": name, "description": literal and self.text(literal), "parameters": parameters})
        return dataclasses.replace(tool, source_lines=self.lines(literal, 1))

    def is_tool_class(self, node: ast.ClassDef) -> bool:
        is_named = "name" in self.values.attributes(node) and bool(self.values.attributes(node)["name"].value)
        is_tool = bool({"BaseTool", "Tool", "StructuredTool"} & set(self.values.ancestry(node)))
        if is_tool and not is_named:
            warnings.warn(f"{node.name} on line {node.lineno} was skipped, since its class sets no name.", stacklevel=1)
        return is_tool and is_named

    def class_tool(self, node: ast.ClassDef) -> Tool:
        """A subclass of LangChain's `BaseTool` or of smolagents' `Tool`."""
        attributes = self.values.attributes(node).values()
        options = {_OPTION_OF.get(name, name): value for name, _, value in attributes if value}
        if "inputs" in options:
            parameters = look_up("smolagents inputs")(self.values.evaluate(options["inputs"]))
            return self.from_parameters(self.text(options["name"]), options.get("description"), parameters)
        if "schema" in options:
            return self.schema_tool(options)
        for method in node.body:
            if isinstance(method, _Function) and method.name in ("_run", "_arun"):
                return self.function_tool(method, options)
        raise Unknown(f"the schema of {node.name}")

    def is_message(self, node: ast.ClassDef) -> bool:
        request = self.values.attributes(node).get("request")
        is_named = request and request.value and getattr(request.value, "value", ...) != ""
        return bool(is_named) and any(name.endswith("ToolMessage") for name in self.values.ancestry(node))

    def message_tool(self, node: ast.ClassDef) -> Tool:
        given = {name: value for name, _, value in self.values.attributes(node).values() if value}
        fields = [field for field in self.values.fields(node) if field.name not in ("request", "purpose")]
        return self.build(self.text(given["request"]), given.get("purpose"), fields, node.lineno)

    def build(self, name: str, literal: ast.expr | None, entries: list[Entry], line: int, hidden: Any = ()) -> Tool:
        docstring, model = self.text(literal) if literal else "", self.values.model(name, entries)
        lines = self.lines(literal, line)
        verbatim = verbatim_fields(model)
        return Tool(name, docstring, schema_of(model), hidden_args=tuple(hidden), verbatim=verbatim, source_lines=lines)

    def lines(self, literal: ast.expr | None, otherwise: int) -> tuple[int, ...]:
        node = literal and self.defined(literal)
        return lines_of(node, self.source) if node and hasattr(node, "lineno") else (otherwise,)

    def text_lines(self, node: ast.AST) -> dict[str, int]:
        """Where each text stands that may describe an argument: in the tool's own code, or in what that names."""
        named = [self.defined(inner) for inner in ast.walk(node) if isinstance(inner, ast.Name)]
        lines = {}
        for part in (*named, node):
            for inner in ast.walk(part):
                if isinstance(inner, ast.Constant) and isinstance(inner.value, str) and " " in inner.value:
                    lines[inner.value] = inner.lineno
        return lines
