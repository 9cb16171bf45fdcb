"""Describe a function's parameters as a JSON schema."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import sys
import types
import typing
import warnings
from collections.abc import Callable, Collection, Iterable
from typing import Annotated, Any

import pydantic
import typing_extensions
from pydantic.fields import FieldInfo

from corral_nb.tools.schemas import Schema, inline_references, without


class Verbatim:
    """Marks text that must arrive byte for byte: `Annotated[str, Verbatim]`. The xml format asks for CDATA."""


def Field(default: Any = ..., *, verbatim: bool = False, **options: Any) -> Any:
    """pydantic's `Field`, which also takes `verbatim=True`."""
    if verbatim:
        options["json_schema_extra"] = {**options.get("json_schema_extra", {}), "verbatim": True}
    return pydantic.Field(default, **options)


def _is_verbatim(field: FieldInfo) -> bool:
    def marked(annotation: Any) -> bool:
        return (
            annotation is Verbatim or isinstance(annotation, Verbatim) or any(map(marked, typing.get_args(annotation)))
        )

    extra = field.json_schema_extra
    return any(map(marked, [field.annotation, *field.metadata])) or (
        isinstance(extra, dict) and bool(extra.get("verbatim"))
    )


def verbatim_fields(model: type[pydantic.BaseModel]) -> frozenset[str]:
    return frozenset(info.alias or name for name, info in model.model_fields.items() if _is_verbatim(info))


def underlying(function: Any) -> Any:
    """The function whose name, docstring and source stand for a partial, a wrapper or a callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    return function if inspect.isroutine(function) or inspect.isclass(function) else type(function).__call__


def describe(function: Any) -> tuple[str, str]:
    """A callable's name and raw docstring."""
    while isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        function = function.func
    if not hasattr(function, "__name__"):
        return type(function).__name__, type(function).__call__.__doc__ or function.__doc__ or ""
    return function.__name__, function.__doc__ or ""


def visible_parameters(function: Callable[..., Any], hidden: Collection[str] = ()) -> list[inspect.Parameter]:
    """The parameters that a model fills in: not the hidden ones, nor those that a partial has bound."""
    bound = function.keywords if isinstance(function, functools.partial) else {}
    return [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in hidden
        and parameter.name not in bound
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def namespace_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The names that a function's string annotations may use."""
    source = underlying(function)
    names = dict(getattr(source, "__globals__", {}))
    # A type defined inside a function is in no module: look in the frames that are still running.
    frame: types.FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is getattr(source, "__globals__", None) and frame.f_code.co_name in source.__qualname__:
            names.update(frame.f_locals)
            break
        frame = frame.f_back
    return names


def _portable(annotation: Any, made: dict[Any, Any]) -> Any:
    """Swap typing.TypedDict for the backport, the only one that pydantic takes before Python 3.12."""
    if sys.version_info >= (3, 12):
        return annotation
    if typing.is_typeddict(annotation):
        if annotation not in made:
            made[annotation] = dict  # What a type that contains itself sees.
            fields = {}
            for name, hint in typing.get_type_hints(annotation, include_extras=True).items():
                fields[name] = _portable(hint, made)
                if typing.get_origin(hint) not in (typing.Required, typing.NotRequired):
                    marker: Any = typing.Required if name in annotation.__required_keys__ else typing.NotRequired
                    fields[name] = marker[fields[name]]
            made[annotation] = typing.cast(Any, typing_extensions.TypedDict)(annotation.__name__, fields)
            made[annotation].__doc__ = annotation.__doc__
        return made[annotation]
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    swapped = tuple(_portable(member, made) for member in members)
    if all(new is old for new, old in zip(swapped, members, strict=True)):
        return annotation
    return (typing.Union if origin is types.UnionType else origin)[swapped if len(swapped) > 1 else swapped[0]]


def resolve_annotation(annotation: Any, namespace: dict[str, Any]) -> Any:
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    return typing.get_type_hints(holder, namespace, include_extras=True)["value"]


def _field(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    annotation = _portable(resolve_annotation(annotation, namespace), {})
    notes = [note for note in getattr(annotation, "__metadata__", ()) if isinstance(note, str)]
    default = ... if parameter.default is parameter.empty else parameter.default
    if default is None:
        annotation = annotation if _takes_none(annotation) else _or_none(annotation)
    if isinstance(default, FieldInfo):
        annotation, default = Annotated[annotation, copy.copy(default)], ...
    # The alias frees a parameter to be called `schema`, `json` or `_x`, which a model's field cannot be.
    naming = pydantic.Field(alias=parameter.name, **({"description": " ".join(notes)} if notes else {}))  # type: ignore[call-overload]
    return Annotated[annotation, naming] if default is ... else (Annotated[annotation, naming], default)


def _takes_none(annotation: Any) -> bool:
    if typing.get_origin(annotation) is Annotated:
        return _takes_none(annotation.__origin__)
    return annotation is Any or type(None) in typing.get_args(annotation)


def _or_none(annotation: Any) -> Any:
    if typing.get_origin(annotation) is Annotated:
        return Annotated[(annotation.__origin__ | None, *annotation.__metadata__)]
    return annotation | None


def arguments_model(
    name: str, parameters: Iterable[inspect.Parameter], namespace: dict[str, Any]
) -> type[pydantic.BaseModel]:
    """A model with a field for each parameter, under the parameter's name as its alias."""

    def build(chosen: list[inspect.Parameter]) -> type[pydantic.BaseModel]:
        fields: dict[str, Any] = {
            f"field_{index}": _field(parameter, namespace) for index, parameter in enumerate(chosen)
        }
        model = pydantic.create_model("Arguments", **fields)
        schema_of(model)
        return model

    parameters = list(parameters)
    try:
        return build(parameters)
    except Exception as error:
        faults = []
        for parameter in parameters:
            try:
                build([parameter])
            except Exception as fault:
                reason = f", {fault}" if isinstance(fault, NameError) else ""
                faults.append(f"{parameter.name} ({inspect.formatannotation(parameter.annotation)}{reason})")
        raise TypeError(
            f"{name} has parameters that cannot be described to a model: {'; '.join(faults) or error}. Give each "
            "a type that JSON can carry, or hide it with hidden_args and pass it in from the suite's setup."
        ) from None


def schema_of(model: type[pydantic.BaseModel]) -> Schema:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pydantic.json_schema.PydanticJsonSchemaWarning)  # A default that JSON lacks.
        schema = inline_references(without(model.model_json_schema(), "title", "verbatim", "discriminator"))
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {"type": "object", "properties": schema["properties"], "required": schema.get("required", []), **definitions}


def function_to_tool_schema(function: Callable[..., Any]) -> Schema:
    """A function's JSON schema in Promptulate's flat shape, with its raw docstring as the description."""
    hidden = getattr(function, "hidden_args", ())
    function = getattr(function, "function", function)
    name, docstring = describe(function)
    model = arguments_model(name, visible_parameters(function, hidden), namespace_of(function))
    return {**schema_of(model), "description": docstring, "name": name}


def annotated_types(function: Any, hidden: Collection[str] = ()) -> list[Any]:
    """The types of its parameters, and the members of those: `list[int]` gives `list` and `int`."""
    found = []
    for name, annotation in getattr(function, "__annotations__", {}).items():
        if name in (*hidden, "return"):
            continue
        with contextlib.suppress(Exception):  # A bad annotation is reported with the others, when the schema is made.
            hint = resolve_annotation(annotation, namespace_of(function))
            found += [typing.get_origin(member) or member for member in (hint, *typing.get_args(hint))]
    return found
