"""Work out values and types from a Python file's syntax tree. None of the file's code runs, and none of its imports."""

from __future__ import annotations

import ast
import builtins
import contextlib
import datetime
import decimal
import enum
import inspect
import pathlib
import textwrap
import typing
import uuid
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import pydantic

from corral_nb.tools.signature import Field, Verbatim, arguments_model

MOST_STEPS = 20_000  # For one value. Names that each use the last twice would take for ever.

_BUILTINS = "bool bytes dict float frozenset int list set str tuple"
_TYPING = "Annotated Any Dict Iterable List Literal Mapping Optional Sequence Set Tuple Union"
_KNOWN: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in _BUILTINS.split()},
    **{name: getattr(typing, name) for name in _TYPING.split()},
    **{kind.__name__: kind for kind in (pathlib.Path, datetime.date, datetime.datetime, decimal.Decimal, uuid.UUID)},
    "Verbatim": Verbatim,
}  # fmt: skip
_TIDIERS = {"dedent": textwrap.dedent, "cleandoc": inspect.cleandoc}
_NO_DEFAULT = ast.Call(ast.Name("Field"), [], [ast.keyword("default_factory", ast.Name("dict"))])


class Unknown(Exception):
    """Only running the file could tell."""


class Entry(NamedTuple):
    """A parameter, a field or an assignment."""

    name: str
    annotation: ast.expr | None
    value: ast.expr | None


def assignments(body: list[ast.stmt]) -> Iterator[Entry]:
    for node in body:
        if isinstance(node, ast.AnnAssign):
            yield Entry(ast.unparse(node.target), node.annotation, node.value)
        elif isinstance(node, ast.Assign):
            yield Entry(ast.unparse(node.targets[0]), None, node.value)


