import sys

import pytest

import corral_nb as cn

from helpers import ROOT, make_suite


def renamed(description, inner="", about_where=""):
    where = {"type": "object", "description": about_where, "properties": {"max_rows": {"description": inner}}}
    parameters = {"properties": {"query": {}, "max_rows": {}, "where": where}}
    tool = cn.Tool.from_schema({"name": "search", "description": description, "parameters": parameters})
    return cn.export([tool], cn.Variant("full", rename={"search": "find", "search.max_rows": "cap"}))[0]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("请先调用search获取max_rows行。", "请先调用find获取cap行。"),
        ("まずsearch(max_rows=1)を呼ぶ。", "まずfind(cap=1)を呼ぶ。"),
        ("见search.py和research、全文 search engine。", "见search.py和research、全文 search engine。"),
        ('search(where={"max_rows": 1}, max_rows=3)', 'find(where={"max_rows": 1}, cap=3)'),
        ("search(where=Filter(max_rows=1))", "find(where=Filter(max_rows=1))"),
        ('search("a", 3, {"max_rows": 1})', 'find("a", 3, {"max_rows": 1})'),
        ("search({max_rows: 3, where: {max_rows: 1}})", "find({cap: 3, where: {max_rows: 1}})"),
        (
            '{"arguments": {"where": {"max_rows": 1}, "max_rows": 3}}',
            '{"arguments": {"where": {"max_rows": 1}, "cap": 3}}',
        ),
    ],
)
def test_a_name_changes_only_where_it_means_what_was_renamed(before, after):
    assert renamed(before)["description"] == after


def test_the_prose_of_a_nested_field_keeps_its_name():
    text = "`max_rows` limits each group, unlike search(max_rows=1)."
    where = renamed("Search.", text, text)["parameters"]["properties"]["where"]
    expected = "`max_rows` limits each group, unlike find(cap=1)."
    assert (where["description"], where["properties"]["max_rows"]["description"]) == (expected, expected)


def test_a_servers_prose_has_the_prefixed_names_of_its_own_tools(tmp_path):
    source = (ROOT / "tests" / "mock_mcp.py").read_text()
    (tmp_path / "server.py").write_text(
        source.replace("Does {name}.", "Call look first.").replace("Weigh twice.", "Use `look`.")
    )
    server = {"command": sys.executable, "args": ["-S", str(tmp_path / "server.py")]}
    tools = cn.mcp_tools({"mcpServers": {"wiki": server, "drive": server}})
    assert {tool.docstring for tool in tools if tool.name.startswith("wiki")} == {"Call wiki__look first."}
    assert make_suite(tools=tools).system == "Use `wiki__look`.\n\nUse `drive__look`."
