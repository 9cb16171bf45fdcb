import json
from collections import Counter

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.tools.prose import (
    DOCSTRING,
    check_replacement,
    leave_out,
    sentences,
    texts,
    with_texts,
    without_sentences,
)

from helpers import DATA, make_study, weigh


def schema_tool(description, prose, **more):
    point = {"type": "object", "properties": {"y": {"type": "number", "description": f"Inner {prose}"}}}
    properties = {"x": {"type": "string", "description": prose, **more}, "at": {"type": "array", "items": point}}
    return cn.Tool.from_schema({"name": "f", "description": description, "parameters": {"properties": properties}})


def test_by_sentence_covers_the_description_and_argument_prose():
    tool = schema_tool("Pins a note. It stays.\n\nNote:\n    It is slow.", "In metres. It stays.")
    base, *variants = cn.designs.by_sentence([tool, weigh])
    assert base == cn.Variant("comprehensive")
    assert [each.name for each in variants[:7]] == [
        '-f 1: "Pins a note."', '-f 2: "It stays."', '-f 3: "It is slow."', '-f.x 4: "In metres."',
        '-f.x 5: "It stays."', '-f.at.y 6: "Inner In metres."', '-f.at.y 7: "It stays."',
    ]  # fmt: skip
    assert tool.render(variants[2]) == tool.render(base).replace("\n\nNote:\nIt is slow.", "")
    assert tool.render(variants[3]) == tool.render(base).replace(": In metres. ", ": ")
    assert all(tool.render(each) == tool.render(base) for each in variants[7:]) and len(variants) == 13


def test_a_study_by_sentence_finds_the_one_that_matters():
    suite = cn.Suite("s", tools=[weigh], tasks=[cn.Task("t", "?", target="42")], scorer=cn.scorers.exact)
    levels = cn.designs.by_sentence(suite)
    trials = (
        make_study(lambda request: "42" if "whole grams" in str(request) else "0", suite, levels=levels).run().trials
    )
    assert list(trials[trials.score == 0].level) == ['-weigh 3: "The scale reads whole grams."']


DOCSTRINGS = [
    "Sum one. Sum two.\n\nMore one.\nMore two.\n\nArgs:\n    x: Ex one. Ex two\n        goes on.\n    y: Why.\n\nRaises:\n    KeyError: Gone.\n\nNote: Slow.\n\nLast.",
    "Sum.\n\nMore.\n\n:param x: Ex.\n:raises KeyError: Gone.\n\n>>> f('a')",
    "Sum.\n\nParameters\n----------\nx : str\n    Ex.\n\nNotes\n-----\nSlow. Very.",
    "Same. Too.\n\n[BRIEF] Same. Too. [/BRIEF]\n[DETAILED] More. [/DETAILED]",
    *(case["python_source"].split('"""')[1] for case in json.loads((DATA / "docstrings.json").read_text())[:12]),
]  # fmt: skip


@pytest.mark.parametrize("level", ["minimal", "brief", "comprehensive", "full"])
def test_leaving_a_sentence_out_removes_its_words_and_brings_in_none(level):
    def words(text):
        return Counter("".join(each if each.isalnum() else " " for each in text).split())

    for docstring in DOCSTRINGS:
        tool = schema_tool(
            docstring, "[ARGS_BRIEF] Short. [/ARGS_BRIEF] [ARGS_DETAILED] Long. Longer. [/ARGS_DETAILED]"
        )
        shown = sentences(tool, level)
        assert all(words(each.text) <= words(tool.render(level)) for each in shown)
        base, *variants = cn.designs.by_sentence(tool, level=level)
        assert len(variants) == len({(each.text, each.arguments) for each in shown})
        assert all(words(tool.render(each)) < words(tool.render(base)) for each in variants)
        assert sentences(without_sentences(tool, sentences(tool))) == []


