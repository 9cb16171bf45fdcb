import ast
import json
import runpy
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.improving.patch import Sources
from corral_nb.tools.prose import DOCSTRING, sentences, texts, with_texts, without_sentences

SOURCE = '''# Café.
import corral_nb as cn
from typing import Annotated
from pydantic import Field

@cn.tool
def spin(time: Annotated[int, "How long."], tube: int = Field(1, description='Which é.')):  # Keep me.
    """Run it.  \\u00b0

    [DETAILED] It hums.   It is \\x62lue. [/DETAILED]
    [EXAMPLES] spin(3) [/EXAMPLES]
    """
    return "Run it."

@cn.tool
def other(time: Annotated[int, "How long."]):
    """Run it."""
'''


def apply(tools, edits, level="brief", sources=None):
    """Write the edited tools, as an adopted winner is written."""
    return (sources or Sources(tools)).write(cn.Variant(level, replace=edits))


def swapped(tool, old, new):
    return with_texts(tool, {place: text.replace(old, new) for place, text in texts(tool).items() if old in text})


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    ],
)
@pytest.mark.parametrize("is_run", [False, True])
@pytest.mark.filterwarnings("ignore:.*is not UTF-8")
def test_only_the_changed_words_of_a_python_file_change(encode, is_run):
    path = Path("tools.py")
    path.write_bytes(encode(SOURCE))
    path.chmod(0o755)
    tools = [runpy.run_path("tools.py")[name] for name in ("spin", "other")] if is_run else cn.read_tools(path)
    edited = swapped(swapped(swapped(tools[0], "spin(3)", "spin(4)"), "How long.", "Minutes."), "Which", "It's")
    assert apply(tools, [edited]) == [path.resolve()]
    expected = SOURCE.replace("spin(3)", "spin(4)").replace("How long.", "Minutes.", 1).replace("Which", "It\\'s")
    assert path.read_bytes() == encode(expected) and path.stat().st_mode & 0o777 == 0o755
    assert [each.name for each in Path().iterdir()] == ["tools.py"]


def test_deleted_sentences_leave_no_empty_tags_or_lines():
    Path("tools.py").write_text(SOURCE)
    tools = cn.read_tools("tools.py")
    apply(tools, [without_sentences(tools[0], [s for s in sentences(tools[0]) if s.section == "detailed"])], "detailed")
    assert Path("tools.py").read_text() == SOURCE.replace("    [DETAILED] It hums.   It is \\x62lue. [/DETAILED]\n", "")


BODIES = ['"""Run it."""; pass', "'Run it.'", "r'''Run it.\n\n    See \\d.\n    '''", '("Run "  # Why.\n     "it.")', '"Run it.\\nNow."', "pass", "@print\n    def inner(): ..."]  # fmt: skip


@settings(max_examples=120)
@given(
    st.sampled_from(BODIES),
    st.lists(st.sampled_from(['"', "'", '"""', "'''", "\\", "\\n", "é", "{x}", "#", " ", ";import os;"]), max_size=6),
)
def test_a_writers_text_stays_text(body, parts):
    source = f"import corral_nb as cn\n@cn.tool\ndef f():\n    {body}\n\nafter = 1\n"
    Path("tools.py").write_text(source)
    (tool,) = cn.read_tools("tools.py")
    edited = with_texts(tool, {DOCSTRING: f"So {''.join(parts)}".strip() + texts(tool)[DOCSTRING][7:]})
    apply([tool], [edited], "full")
    assert cn.read_tools("tools.py")[0].render("full") == edited.render("full")
    before, after = (ast.parse(text) for text in (source, Path("tools.py").read_text()))
    for function in (tree.body[1] for tree in (before, after) if ast.get_docstring(tree.body[1])):
        del function.body[0]
    assert ast.dump(before) == ast.dump(after)


def test_a_message_class_is_edited_in_its_purpose():
    source = 'import corral_nb as cn\nclass Go(cn.ToolMessage):\n    request: str = "go"\n    purpose: str = "Go."\n    def handle(self): ...\n'
    Path("tools.py").write_text(source)
    tool = cn.tool(runpy.run_path("tools.py")["Go"])
    apply([tool], [swapped(tool, "Go.", "Go far.")])
    assert Path("tools.py").read_text() == source.replace("Go.", "Go far.")


