import dataclasses
import enum
import functools
import socket
from typing import Annotated, Literal, NotRequired, Optional, TypedDict

import pydantic
import pytest

import corral_nb as cn

from helpers import Scripted, call, make_study, make_suite


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Point(pydantic.BaseModel):
    title: str = pydantic.Field(description="[BRIEF] Its name. [/BRIEF] [DETAILED] In Latin. [/DETAILED]")


@dataclasses.dataclass
class Box:
    side: float


class Options(TypedDict):
    depth: int
    loud: NotRequired[bool]


class Tree(pydantic.BaseModel):
    children: list["Tree"] = []


def everything(
    ids: list[int],
    mode: Literal["a", "b"],
    colour: Colour,
    either: int | str,
    point: Point,
    box: "Box",
    options: list[Options],
    schema: Annotated[int, "How many.", pydantic.Field(ge=1)],
    json: Optional[str] = None,  # noqa: UP045
    size: int = pydantic.Field(3, description="The size.", le=9),
    _tag: str = "x",
):
    """Takes it all."""
    return repr((colour, point, box, options, schema, json, size, _tag))


def test_function_to_tool_schema_is_right_for_each_kind_of_parameter():
    schema = cn.function_to_tool_schema(everything)
    found = schema["properties"]
    assert schema["required"] == ["ids", "mode", "colour", "either", "point", "box", "options", "schema"]
    assert found["ids"] == {"type": "array", "items": {"type": "integer"}}
    assert found["mode"] == {"type": "string", "enum": ["a", "b"]}
    assert found["colour"]["enum"] == ["red", "blue"]
    assert found["either"] == {"anyOf": [{"type": "integer"}, {"type": "string"}]}
    assert list(found["point"]["properties"]) == ["title"]
    assert found["box"]["properties"] == {"side": {"type": "number"}}
    assert found["options"]["items"]["required"] == ["depth"]
    assert found["schema"] == {"type": "integer", "minimum": 1, "description": "How many."}
    assert found["json"] == {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None}
    assert found["size"] == {"type": "integer", "default": 3, "maximum": 9, "description": "The size."}


def test_a_function_gets_its_own_types_and_field_defaults():
    arguments = {"ids": [], "mode": "a", "colour": "red", "either": 1, "point": {"title": "p"}, "box": {"side": 2}}
    model = Scripted(call("everything", **arguments, options=[{"depth": 1}], schema=2), "42")
    make_study(model, make_suite(1, tools=[everything])).run()
    expected = (Colour.RED, Point(title="p"), Box(2.0), [{"depth": 1}], 2, None, 3, "x")
    assert model.requests[-1]["messages"][-1]["content"].startswith(f"Observation: {expected!r}\n")


def test_structure_shows_at_every_level_and_prose_inside_a_schema_follows_the_levels():
    tool = cn.tool(everything)
    words = ['["red", "blue"]', "minimum 1", "default 3", "side (number", "Its name.", "The size.", "In Latin."]
    for level, count in {"minimal": 4, "brief": 6, "detailed": 7, "full": 7}.items():
        assert [word for word in words if word in tool.render(level)] == words[:count]


def test_methods_partials_local_types_and_recursive_types():
    class Local(enum.Enum):
        ONE = 1

    class Scale:
        def read(self, unit: "Local", tree: Tree, tare: int = 0):
            """Reads."""

    partial = cn.function_to_tool_schema(functools.partial(Scale().read, tare=2))
    assert (partial["name"], partial["description"], list(partial["properties"])) == (
        "read",
        "Reads.",
        ["unit", "tree"],
    )
    assert "Type Tree:\n- children (list of Tree" in cn.tool(Scale().read).render("minimal")


def test_one_error_names_every_parameter_that_cannot_be_described():
    def bad(first: socket.socket, count: int, second: "Missing"): ...  # noqa: F821

    with pytest.raises(TypeError, match=r"first.*second.*hidden_args") as caught:
        cn.tool(bad)
    assert "count" not in str(caught.value)
    assert cn.tool(bad, hidden_args=["first", "second"]).schema("full")["parameters"]["required"] == ["count"]


def test_a_tool_stays_callable_and_hands_out_copies():
    tool = cn.tool(lambda x=2: x * 2, name="double")
    tool.schema("brief")["parameters"]["properties"].clear()
    assert (tool(4), list(tool.schema("brief")["parameters"]["properties"])) == (8, ["x"])
    with pytest.raises(ValueError, match="no parameter 'db'"):
        cn.tool(everything, hidden_args=["db"])
    with pytest.raises(ValueError, match="Duplicate tool name 'everything'"):
        make_suite(tools=[everything, everything])
