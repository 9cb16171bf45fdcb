import json
import runpy
from pathlib import Path

import pytest

import corral_nb as cn

from helpers import weigh

FAULTY = r'''import corral_nb as cn


@cn.tool
def pour(cups: int, speed: str = "slow") -> str:
    """[BRIEF] Pours\na drink. [/BRIEF]
    [DETAILD] Gently. [/DETAILED]
    [PROCEDURAL] Unclosed.
    [BRIEF] Again. [/BRIEF]
    [EXAMPLES] pour(1), print(pour(cups=n))
    pour("many")
    pour(1, force=2) [/EXAMPLES]

    Args:
        cups: How many.
        spoons: A ghost.
    """
'''
RICH = '''
import enum
from typing import Annotated, Literal, NotRequired, Optional
from typing_extensions import TypedDict
from pydantic import BaseModel, Field
import corral_nb as cn

LIMIT = 5
Mode = Literal["a", "b"]

class Colour(str, enum.Enum):
    RED = "red"

class Point(BaseModel):
    """A place."""
    x: int = Field(0, ge=0, description="East.")

class Extra(TypedDict):
    a: int
    b: NotRequired[str]

def helper():
    """No tool."""

@cn.tool(hidden_args=["db"])
async def paint(db, points: list[Point], mode: Mode, extra: "Extra", text: Annotated[str, cn.Verbatim],
                colour: Colour = Colour.RED, *, limit: Optional[int] = LIMIT, pair: tuple[int, ...] | None = None):
    """Paint.

    Args:
        db: Hidden.
        mode: How.
    """

class Send(cn.ToolMessage):
    request: str = "send"
    purpose: str = "[BRIEF] Sends. [/BRIEF]"
    body: str = cn.Field(..., description="Text.", verbatim=True)
'''


@pytest.mark.parametrize("read", [cn.read_tools, lambda path: runpy.run_path(path)["pour"]], ids=["read", "run"])
def test_lint_gives_each_fault_its_line(read):
    Path("tools.py").write_text(FAULTY)
    assert sorted((each.line, each.code) for each in cn.lint(read(str(Path("tools.py").resolve())))) == [
        (6, "undocumented-argument"), (7, "mistyped-tag"), (8, "unclosed-tag"), (9, "repeated-tag"),
        (11, "bad-example"), (12, "bad-example"), (16, "ghost-argument"),
    ]  # fmt: skip


def test_lint_finds_flat_and_long_tools_and_passes_a_good_one():
    long = cn.Tool.from_schema({"name": "long", "description": "word " * 300})
    assert [each.code for each in cn.lint([long, weigh])] == ["flat-levels", "long-description"]


def test_a_file_that_is_read_renders_as_when_it_is_run():
    Path("tools.py").write_text(RICH)
    names = runpy.run_path("tools.py")
    for read, run in zip(cn.read_tools("tools.py"), [names["paint"], cn.tool(names["Send"])], strict=True):
        assert read.verbatim == run.verbatim
        assert [read.schema(level) for level in cn.ToolVerbosity] == [run.schema(level) for level in cn.ToolVerbosity]


def test_reading_a_file_runs_none_of_it():
    Path("tools.py").write_text(
        'import absent\nopen("ran", "w")\ndef f(a: absent.Thing, b: int = open("ran", "w")):\n    """Doc."""'
    )
    with pytest.warns(UserWarning, match="absent.Thing"):
        (tool,) = cn.read_tools("tools.py")
    assert tool.schema("brief")["parameters"]["required"] == ["a"]
    assert not Path("ran").exists()


SCHEMA = {**cn.tool(weigh).schema("brief"), "description": "Weigh something."}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        [{"type": "function", "function": SCHEMA}],
        {"model": "m", "tools": [{"type": "function", **SCHEMA}]},
        {"jsonrpc": "2.0", "result": {"tools": [{**SCHEMA, "parameters": None, "inputSchema": SCHEMA["parameters"]}]}},
    ],
)
def test_json_tool_files(content, encoding):
    Path("tools.json").write_text(json.dumps(content), encoding=encoding)
    assert [tool.schema("brief") for tool in cn.read_tools("tools.json")] == [SCHEMA]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.py", "def f(:", "line 1"),
        ("a.py", "x = 1", "no tool"),
        ("a.json", "[\n{", "line 2"),
        ("a.json", "[{}]", "tool 1"),
    ],
)
def test_a_bad_tool_file_names_the_cause(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(ValueError, match=message):
        cn.read_tools(name)
