import inspect
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.tools.docstring import parse_docstring

from helpers import DATA, make_study, weigh

CASES = json.loads((DATA / "docstrings.json").read_text())
TAGGED = """Summary line.

    [LIMITATIONS] s_limitations [/LIMITATIONS]
    [BRIEF] s_brief [/BRIEF]
    [DETAILED] s_detailed [/DETAILED]
    [PROCEDURAL] s_procedural [/PROCEDURAL]
    [WORKFLOW_INTEGRATION] Steps:
    1. [PREREQUISITE] s_workflow [/PREREQUISITE]
    [/WORKFLOW_INTEGRATION]
    [CONTEXTUAL] s_contextual [/CONTEXTUAL]
    [SYNTACTICAL] s_syntactical [/SYNTACTICAL]

    Args:
        x (str):
            [ARGS_BRIEF] a_brief [/ARGS_BRIEF]
            [ARGS_DETAILED] a_detailed [/ARGS_DETAILED]
            [ARGS_SYNTACTICAL] a_syntactical [/ARGS_SYNTACTICAL]
            [ARGS_EXAMPLES] a_examples [/ARGS_EXAMPLES]
    Returns:
        str:
            [ARGS_BRIEF] s_returns [/ARGS_BRIEF]
    [RAISES] Exceptions:
        ValueError:
            [ERROR_WHEN] s_raises [/ERROR_WHEN]
            [ERROR_RECOVERY] s_recovery [/ERROR_RECOVERY]
    [/RAISES]
    [EXAMPLES] s_examples [/EXAMPLES]
    """


def documented(docstring, **options):
    def probe(x: str, y: int = 1): ...

    probe.__doc__ = docstring
    return cn.tool(probe, **options)


def marks(tool, level):
    return re.findall(r"\b[as]_[a-z]+", tool.render(level))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
@pytest.mark.filterwarnings("ignore:invalid escape")
def test_case(case):
    names = {}
    exec(case["python_source"], names)
    tool = cn.tool(
        next(each for each in names.values() if inspect.isfunction(each)), hidden_args=case.get("hidden_args", ())
    )
    text = " ".join(tool.render(case["level"]).split())
    assert [each for each in case["must_contain"] if each not in text] == []
    assert [each for each in case["must_not_contain"] if each in text] == []
    assert case.get("lint") != "some" or cn.lint([tool])


@pytest.mark.parametrize("docstring", [TAGGED, re.sub(r"\n\s*", "\n", TAGGED)], ids=["indented", "indentation lost"])
def test_each_level_adds_its_own_sections_in_a_fixed_order(docstring):
    tool, shown = documented(docstring), []
    added = {}
    for level in list(cn.ToolVerbosity)[:-1]:
        added[level] = " ".join(each for each in marks(tool, level) if each not in shown)
        shown = marks(tool, level)
        assert "[" not in tool.render(level)
    assert list(added.values()) == [
        "", "s_brief a_brief", "s_detailed a_detailed", "s_procedural", "s_contextual", "s_workflow",
        "s_syntactical a_syntactical", "s_examples s_raises s_recovery s_limitations a_examples",
    ]  # fmt: skip
    assert shown[:5] == ["s_brief", "s_detailed", "s_procedural", "s_contextual", "s_workflow"]
    assert tool.schema("FULL")["description"] == inspect.cleandoc(docstring).strip()


UNTAGGED = {
    "google": "Sum.\n\nMore.\n\nArgs:\n    x (str): Ex.\n    y: Secret.\n\nReturns:\n    Back.\n\nRaises:\n    KeyError: Gone.\n\nNote:\n    Slow.\n\nExample:\n    >>> probe('a')",
    "numpy": "Sum.\n\nMore.\n\nParameters\n----------\nx : str\n    Ex.\ny : int, optional\n    Secret.\n\nReturns\n-------\nstr\n    Back.\n\nRaises\n------\nKeyError\n    Gone.\n\nNotes\n-----\nSlow.\n\nExamples\n--------\n>>> probe('a')",
    "markdown": "Sum.\n\n## Arguments\n\n* `x` - Ex.\n- **y** (int): Secret.\n\n## Examples\n\n```\n# Details\n```\n### Basic\n\nNote: see\n\nprobe('a')\n\n## Details\n\nMore.\n\n## Errors\nGone.\n## Returns\n\nBack.\n\n**Note:** Slow.",
    "sphinx": "Sum.\n\nMore.\n\n:param str x: Ex.\n:param y:\n    Secret.\n:type y: Secret\n:returns: Back.\n:rtype: str\n:raises KeyError: Gone.\n\n.. note:: Slow.\n\n>>> probe('a')",
}


