import html
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.agent.formats.registry import FORMATS
from corral_nb.widgets import marked_lines
from corral_nb.widgets.side_by_side import Side, comparison

from helpers import Scripted, make_study, make_suite, weigh

LINE = re.compile(
    r'<(span|mark|ins|del)(?: class="cn-(?:blank|tool)")?(?: data-section="(\w+)")?(?: data-reveal)?>([^<]*)<'
)


def shown(preview):
    """Each line of the pane: its tag, its margin and its text."""
    pane = re.findall(r'<pre class="cn-docs".*?</pre>', preview.screen.html, re.DOTALL)[preview.screen.choice]
    return [(tag, section, html.unescape(text)) for tag, section, text in LINE.findall(pane)]


def marked(preview, tag):
    return [(section, text.strip()) for kind, section, text in shown(preview) if kind == tag]


@pytest.mark.parametrize("format", ["json", "native", "react", "xml"])
def test_the_pane_holds_the_very_text_at_every_level(format):
    preview = cn.preview(cn.load_suite("instruments"), format=format)
    for preview.level in cn.ToolVerbosity:
        assert "".join(text for _, _, text in shown(preview)) == preview.text


def test_the_text_is_the_system_message_that_is_sent():
    model, suite = Scripted(), make_suite(1, system="You are a grocer.")
    make_study(model, suite).run()
    assert cn.preview(suite).text == model.requests[0]["messages"][0]["content"]
    assert "You are a grocer." in cn.preview(suite, format="native").static_html()


@settings(max_examples=200)
@given(st.text('a\\n\n\r" ,#(-:)'), st.booleans())
def test_splitting_into_lines_loses_nothing(text, is_json):
    tool = cn.Tool.from_schema(
        {"name": "f", "description": text, "parameters": {"properties": {"x": {"default": text}}}}
    )
    whole = FORMATS["native" if is_json else "json"].show(tool, "full")
    assert "".join(line.text for line in marked_lines.split(whole, is_json=is_json)) == whole


@pytest.mark.parametrize("format", ["json", "native"])
def test_a_level_marks_just_what_it_adds_and_names_the_section(format):
    preview = cn.preview(weigh, level="BRIEF", format=format)
    sentences = ["Puts an item on the scale.", "What to weigh.", "The unit."]
    assert [section for section, _ in marked(preview, "mark")] == ["brief"] * 3
    assert all(sentence in text for sentence, (_, text) in zip(sentences, marked(preview, "mark"), strict=True))
    preview.level = "comprehensive"
    assert [section for section, _ in marked(preview, "mark")] == ["examples"]
    preview.level = "full"
    assert [section for _, section, _ in shown(preview) if section] == [
        "summary",
        "brief",
        "detailed",
        "examples",
        "brief",
        "brief",
    ]


def test_a_variant_shows_what_it_removes_and_adds():
    preview = cn.preview(weigh, level=cn.Variant("detailed", drop="detailed", add="examples"))
    assert marked(preview, "del") == [("detailed", "The scale reads whole grams.")]
    assert marked(preview, "ins") == [("examples", 'weigh("plum")')]
    moved_up = cn.preview(cn.load_suite("instruments"), level=cn.Variant("detailed", drop="brief", add="examples"))
    assert {section for section, _ in marked(moved_up, "del")} == {"brief"}


@pytest.mark.parametrize(
    "variant",
    [
        cn.Variant("full", drop=["args_examples", "error_when"], only="spin", name="mine"),
        cn.Variant("minimal", pad_to="detailed"),
        cn.Variant("brief", drop="args", add="args_brief"),
        cn.Variant("brief", replace=[cn.Tool.from_schema({"name": "spin", "description": "Whirl."})]),
    ],
)
def test_a_variant_that_is_given_outlives_a_look_at_another_level(variant):
    preview = cn.preview(cn.load_suite("instruments"), level=variant)
    preview.level = "workflow"
    preview.act("editor")
    preview.level = variant.level
    assert preview.variant == variant and not preview.error


def test_edits_survive_a_change_of_tool_level_and_format():
    preview = cn.preview(cn.load_suite("instruments"), level="workflow")
    preview.act("tool", "spin")
    preview.act("section", "contextual")
    preview.act("edit", "spin", "Whirl.")
    preview.tool, preview.level, preview.format = "dose", "minimal", "xml"
    assert preview.variant == cn.Variant("minimal", replace={"spin": "Whirl."})
    preview.level = "full"
    assert preview.variant == cn.Variant("full", drop="contextual", only="spin", replace={"spin": "Whirl."})
    preview.act("reset")
    assert preview.variant == cn.Variant("full")


def test_a_switch_changes_the_tools_that_are_shown_and_an_edit_switches_nothing():
    preview = cn.preview(cn.load_suite("instruments"), level="comprehensive")
    preview.tool = "spin"
    preview.act("section", "examples")
    preview.act("edit", "heat", "Warm.")
    assert preview.variant == cn.Variant("comprehensive", drop={"spin": "examples"}, replace={"heat": "Warm."})
    preview.tool = None
    preview.act("section", "examples")  # From some tools to all,
    assert preview.variant.drop == ()
    preview.act("section", "examples")  # and then to none.
    assert preview.variant.drop == ("examples",) and preview.variant.only is None


