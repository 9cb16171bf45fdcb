"""Frameworks' result objects, and arguments that are given as a list."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.tools.adapters.listed_arguments import type_schema
from corral_nb.tools.content_blocks import readable

PIXELS = "iVBORw0KGgo" + "A" * 101
IMAGE = "[image: image/png]"


def test_result_objects_give_their_text_and_name_their_data():
    import agents
    import pydantic_ai
    from fastmcp.tools import ToolResult
    from mcp import types
    from mcp.server.mcpserver import Image

    block = types.ImageContent(data=PIXELS, mime_type="image/png")
    binary = pydantic_ai.BinaryContent(b"x", media_type="image/png")
    for result, text in [
        (agents.ToolOutputText(text="High."), "High."),
        (["High.", agents.ToolOutputImage(image_url=f"data:image/png;base64,{PIXELS}")], f"High.\n{IMAGE}"),
        (pydantic_ai.ToolReturn({"m": 4}, content=["See.", binary], metadata="Private."), f'{{"m":4}}\nSee.\n{IMAGE}'),
        (pydantic_ai.ImageUrl("https://example.com/a.png"), "[image: https://example.com/a.png]"),
        ([types.TextContent(text="High."), Image(data=b"x")], "High.\n[image]"),
        (types.CallToolResult(content=[block], structured_content={"m": 4}), f'{IMAGE}\n{{"m": 4}}'),
        (ToolResult(content=" ", structured_content={"m": 4}), '{"m": 4}'),
    ]:
        assert readable(result) == text


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "base64": PIXELS, "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "data": PIXELS, "media_type": "image/png"}},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXELS}"}},
    ],
)
def test_a_langchain_tools_blocks_are_read(block):
    from langchain_core.tools import StructuredTool

    made = StructuredTool.from_function(lambda: [block, {"type": "text", "text": "Low."}], name="f", description="Do.")
    assert cn.tool(made).bind({}, {})() == f"{IMAGE}\nLow."


def test_data_that_resembles_blocks_stays_whole():
    listing, note = [{"type": "file", "name": "a.txt", "url": "https://example.com/a"}], {"type": "text", "text": "Hi"}
    assert readable(listing, has_dict_blocks=True) is listing and readable(note) is note


def test_arguments_listed_as_in_dockers_registry():
    arguments = [
        {"name": "port", "type": "string", "desc": "The port."},
        {"name": "days", "type": "array", "items": {"type": "integer"}, "optional": True},
    ]
    assert cn.Tool.from_schema({"name": "tide", "arguments": arguments}).parameters == {
        "type": "object",
        "properties": {
            "port": {"type": "string", "description": "The port."},
            "days": {"type": "array", "items": {"type": "integer"}},
        },
        "required": ["port"],
    }


@pytest.mark.parametrize("arguments", [["port"], {"port": {"type": "string"}}, "port"])
def test_arguments_in_another_shape_are_refused_and_not_dropped(arguments):
    with pytest.raises(ValueError, match=r"tide.*port"):
        cn.Tool.from_schema({"name": "tide", "arguments": arguments})


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ("Literal[Fast, 1e3, 007, 2, 'a b']", {"enum": ["Fast", "1e3", "007", 2, "a b"]}),
        ("typing.List[Literal[a, b]]", {"type": "array", "items": {"enum": ["a", "b"]}}),
        ("Union[dict[str, int], None]", {"anyOf": [{"type": "object"}, {"type": "null"}]}),
        ("Molecule | float", {"anyOf": [{}, {"type": "number"}]}),
    ],
)
def test_pythons_names_for_types(text, schema):
    assert type_schema(text) == schema


@given(st.lists(st.sampled_from(["list", "Literal", "Union", "Optional", "int", "x", *"[]|, '("]), max_size=12))
def test_any_name_of_a_type_gives_a_valid_schema(parts):
    tool = cn.Tool.from_schema({"name": "f", "arguments": [{"name": "x", "type": "".join(parts)}]})
    assert "x" in json.loads(json.dumps(tool.parameters))["properties"]
