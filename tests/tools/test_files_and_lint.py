import json
import runpy
import sys
from pathlib import Path

import pytest

import corral_nb as cn

from helpers import ROOT, weigh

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
    with pytest.warns(UserWarning, match="absent.Thing|without its default"):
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


def test_whatever_a_file_hides_is_named():
    Path("tools.py").write_text(
        "from elsewhere import NAME, TEXT, far\n"
        "@agent.tool_plain\ndef a(x: int = LIMIT, y: int = Field(description=TEXT)): ...\n"
        "@tool(name=NAME)\ndef b(): ...\n@tool(description=TEXT)\ndef c(): ...\n@modal_tool()\ndef d(): ...\n"
        "def e(): ...\nserver.tool(name='renamed')(e)\nserver.add_tool(a)\nAgent(tools=[a, far])\nTool(far)\n"
    )
    with pytest.warns(UserWarning) as told:
        assert [tool.name for tool in cn.read_tools("tools.py")] == ["a", "renamed"]
    text = "\n".join(str(each.message) for each in told)
    wanted = ["LIMIT", "its description", "b on line 5", "c on line 7", "@modal_tool", "far was skipped", "line 14"]
    assert [words for words in wanted if words not in text] == [] and len(told) == len(wanted)


def test_tools_that_a_low_level_server_lists_are_read():
    Path("server.py").write_text(
        "class Names(str, Enum):\n    STATUS = 'git_status'\nclass Status(BaseModel):\n    repo: str\n"
        "@server.list_tools()\ndef tools():\n    'No tool.'\n"
        "    return [Tool(name=Names.STATUS.value, description='Shows.', inputSchema=Status.model_json_schema())]"
    )
    (tool,) = cn.read_tools("server.py")
    assert tool.render("full") == "## git_status(repo)\nShows.\nArguments:\n- repo (string, required)"


def test_a_context_of_the_users_own_is_an_argument_and_a_value_that_doubles_is_given_up():
    doubling = "".join(f"T{index + 1} = T{index} + T{index}\n" for index in range(60))
    Path("tools.py").write_text(
        f"from mine import Context\nT0 = 'a'\n{doubling}@tool\ndef a(ctx: Context, text: str = T60): ..."
    )
    with pytest.warns(UserWarning, match="T60|Context"):
        assert list(cn.read_tools("tools.py")[0].parameters["properties"]) == ["ctx", "text"]


def test_lines_in_a_json_file_are_those_of_the_file():
    properties = {"a": {"type": "string"}, "b": {"description": "[ARGS_BREIF] Bee. [/ARGS_BRIEF]"}}
    tools = [
        SCHEMA,
        {"type": "web_search"},
        {"name": "f", "description": "Do.\n\nTODO", "parameters": {"properties": properties}},
    ]
    Path("tools.json").write_text(text := json.dumps({"tools": tools}, indent=2))
    with pytest.warns(UserWarning, match="tool 2 was skipped"):
        findings = cn.lint(cn.read_tools("tools.json"), ignore="flat-levels")
    assert [(each.code, text.split("\n")[each.line - 1].strip()[:20]) for each in findings] == [
        ("placeholder", '"description": "Do.\\'), ("undocumented-argument", '"a": {'),
        ("mistyped-tag", '"description": "[ARG'),
    ]  # fmt: skip
    assert [each.severity for each in findings] == ["mistake", "note", "mistake"]
    Path("tools.jsonl").write_text('{"name": "a"}\n\n{"name": "b"}\n{"name": }')
    with pytest.raises(ValueError, match="line 4"):
        cn.read_tools("tools.jsonl")


def mistakes(description, prose="", **node):
    other = cn.Tool.from_schema({"name": "list_files", "description": "List the files."})
    parameters = {"properties": {"max_size": {"description": prose, **node}}, "required": [] if node else ["max_size"]}
    tool = cn.Tool.from_schema({"name": "read_file", "description": description, "parameters": parameters})
    return [each.code for each in cn.lint(tool, beside=[other]) if each.severity == "mistake"]