@given(st.sampled_from(DOCSTRINGS), st.sampled_from(["brief", "comprehensive", "full"]), st.randoms(), st.booleans())
def test_any_subset_can_be_left_out(docstring, level, random, is_replaced):
    tool = schema_tool("Other." if is_replaced else docstring, "One. Two.")
    base = cn.Variant(level, replace={"f": docstring} if is_replaced else None)
    shown = sentences(tool, base) + sentences(cn.tool(weigh), base)
    gone = [sentence for sentence in shown if random.random() < 0.5]
    variant = leave_out([tool, cn.tool(weigh)], base, gone, name="draw")
    left = sentences(tool, variant) + sentences(cn.tool(weigh), variant)
    words = [" ".join(sentence.text for sentence in group).split() for group in (left, gone, shown)]
    assert Counter(words[0]) + Counter(words[1]) == Counter(words[2])


def test_a_pair_of_tags_goes_with_its_last_sentence():
    tool = schema_tool("Sum.\n[DETAILED]\nMore.\n[/DETAILED]\n[BRIEF] One. Two. [/BRIEF]", "")
    assert without_sentences(tool, sentences(tool)[1:3]).docstring == "Sum.\n[BRIEF] Two. [/BRIEF]"


def test_a_tool_with_other_prose_keeps_its_body_and_leaves_the_original():
    def probe(x: int = pydantic.Field(description="Old.")):
        """Doc."""
        return x

    tool, place = cn.tool(probe), ("parameters", "properties", "x", "description")
    other = with_texts(tool, {place: "New."})
    assert (texts(tool), texts(other)[place], other(3)) == ({DOCSTRING: "Doc.", place: "Old."}, "New.", 3)


@pytest.mark.parametrize("level", list(cn.ToolVerbosity))
def test_another_version_replaces_all_prose_but_no_structure(level):
    now, old = schema_tool("NOW.", "NOW.", examples=["NOW"], maxLength=3), schema_tool("Old.", "Older.", example="e")
    expected = schema_tool("Old.", "Older.", maxLength=3, example="e")
    assert now.schema(cn.Variant(level, replace=[old, weigh])) == expected.schema(level)


def test_an_entry_in_a_new_docstring_replaces_the_schemas_prose_for_that_argument():
    tool = schema_tool("Do.", "OLD.")
    for level in ("brief", "full"):
        text = tool.render(cn.Variant(level, replace={"f": "Do.\n\nArgs:\n    x: NEW."}))
        assert "NEW." in text and text.count("OLD.") == 1


def test_a_version_may_have_tools_that_are_gone_but_not_only_those():
    cn.Variant("brief", replace=[schema_tool("", ""), weigh]).check_tools(["weigh"])
    with pytest.raises(ValueError, match=r"no tool 'f'.*weigh"):
        cn.Variant("brief", replace=[schema_tool("", "")]).check_tools(["weigh"])
    with pytest.raises(TypeError, match="read_tools"):
        cn.Variant("brief", replace="old.py")


def test_a_version_with_another_name_or_other_arguments_is_refused():
    def version(*arguments, name="weigh"):
        return cn.Tool.from_schema({"name": name, "parameters": {"properties": {key: {} for key in arguments}}})

    with pytest.raises(ValueError, match=r'cn.tool\(heft, name="weigh"\)'):
        cn.Variant("brief", replace={"weigh": version("item", "unit", name="heft")})
    for other, fault in [
        (version("thing", "unit"), "has the argument thing"),
        (version("item"), "lacks the argument unit"),
        ("Weigh.\n\nArgs:\n    thing: What.", "has the argument thing"),
    ]:
        with pytest.raises(ValueError, match=f"{fault}.*own arguments: item, unit"):
            check_replacement(cn.tool(weigh), cn.Variant("brief", replace={"weigh": other}))
    for other in (version("unit", "item"), version(), "Weigh.\n\nArgs:\n    item: What."):
        check_replacement(cn.tool(weigh), cn.Variant("brief", replace={"weigh": other}))


def test_a_design_takes_tools_that_can_be_gone_through_only_once():
    def look():
        """[BRIEF] Look up. [/BRIEF] [DETAILED] It reads the index. [/DETAILED]"""

    levels = cn.designs.one_tool_at_a_time(iter([look]))
    assert [level.name for level in levels] == ["minimal", "look at comprehensive"]
