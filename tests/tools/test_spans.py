import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.agent.formats.registry import FORMATS
from corral_nb.reporting import diffs
from corral_nb.tools import spans

from helpers import weigh

TEXTS = st.text('aB. \n\r\u2028"\\(1:')


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("level", ["comprehensive", "full"])
def test_each_span_of_prose_names_its_tool_section_and_argument(format, level):
    text = FORMATS[format].documentation([cn.tool(weigh)], level)
    assert "".join(span.text for span in text.spans) == text
    prose = [span for span in text.spans if span.is_prose and span.text.replace("\\n", "").strip()]
    assert [(span.tool, span.section, span.argument, span.text.split()[0][:5]) for span in prose] == [
        ("weigh", "summary", "", "Weigh"),
        ("weigh", "brief", "", "Puts"),
        ("weigh", "detailed", "", "The"),
        ("weigh", "examples", "", "weigh"),
        ("weigh", "args_brief", "item", "What"),
        ("weigh", "args_brief", "unit", "The"),
    ]


@given(TEXTS, TEXTS, st.sampled_from(list(cn.ToolVerbosity)))
def test_the_native_spans_spell_the_tools_that_are_sent(description, prose, level):
    properties = {"x": {"description": prose, "enum": [1, None], "default": {}}}
    tools = [cn.Tool.from_schema({"name": "a.b", "description": description, "parameters": {"properties": properties}})]
    native = FORMATS["native"]
    sent = native.preamble([*tools, cn.tool(weigh)], level)["tools"]
    assert native.documentation([*tools, cn.tool(weigh)], level) == json.dumps(sent, indent=2, ensure_ascii=False)


@given(st.lists(TEXTS))
def test_stripping_and_splitting_lose_no_label(parts):
    text = spans.concat(spans.Span(part, section=str(number)) for number, part in enumerate(parts))

    def labelled_words(*texts):
        return [
            (letter, span.section) for text in texts for span in text.spans for letter in "".join(span.text.split())
        ]

    assert spans.strip(text) == text.strip() and "".join(spans.split_lines(text)) == text
    assert labelled_words(spans.strip(text)) == labelled_words(*spans.split_lines(text)) == labelled_words(text)


def test_changing_a_schema_that_was_handed_out_changes_no_later_one():
    tool = cn.tool(weigh)
    tool.schema("brief")["parameters"]["properties"].clear()
    assert type(tool.schema("brief")["parameters"]["properties"]["item"]["description"]) is str


def test_each_tool_can_have_its_own_sections():
    spin, dose, heat = (cn.tool(weigh, name=name) for name in ("spin", "dose", "heat"))
    variant = cn.Variant("detailed", drop={spin: "detailed", "dose": []}, add={"dose": ["examples"]})
    assert variant.name == "detailed -spin.detailed +dose.examples"
    assert [tool.render(variant) for tool in (spin, dose, heat)] == [
        spin.render("brief"),
        dose.render("comprehensive"),
        heat.render("detailed"),
    ]
    assert eval(variant.code()) == cn.Variant(**json.loads(json.dumps(variant.arguments()))) == variant
    with pytest.raises(ValueError, match="no tool 'dose'"):
        variant.check_tools(["spin"])
    with pytest.raises(ValueError, match="both drop and add examples"):
        cn.Variant("brief", drop="examples", add={"dose": "examples"})


@given(TEXTS, TEXTS, st.sampled_from([diffs.by_sentence, diffs.by_word]))
def test_a_diff_holds_both_texts(before, after, diff):
    runs = diff(before, after)
    assert "".join(text for kind, text in runs if kind != "added") == before
    assert "".join(text for kind, text in runs if kind != "removed") == after


def test_a_diff_by_sentence_marks_whole_sentences():
    assert diffs.by_sentence("In g, e.g. 5. Be quick.", "In mg, e.g. 5. Be quick.") == [
        ("removed", "In g, e.g. 5."),
        ("added", "In mg, e.g. 5."),
        ("same", " Be quick."),
    ]