@pytest.mark.parametrize(
    ("prose", "default", "is_wrong"),
    [
        ("Defaults to 10.", 20, True), ("Size (default: 1,000)", 1000, False), ("The default is 30 seconds.", 60, True),
        ("Defaults to 5 minutes.", 300, False), ("Default: 'a'.", "b", True), ("Defaults to `True`.", False, True),
        ("Defaults to 10.", None, False), ("Defaults to today.", "", False), ("(default 0.5)", 0.5, False),
        ("Defaults to 2024-01-01.", 5, False),
    ],
)  # fmt: skip
def test_a_stated_default_is_checked_in_the_schema_and_in_the_docstring(prose, default, is_wrong):
    expected = ["wrong-default"] if is_wrong else []
    assert mistakes("Read.", prose, default=default) == expected
    assert mistakes(f"Read.\n\nArgs:\n    max_size: {prose}", default=default) == expected


@pytest.mark.parametrize(
    ("description", "codes"),
    [
        ("list the  files", ["same-summary"]),
        ("Read. Call find_file first.", ["unknown-tool"]),
        ("Read. Use `list_file` to see them.", ["unknown-tool"]),
        ("Read a path from the `browse` tool.", ["unknown-tool"]),
        ("Read. [WORKFLOW_INTEGRATION] Then read_lines. [/WORKFLOW_INTEGRATION]", ["unknown-tool"]),
        ("Read. Use list_files first, with max_size. Use snake_case, see my_notes.txt, use a read-only tool.", []),
        ("Read. TODO: say more.", ["placeholder"]),
        ("_summary_", ["placeholder"]),
        ("Read lines marked TODO. States: TODO or DONE. Format: XXX-XXXX. And so on...", []),
        ("Read.\n\nArgs:\n    max_size: Defaults to 3.", ["wrong-default"]),
    ],
)
def test_mistakes_in_prose_are_found_and_their_look_alikes_are_not(description, codes):
    assert mistakes(description) == codes


def test_an_unknown_code_cannot_be_ignored():
    with pytest.raises(ValueError, match=r"'flat'.*flat-levels"):
        cn.lint(weigh, ignore=["flat"])


def test_beside_takes_one_tool_and_never_a_name_letter_by_letter():
    def look():
        """Look up. Then call `read_gauge()`."""

    def read_gauge():
        """Read the gauge."""

    assert "unknown-tool" in [finding.code for finding in cn.lint(look)]
    assert "unknown-tool" not in [finding.code for finding in cn.lint(look, beside=read_gauge)]
    with pytest.raises(TypeError, match="'read_gauge' is text"):
        cn.lint(look, beside="read_gauge")


def test_findings_are_a_list_that_prints_by_kind():
    tools = [cn.Tool.from_schema({"name": name, "description": text}) for name, text in [("a", "One."), ("b", "TODO")]]
    found = cn.lint(tools)
    assert isinstance(found, list) and [each.code for each in found].count("flat-levels") == 2
    mistakes, notes = str(found).split("\n\n")
    assert mistakes.startswith("placeholder: 1 mistake\n  b, line 1: ")
    assert notes.startswith("flat-levels: 2 notes\n  a, line 1; b, line 1: Nothing changes")
    assert str(cn.lint(tools[0], ignore="flat-levels")) == "No findings."


def test_lint_says_where_a_client_cuts(tmp_path):
    fits = "x" * 2039 + " the end."
    for text, is_cut in [(fits, False), (f"{fits} More.", True)]:
        source = (ROOT / "tests" / "mock_mcp.py").read_text()
        (tmp_path / "server.py").write_text(source.replace("Does {name}.", text).replace("Weigh twice.", text))
        found = cn.lint(cn.mcp_tools([sys.executable, "-S", str(tmp_path / "server.py")])[:1])
        cuts = [each.code for each in found if 'the end.", so its model misses the last 6.' in each.message]
        assert cuts == (["long-description", "long-instructions"] if is_cut else [])
        assert ("Claude Code" in str(found)) == is_cut