@pytest.mark.parametrize("style", UNTAGGED)
def test_an_untagged_docstring_gets_levels_from_its_parts(style):
    tool = documented(UNTAGGED[style], hidden_args=["y"])
    words = ["Sum.", "Ex.", "More.", "Gone.", "Slow.", "probe('a')", "Back.", "Secret"]
    levels = {"minimal": 1, "brief": 2, "detailed": 3, "syntactical": 3, "comprehensive": 6, "full": 7}
    for level, count in levels.items():
        assert [word for word in words if word in tool.render(level)] == words[:count], level
    assert tool.schema("comprehensive")["parameters"]["properties"]["x"]["description"] == "Ex."
    assert cn.lint(tool) == []


@pytest.mark.parametrize(
    "spelling",
    ["[brief] one [/brief]", "[BRIEF] one [BRIEF]", "[ BRIEF ] one [/ BRIEF]", "[BREIF] one [/BREIF]",
     "[BRIEF] one [/BRIEF", "[BRIEF] one [BRIEF/]", "[BRIEF] one [/DETAILED]"],
)  # fmt: skip
def test_a_plain_typo_is_read_as_meant_and_reported(spelling):
    tool = documented(f"{spelling}\n[PROCEDURAL] two [/PROCEDURAL]")
    assert tool.schema("brief")["description"] == "one"
    assert any(finding.code.endswith("-tag") for finding in cn.lint(tool))


def test_brackets_that_resemble_tags_stay_text():
    text = "Prints [ERROR], [CURRENCY], [examples] and [TODO]."
    assert documented(f"[BRIEF] {text} [/BRIEF]").schema("brief")["description"] == text


FRAGMENTS = ["[BRIEF]", "[/BRIEF]", "[ARGS_DETAILED]", "[/RAISES]", "[RAISES]", "[ERROR_WHEN]", "Args:", "Returns:", "x:",
             "x (str):", "\n", "\n    ", "\n\n", "word", "Notes\n-----", ":param x:", ":type x:", ">>> ", "## Examples", "# Other", "**Args:**", "```", "None", "[", " "]  # fmt: skip


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join))
def test_any_docstring_is_split_without_loss_and_shows_no_tag(docstring):
    doc = parse_docstring(docstring, ("x", "y"))
    assert "".join(doc.text[piece.start : piece.end] for piece in doc.pieces) == doc.text
    assert not re.search(r"\[/?[A-Z_]{5,}\]", documented(docstring).render("comprehensive"))


def test_an_unknown_level_or_section_lists_the_choices():
    with pytest.raises(ValueError, match=r"'verbose'.*minimal, brief"):
        documented(TAGGED).render("verbose")
    with pytest.raises(ValueError, match=r"'sample'.*examples"):
        cn.Variant("brief", drop=["sample"])


@pytest.mark.parametrize(
    ("variant", "gone"),
    [
        (cn.Variant("comprehensive", drop=["examples"]), {"s_examples", "a_examples"}),
        (cn.Variant("comprehensive", drop="args_examples"), {"a_examples"}),
        (cn.Variant("comprehensive", drop=["args"]), {"a_brief", "a_detailed", "a_syntactical", "a_examples"}),
        (cn.Variant("comprehensive", drop=["error_recovery"]), {"s_recovery"}),
        (cn.Variant("comprehensive", drop=["WORKFLOW_INTEGRATION"]), {"s_workflow"}),
        (cn.Variant("comprehensive", drop=["brief"], only=["other"]), set()),
        (cn.Variant("full", drop=["raises", "returns"]), {"s_raises", "s_recovery", "s_returns"}),
    ],
    ids=lambda value: repr(value) if isinstance(value, cn.Variant) else None,
)
def test_a_variant_drops_just_what_it_names(variant, gone):
    tool = documented(TAGGED)
    assert marks(tool, variant) == [each for each in marks(tool, variant.level) if each not in gone]
    assert eval(repr(variant)) == variant


def test_a_variant_is_rebuilt_from_its_json():
    padding = cn.Variant("full", drop="raises", name="long")
    variant = cn.Variant("brief", add="examples", only=weigh, replace={weigh: "New.", "b": ""}, pad_to=padding)
    assert cn.Variant(**json.loads(json.dumps(variant.arguments(), sort_keys=True))) == variant != padding


