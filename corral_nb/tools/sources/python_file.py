"""Build tools from a Python file's syntax tree. None of the file's code runs, and none of its imports."""

from __future__ import annotations

import ast
import builtins
import datetime
import decimal
import enum
import inspect
import pathlib
import typing
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

import pydantic

from corral_nb.tools.signature import Field, Verbatim, arguments_model, schema_of, verbatim_fields
from corral_nb.tools.sources.lines import Definition, docstring_node, lines_of
from corral_nb.tools.tool import Tool

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_BUILTINS = "bool bytes dict float frozenset int list set str tuple"
_TYPING = "Annotated Any Dict Iterable List Literal Mapping Optional Sequence Set Tuple Union"
_KNOWN: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in _BUILTINS.split()},
    **{name: getattr(typing, name) for name in _TYPING.split()},
    **{kind.__name__: kind for kind in (pathlib.Path, datetime.date, datetime.datetime, decimal.Decimal, uuid.UUID)},
    "Verbatim": Verbatim,
}  # fmt: skip


class _Unknown(Exception):
    """Only running the file could tell."""


def read_python(tree: ast.Module, source: str) -> list[Tool]:
    """Those marked as tools; or, if none is marked, the public functions that have a docstring."""
    return _File(tree, source).tools()


def _last_name(node: ast.AST) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _assignments(body: list[ast.stmt]) -> Iterator[tuple[str, ast.expr | None, ast.expr | None]]:
    """Each name, annotation and value."""
    for node in body:
        if isinstance(node, ast.AnnAssign):
            yield ast.unparse(node.target), node.annotation, node.value
        elif isinstance(node, ast.Assign):
            yield ast.unparse(node.targets[0]), None, node.value