class Evaluator:
    def __init__(self, tree: ast.Module) -> None:
        self.names: dict[str, ast.AST] = {name: value for name, _, value in assignments(tree.body) if value}
        self.names |= {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
        self.imports = {
            alias.asname or alias.name: f"{node.module}.{alias.name}"
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        self.resolving: list[str] = []
        self.steps = 0

    def last_name(self, node: ast.AST) -> str:
        """The last word of what a node names or calls, as it was before any `import ... as`."""
        node = node.func if isinstance(node, ast.Call) else node
        if isinstance(node, ast.Name):
            return self.imports.get(node.id, node.id).rpartition(".")[2]
        return node.attr if isinstance(node, ast.Attribute) else ""

    def model(self, owner: str, entries: list[Entry]) -> type[pydantic.BaseModel]:
        parameters = []
        for name, annotation, default in entries:
            kind, value = Any, inspect.Parameter.empty
            with noting(f"{owner}: {name} is shown as any type"):
                kind = self.annotation(annotation) if annotation else Any
            if default:
                value = self.evaluate(_NO_DEFAULT)
                with noting(f"{owner}: {name} is shown without its default"):
                    value = self.evaluate(default)
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value, annotation=kind))
        return arguments_model(owner, parameters, {})

    def annotation(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return self.annotation(ast.parse(node.value, mode="eval").body)
        return self.evaluate(node)

    def evaluate(self, node: ast.AST) -> Any:
        self.steps = self.steps + 1 if self.resolving else 0
        if self.steps > MOST_STEPS:
            raise Unknown(self.resolving[0])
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
            case ast.Attribute(owner, "value") if isinstance(member := self.evaluate(owner), enum.Enum):
                return member.value
            case ast.Name() | ast.Attribute() if self.last_name(node) in _KNOWN:
                return _KNOWN[self.last_name(node)]
            case ast.BinOp(left, ast.BitOr(), right):
                return typing.Union[self.annotation(left), self.annotation(right)]  # noqa: UP007
            case ast.BinOp(left, ast.Add(), right):
                return self.evaluate(left) + self.evaluate(right)
            case ast.JoinedStr(parts):
                return "".join(str(self.evaluate(part)) for part in parts)
            case ast.FormattedValue(inner, conversion, None):
                return repr(self.evaluate(inner)) if conversion == ord("r") else self.evaluate(inner)
            case ast.List(items):
                return [self.evaluate(item) for item in items]
            case ast.Dict(keys, values) if all(keys):
                return {
                    self.evaluate(key): self.evaluate(value) for key, value in zip(keys, values, strict=True) if key
                }
            case ast.Subscript(outer, inner):
                return self.subscript(outer, getattr(inner, "elts", [inner]))
            case ast.Call():
                return self.call(node)
            case ast.ClassDef():
                return self.class_type(node)
            case ast.expr():
                with contextlib.suppress(ValueError):
                    return ast.literal_eval(node)
        raise Unknown(ast.unparse(node))

    def call(self, node: ast.Call) -> Any:
        name = self.last_name(node)
        if name in ("Field", "field"):
            options: dict[str, Any] = {}
            for word in node.keywords:
                if word.arg == "default_factory":  # No schema shows what it makes.
                    options[word.arg] = dict
                elif word.arg == "default":
                    options[word.arg] = self.evaluate(word.value)
                else:
                    with noting(f"Line {node.lineno}: a field is shown without its {word.arg}"):
                        options[str(word.arg)] = self.evaluate(word.value)
            return Field(*map(self.evaluate, node.args), **options)
        if name in _TIDIERS and len(node.args) == 1:
            return _TIDIERS[name](self.evaluate(node.args[0]))
        if isinstance(node.func, ast.Attribute) and not node.args:
            owner = self.evaluate(node.func.value)
            if name == "strip" and isinstance(owner, str):
                return owner.strip()
            if name in ("model_json_schema", "schema") and hasattr(owner, "model_json_schema"):
                return owner.model_json_schema()
        raise Unknown(ast.unparse(node))

    def subscript(self, outer: ast.expr, inner: list[ast.expr]) -> Any:
        if self.last_name(outer) in ("Required", "NotRequired"):
            return self.annotation(inner[0])
        generic = self.evaluate(outer)
        if isinstance(generic, dict | list):
            with contextlib.suppress(LookupError):
                return generic[self.evaluate(inner[0])]
            raise Unknown(ast.unparse(outer))
        types = {typing.Literal: 0, typing.Annotated: 1}.get(generic, len(inner))  # The others are values.
        members = [*map(self.annotation, inner[:types]), *map(self.evaluate, inner[types:])]
        return generic[tuple(members) if len(members) > 1 else members[0]]

    def bases(self, node: ast.ClassDef) -> list[ast.ClassDef]:
        found = [self.names.get(self.last_name(base)) for base in node.bases]
        return [base for base in found if isinstance(base, ast.ClassDef) and base.lineno < node.lineno]

    def ancestry(self, node: ast.ClassDef) -> list[str]:
        own = [self.last_name(parent) for parent in (*node.bases, *node.decorator_list)]
        return own + [name for base in self.bases(node) for name in self.ancestry(base)]

    def attributes(self, node: ast.ClassDef) -> dict[str, Entry]:
        inherited: dict[str, Entry] = {}
        for base in reversed(self.bases(node)):
            inherited |= self.attributes(base)
        return inherited | {entry.name: entry for entry in assignments(node.body)}

    def fields(self, node: ast.ClassDef) -> list[Entry]:
        return [
            entry
            for entry in self.attributes(node).values()
            if entry.annotation and not entry.name.startswith("_") and "ClassVar" not in ast.unparse(entry.annotation)
        ]

    def class_type(self, node: ast.ClassDef) -> Any:
        ancestry, docstring = self.ancestry(node), ast.get_docstring(node)
        if any(name.endswith("Enum") for name in ancestry):
            members = {name: self.evaluate(value) for name, _, value in assignments(node.body) if value}
            kind: Any = typing.cast(Any, enum.Enum)(node.name, members)
        elif {"BaseModel", "TypedDict", "dataclass"} & set(ancestry):
            all_optional = any(ast.unparse(word) == "total=False" for word in node.keywords)

            def with_default(field: Entry) -> Entry:
                marker = self.last_name(getattr(field.annotation, "value", node))
                is_optional = marker == "NotRequired" or (all_optional and marker != "Required")
                return Entry(field.name, field.annotation, field.value or (_NO_DEFAULT if is_optional else None))

            kind = self.model(node.name, [with_default(field) for field in self.fields(node)])
        else:
            raise Unknown(node.name)
        kind.__doc__ = docstring
        return kind


@contextlib.contextmanager
def noting(consequence: str) -> Iterator[None]:
    """Warn, and go on after the block, if it meets something that cannot be worked out."""
    try:
        yield
    except Unknown as error:
        warnings.warn(f"{consequence}, since only running the file could tell what {error} is.", stacklevel=1)
    except (TypeError, SyntaxError) as error:
        warnings.warn(f"{consequence}, since it cannot be read without running the file ({error}).", stacklevel=1)