def test_a_variant_adds_replaces_and_pads():
    tool = documented(TAGGED)
    assert marks(tool, cn.Variant("minimal", add=["returns", "error_when"])) == ["s_raises", "s_returns"]
    assert marks(tool, cn.Variant("brief", replace={tool: "[BRIEF] s_new [/BRIEF]"})) == ["s_new"]
    padded = cn.Variant("minimal", pad_to="comprehensive")
    assert len(tool.render(padded)) == len(tool.render("comprehensive"))
    assert marks(tool, padded) == []


def test_dropping_brief_also_drops_it_as_the_fallback_summary():
    assert marks(documented("[BRIEF] s_brief [/BRIEF]"), cn.Variant("detailed", drop="brief")) == []


def test_a_variant_that_changes_nothing_warns_and_a_wrong_tool_raises():
    with pytest.warns(UserWarning, match="changes nothing"):
        make_study(str, levels=[cn.Variant("comprehensive", drop="raises")])
    with pytest.raises(ValueError, match=r"'wiegh'.*weigh"):
        make_study(str, levels=[cn.Variant("brief", add="examples", only="wiegh")])


def test_designs_cover_the_sections_that_the_tools_have():
    def names(variants):
        return [each.name for each in variants]

    assert names(cn.designs.leave_one_out([weigh]))[1:] == [
        f"comprehensive -{each}" for each in ("brief", "detailed", "examples")
    ]
    assert names(cn.designs.add_one([weigh])) == ["brief", "brief +detailed", "brief +examples"]
    assert names(cn.designs.filler_control()) == ["comprehensive", "minimal", "minimal padded to comprehensive"]
    tools = [cn.tool(weigh), documented(TAGGED)]
    _, first, _ = cn.designs.one_tool_at_a_time(tools)
    assert [tool.render(first) for tool in tools] == [tools[0].render("comprehensive"), tools[1].render("minimal")]


@pytest.mark.parametrize("nothing", ["Args:\n    None", "Args: None", "Parameters:\n    - No arguments.", "Args:\nN/A"])
def test_a_placeholder_under_args_is_no_description(nothing):
    tool = documented(f"[BRIEF] Lists. [/BRIEF]\n\n{nothing}\n\n[DETAILED] All. [/DETAILED]")
    assert [tool.schema(level)["description"] for level in ("minimal", "comprehensive")] == ["Lists.", "Lists.\n\nAll."]


@pytest.mark.parametrize("opening", ["[BRIEF] Spins. [/BRIEF]\n\n", "Spins.\n[BRIEF] Spins. [/BRIEF]\n"])
def test_a_remark_after_the_brief_is_no_summary(opening):
    tool = documented(f"{opening}In minutes.")
    assert [tool.schema(level)["description"] for level in ("brief", "detailed")] == ["Spins.", "Spins.\n\nIn minutes."]


@pytest.mark.parametrize(
    "text", ["Example queries:\n- s_examples", "```python\n>>> 1\n\n# s_examples\n```", "**Examples**\n\ns_examples"]
)
def test_examples_under_other_headings_wait_for_comprehensive(text):
    tool = documented(f"Do.\n\n{text}")
    assert (marks(tool, "syntactical"), marks(tool, "comprehensive")) == ([], ["s_examples"])


def test_a_pair_in_mixed_case_is_a_tag_and_a_lone_one_is_reported():
    pair, lone = (documented(f"Do.\n\n[Example] s_examples {end}") for end in ("[/Example]", ""))
    assert (marks(pair, "detailed"), marks(pair, "comprehensive")) == ([], ["s_examples"])
    assert all("mistyped-tag" in [finding.code for finding in cn.lint(tool)] for tool in (pair, lone))


def test_an_entry_may_have_any_name_that_the_schema_has():
    description = "Do.\n\nArgs:\n    $top: Most.\n    page-size (int): Size.\n"
    tool = cn.Tool.from_schema({"name": "f", "description": description, "properties": {"$top": {}, "page-size": {}}})
    assert [node["description"] for node in tool.schema("brief")["parameters"]["properties"].values()] == [
        "Most.",
        "Size.",
    ]


def test_a_numpy_docstring_types_what_has_no_annotation():
    def test(k, side="less", data=None, n: float = 1):
        """Test.

        Parameters
        ----------
        k, n : int
        side : {'less', 'greater'}, optional
        data : int or array_like
        """

    assert list(cn.tool(test).schema("minimal")["parameters"]["properties"].values()) == [
        {"type": "integer"}, {"default": "less", "enum": ["less", "greater"]}, {"default": None},
        {"default": 1, "type": "number"},
    ]  # fmt: skip