class _File:
    def __init__(self, tree: ast.Module, source: str) -> None:
        self.tree, self.source = tree, source
        self.names: dict[str, ast.AST] = {name: value for name, _, value in _assignments(tree.body) if value}
        self.names |= {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
        self.resolving: list[str] = []

    def tools(self) -> list[Tool]:
        nodes = list(ast.walk(self.tree))
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        wrapped = {_last_name(call.args[0]): call for call in calls if _last_name(call) == "tool" and call.args}
        lists = [word.value for call in calls for word in call.keywords if word.arg == "tools"]
        listed = {_last_name(item) for each in lists for item in getattr(each, "elts", [])}
        tools, has_marked_function = [], False
        for node in sorted((node for node in nodes if isinstance(node, Definition)), key=lambda node: node.lineno):
            if isinstance(node, ast.ClassDef):
                tools += self.message_tool(node)
                continue
            marker = next((each for each in node.decorator_list if _last_name(each) == "tool"), wrapped.get(node.name))
            if marker or node.name in listed:
                has_marked_function = True
                tools.append(self.function_tool(node, marker))
        if not has_marked_function:
            public = [node for node in self.tree.body if isinstance(node, _Function) and not node.name.startswith("_")]
            tools += [self.function_tool(node, None) for node in public if ast.get_docstring(node)]
        return tools

    def function_tool(self, node: _Function, marker: ast.expr | None) -> Tool:
        try:
            options = {word.arg: self.evaluate(word.value) for word in getattr(marker, "keywords", [])
                       if word.arg in ("hidden_args", "name")}  # fmt: skip
        except _Unknown as error:
            raise ValueError(
                f"The options of {node.name} use {error}, which only running the file could tell. Write them out."
            ) from None
        hidden = options.get("hidden_args") or ()
        hidden = (hidden,) if isinstance(hidden, str) else tuple(hidden)
        positional = [*node.args.posonlyargs, *node.args.args]
        defaults = [*[None] * (len(positional) - len(node.args.defaults)), *node.args.defaults, *node.args.kw_defaults]
        fields = [
            (argument.arg, argument.annotation, default)
            for argument, default in zip([*positional, *node.args.kwonlyargs], defaults, strict=True)
            if argument.arg not in (*hidden, "self", "cls")
        ]
        return self.build(
            options.get("name") or node.name, ast.get_docstring(node, clean=False) or "", fields, hidden, node
        )

    def message_tool(self, node: ast.ClassDef) -> list[Tool]:
        fields = self.fields(node)
        if not any(name.endswith("ToolMessage") for name in self.ancestry(node)) or "request" not in fields:
            return []
        name, purpose = (self.attempt(fields.pop(key, (None, None))[1], "") for key in ("request", "purpose"))
        documented = node if docstring_node(node) else next(iter(self.bases(node)), node)
        return (
            [self.build(name, purpose, [(key, *field) for key, field in fields.items()], (), documented)]
            if name
            else []
        )

    def build(self, name: str, docstring: str, fields: list[Any], hidden: tuple[str, ...], node: Definition) -> Tool:
        model = self.model(name, fields)
        lines = lines_of(node, self.source)
        return Tool(name, docstring, schema_of(model), None, hidden, verbatim_fields(model), source_lines=lines)

    def model(self, name: str, fields: list[Any]) -> type[pydantic.BaseModel]:
        parameters = []
        for key, annotation, default in fields:
            try:
                kind = self.annotation(annotation) if annotation else Any
            except (_Unknown, TypeError, SyntaxError):
                warnings.warn(
                    f"{name}: {key} is shown as any type, since {ast.unparse(annotation)} is not defined in the file.",
                    stacklevel=2,
                )
                kind = Any
            value = self.attempt(default, Field(default_factory=dict)) if default else inspect.Parameter.empty
            parameters.append(inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=value, annotation=kind))
        return arguments_model(name, parameters, {})

    def attempt(self, node: ast.expr | None, otherwise: Any) -> Any:
        try:
            return self.evaluate(node) if node else otherwise
        except (_Unknown, TypeError):
            return otherwise

    def annotation(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return self.annotation(ast.parse(node.value, mode="eval").body)
        return self.evaluate(node)

    def evaluate(self, node: ast.AST) -> Any:
        match node:
            case ast.Name(name) if name in self.names and name not in self.resolving:
                self.resolving.append(name)
                try:
                    return self.evaluate(self.names[name])
                finally:
                    self.resolving.pop()
            case ast.Attribute(ast.Name(name) as owner, member) if isinstance(self.names.get(name), ast.ClassDef):
                if member in getattr(kind := self.evaluate(owner), "__members__", ()):
                    return kind[member]
            case ast.Name() | ast.Attribute() if _last_name(node) in _KNOWN:
                return _KNOWN[_last_name(node)]
            case ast.BinOp(left, ast.BitOr(), right):
                return typing.Union[self.annotation(left), self.annotation(right)]  # noqa: UP007
            case ast.Subscript(outer, inner):
                return self.subscript(outer, getattr(inner, "elts", [inner]))
            case ast.Call(args=arguments, keywords=keywords) if _last_name(node) in ("Field", "field"):
                options = {str(word.arg): self.attempt(word.value, dict) for word in keywords}
                return Field(*map(self.evaluate, arguments), **options)
            case ast.ClassDef():
                return self.class_type(node)
            case ast.expr():
                try:
                    return ast.literal_eval(node)
                except ValueError:
                    pass
        raise _Unknown(ast.unparse(node))

    def subscript(self, outer: ast.expr, inner: list[ast.expr]) -> Any:
        if _last_name(outer) in ("Required", "NotRequired"):
            return self.annotation(inner[0])
        generic = self.evaluate(outer)
        types = {typing.Literal: 0, typing.Annotated: 1}.get(generic, len(inner))  # The others are values.
        members = [*map(self.annotation, inner[:types]), *map(self.evaluate, inner[types:])]
        return generic[tuple(members) if len(members) > 1 else members[0]]

    def bases(self, node: ast.ClassDef) -> list[ast.ClassDef]:
        found = [self.names.get(_last_name(base)) for base in node.bases]
        return [base for base in found if isinstance(base, ast.ClassDef) and base.lineno < node.lineno]

    def ancestry(self, node: ast.ClassDef) -> list[str]:
        own = [_last_name(each) for each in (*node.bases, *node.decorator_list)]
        return own + [name for base in self.bases(node) for name in self.ancestry(base)]

    def fields(self, node: ast.ClassDef) -> dict[str, tuple[Any, Any]]:
        inherited = {key: field for base in reversed(self.bases(node)) for key, field in self.fields(base).items()}
        return inherited | {
            name: (annotation, value)
            for name, annotation, value in _assignments(node.body)
            if annotation and not name.startswith("_") and "ClassVar" not in ast.unparse(annotation)
        }

    def class_type(self, node: ast.ClassDef) -> Any:
        ancestry, docstring = self.ancestry(node), ast.get_docstring(node)
        if any(name.endswith("Enum") for name in ancestry):
            members = {name: self.evaluate(value) for name, _, value in _assignments(node.body) if value}
            kind: Any = typing.cast(Any, enum.Enum)(node.name, members)
        elif {"BaseModel", "TypedDict", "dataclass"} & set(ancestry):
            all_optional = any(ast.unparse(word) == "total=False" for word in node.keywords)

            def default(annotation: ast.expr, value: Any) -> Any:
                optional = _last_name(getattr(annotation, "value", annotation)) == "NotRequired" or all_optional
                return value or (ast.Name("<optional>") if optional else None)

            kind = self.model(
                node.name, [(key, hint, default(hint, value)) for key, (hint, value) in self.fields(node).items()]
            )
        else:
            raise _Unknown(node.name)
        kind.__doc__ = docstring
        return kind