JSON = """{"tools": [ {"name":"a", "description" : "Same.", "inputSchema": {"properties": {
  "description": {"type": "string", "description": "Same.", "default": "\\"description\\": \\"Same.\\""}, "n": {"maximum": 1.50}}}},
 {"name": "b", "description": "Same.", "inputSchema": {"$defs": {"P": {"description": "Shared."}},
    "properties": {"x": {"$ref": "#/$defs/P"}, "y": {"$ref": "#/$defs/P"}}}},
 {"name": "c"}, {"description": null, "name": "d"}
]}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_the_changed_descriptions_of_a_json_file_change(encoding):
    Path("tools.json").write_bytes(JSON.replace("\n", "\r\n").encode(encoding))
    tools = cn.read_tools("tools.json")
    apply(tools, [with_texts(tool, {DOCSTRING: f'"{tool.name}" é'}) for tool in tools[1:]])
    b, c, d = (json.dumps(f'"{name}" é') for name in "bcd")
    expected = JSON.replace('"b", "description": "Same."', f'"b", "description": {b}').replace("null", d)
    expected = expected.replace('"c"}', f'"c", "description": {c}}}')
    assert Path("tools.json").read_bytes() == expected.replace("\n", "\r\n").encode(encoding)


def test_a_refusal_leaves_every_file_as_it_was():
    Path("tools.py").write_text(SOURCE)
    Path("tools.json").write_text(JSON)
    tools = cn.read_tools("tools.py") + cn.read_tools("tools.json")
    good, sources = swapped(tools[0], "hums", "sings"), Sources(tools)
    one_of_two = with_texts(tools[3], {("parameters", "properties", "x", "description"): "Its own."})
    with pytest.raises(ValueError, match="shared with another"):
        apply(tools, [good, one_of_two])
    choices = swapped(tools[1], "Run it.", "Run it.\n\nArgs:\n    time: It. (choices: [1, 2])")
    with pytest.raises(ValueError, match="would not show the text that was tested"):
        apply(tools, [choices])
    served = cn.Tool.from_schema({"name": "far", "description": "Far."})
    with pytest.raises(ValueError, match=r"far comes from a server.*found\.diff"):
        apply([*tools, served], [good, swapped(served, "Far", "Near")])
    assert Path("tools.json").read_text() == JSON
    Path("tools.json").write_text(JSON.replace("Same.", "Mine.", 1))
    with pytest.raises(ValueError, match="has changed"):
        apply(tools, [good, swapped(tools[2], "Same", "New")], sources=sources)
    with pytest.raises(ValueError, match="as it was loaded"):
        apply(tools, [good, swapped(tools[2], "Same", "New")])
    assert Path("tools.py").read_text() == SOURCE


KEPT = {
    "a continued line": 'def f():\n    """Run it.\n\n    From a shell:\n        run \\\n            --now\n    """\n',
    "joined strings": '@mcp.tool(description=(\n    "Run it. "  # It\'s "theirs".\n    r"See \\d."\n))\ndef f(): ...\n',
    "an idle docstring": '@tool(description="Run it.")\ndef f():\n    "Run it."\n',
}


@pytest.mark.parametrize("source", KEPT.values(), ids=KEPT)
def test_a_new_sentence_is_the_only_change(source):
    Path("tools.py").write_text(source)
    (tool,) = cn.read_tools("tools.py")
    apply([tool], [swapped(tool, "Run it.", "Run it. Use minutes.")], "full")
    assert Path("tools.py").read_text() == source.replace("Run it.", "Run it. Use minutes.", 1)


@settings(max_examples=60)
@given(st.sets(st.integers(0, 6), min_size=1))
def test_any_sentences_can_be_deleted_and_the_rest_keep_their_bytes(numbers):
    source = '''def f(x: int):
    """Run it. It is \\x62lue and \\
long.

    It hums. It is old.

    Args:
        x: How long. Say "now." It helps."""  # Keep me.
'''
    Path("tools.py").write_text(source)
    (tool,) = cn.read_tools("tools.py")
    edited = without_sentences(tool, [sentences(tool)[number] for number in numbers])
    apply([tool], [edited], "full")
    after = Path("tools.py").read_text()
    assert cn.read_tools("tools.py")[0].render("full") == edited.render("full")
    assert after.endswith("# Keep me.\n") and ("\\x62lue and \\\nlong." in after) == (1 not in numbers)


SHARED = {
    "a constant, and its words in another tool": 'D = "How long."\ndef f(x: Annotated[int, D]):\n    "F."\ndef g(x: Annotated[int, "How long."]):\n    "G."\n',
    "a constant beside an equal docstring": 'D = "How long."\n@tool(description=D)\ndef f():\n    "How long."\n',
    "a type of a tool outside the suite": 'T = Annotated[int, "How long."]\ndef f(x: T):\n    "F."\ndef g(x: T):\n    "G."\n',
}  # fmt: skip


@pytest.mark.parametrize("source", SHARED.values(), ids=SHARED)
def test_no_other_tools_string_is_edited(source):
    Path("tools.py").write_text(source)
    tool = cn.read_tools("tools.py")[0]
    with pytest.raises(ValueError, match="Nothing was written"):
        apply([tool], [swapped(tool, "How long.", "Minutes.")])
    assert Path("tools.py").read_text() == source


def test_an_imported_function_is_edited_under_any_name_unless_another_file_shares_its_type():
    source = 'from typing import Annotated\nT = Annotated[int, "How long."]\ndef f(x: T):\n    "Run."\ndef g():\n    "Run."\n'
    Path("tools.py").write_text(source)
    Path("more.py").write_text('import runpy\ndef h(x: runpy.run_path("tools.py")["T"]): ...\n')
    tools = [cn.tool(runpy.run_path("tools.py")["f"], name="go"), cn.tool(runpy.run_path("more.py")["h"])]
    with pytest.raises(ValueError, match="another file"):
        apply(tools, [swapped(tools[0], "How long.", "Minutes.")])
    apply(tools, [swapped(tools[0], "Run.", "Run far.")])
    assert Path("tools.py").read_text() == source.replace("Run.", "Run far.", 1)