def test_a_native_diff_shows_prose_and_examples_and_no_stray_json():
    properties = {"x": {"type": "string", "description": 'Say "hi".', "examples": ["hi"]}}
    tool = cn.Tool.from_schema({"name": "f", "description": "Do.", "parameters": {"properties": properties}})
    preview = cn.preview([tool], level=cn.Variant("comprehensive", drop="args"), format="native")
    assert [text for _, text in marked(preview, "del")] == ['"examples": [', '"hi"', 'Say "hi".']
    assert marked(preview, "ins") == []


def test_two_native_trials_differ_by_their_prose_and_by_no_json():
    results = make_study(Scripted(), make_suite(1), formats=["native"], levels=["minimal", "detailed"]).run()
    trials = {trial.level: trial for trial in results.trials.itertuples()}
    sides = [Side.read(results, level, trials[level]) for level in ("minimal", "detailed")]
    assert [
        (line.change, line.text.strip()) for line in comparison(sides, None, "t0", by_level=True)["changes"]["weigh"]
    ] == [
        ("added", "Puts an item on the scale."),
        ("added", "The scale reads whole grams."),
        ("added", "- item (string, required): What to weigh."),
        ("added", '- unit (string, optional, default "g"): The unit.'),
    ]


def test_an_edit_is_linted_by_its_own_lines_with_mistakes_above_notes():
    preview = cn.preview([cn.Tool.from_schema({"name": "flat", "description": "Flat."}), weigh])
    preview.act("edit", "weigh", "Weigh.\n[DETIALED] Grams. [/DETAILED]")
    page = preview.screen.html
    assert page.index("line 2: [DETIALED]") < page.index("flat-levels")


def test_a_file_is_previewed_and_a_flat_tool_is_said_to_be_flat():
    Path("tools.json").write_text('[{"name": "f", "description": "Plain."}]')
    page = " ".join(cn.preview("tools.json").screen.html.split())
    assert "the same at every level" in page and "the same as minimal" in page
    assert "compare nothing" not in cn.preview(weigh).static_html()


def test_tags_are_drafted_for_a_flat_tool_and_become_a_variant():
    tool = cn.Tool.from_schema({"name": "f", "description": "Weigh. Use it for fruit."})
    model = cn.Model(Scripted("1: procedural"), label="writer")
    bench = cn.workbench(make_study(model, make_suite(tools=[tool], mode="first_reply")))
    bench.preview.act("mode", "levels")
    assert 'value="writer"' in bench.preview.screen.html
    bench.preview.act("draft_tags", "writer")
    assert "[PROCEDURAL] Use it for fruit. [/PROCEDURAL]" in bench.preview.variant.replace["f"]
    assert "Draft tags" not in bench.preview.screen.html and not bench.preview.error


def test_a_variant_that_changes_nothing_is_refused_and_one_of_the_same_name_is_replaced():
    bench = cn.workbench(make_study(Scripted()))
    bench.preview.act("section", "raises")
    bench.preview.act("add", "")
    assert "reads the same as brief" in bench.preview.error
    bench.preview.act("section", "examples")
    bench.preview.act("add", "mine")
    bench.preview.act("section", "detailed")
    assert "Adding replaces it" in bench.preview.screen.html
    bench.preview.act("add", "mine")
    mine = cn.Variant("brief", add=["raises", "examples", "detailed"], name="mine")
    assert bench.study.levels == [cn.Variant("brief"), mine]


def test_the_static_view_shows_a_docstring_as_text():
    tool = cn.Tool.from_schema({"name": "f", "description": "<script>alert(1)</script> \ud800"})
    static = cn.preview([tool], level="detailed")._repr_mimebundle_()["text/html"]
    assert "&lt;script&gt;" in static and b"<script" not in static.encode()


def test_the_text_is_that_in_the_box_and_undo_all_can_be_undone():
    preview = cn.preview(weigh, level="detailed")
    preview.act("section", "detailed")
    edited = preview.variant
    assert (
        preview.text == "".join(text for tag, _, text in shown(preview) if tag != "del") and "grams" not in preview.text
    )
    preview.act("reset")
    preview.act("section", "examples")
    meanwhile = preview.variant
    for expected in (edited, meanwhile):
        preview.act("bring_back")
        assert preview.variant == expected


@pytest.mark.parametrize(
    ("levels", "start"), [(None, "brief"), ("comprehensive", "comprehensive"), (["minimal", "full"], "full")]
)
def test_the_slider_starts_at_the_study_s_level(levels, start):
    study = make_study(Scripted(), levels=levels, formats="xml")
    for preview in (cn.preview(study), cn.workbench(study).preview):
        assert (preview.level, preview.format) == (start, "xml")
    assert cn.preview("instruments").text == cn.preview(cn.load_suite("instruments")).text


@pytest.mark.parametrize("format", FORMATS)
def test_the_place_where_a_client_cuts_a_description_is_marked(format):
    kept = 'Say "é".\n' * 227 + "Stop!"
    tools = [
        cn.Tool.from_schema({"name": name, "description": text}) for name, text in [("a", kept), ("b", f"{kept} Lost.")]
    ]
    preview = cn.preview(tools, level="full", format=format)
    assert len(kept) == 2048 and preview.static_html().count("cuts the description") == 1
    assert set(re.findall(r'(.{5})<i class="cn-client-cut".*?</i>(.{5})', preview.screen.html)) == {("Stop!", " Lost")}
