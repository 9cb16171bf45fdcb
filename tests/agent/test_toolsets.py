"""Hidden, renamed and extra tools, and a task's earlier calls."""

import json
import pickle
import re

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.agent.formats.registry import FORMATS
from corral_nb.tools.renaming import Renames
from corral_nb.tools.toolset import ToolSet

from helpers import Scripted, call, make_study, make_suite, weigh


def move_file(source: str, target: pydantic.AnyUrl | None = None):
    """Move a file from its source. Look for it with `find` first.

    [EXAMPLES] move_file(source="find") [/EXAMPLES]

    Args:
        source: A path.
    """
    return f"moved {source}"


def find(source: str):
    """Find a file, as in find(source="a"). Then call move_file(source="a"), to find it a home."""
    return "found"


RENAME = {"move_file": "relocate", "move_file.source": "src", "move_file.target": "to", "find": "locate"}
RENAMED = cn.Variant("full", rename=RENAME, name="renamed")
MOVE = {"name": "move_file", "arguments": {"source": "a"}}


def files(prompt="Move a.", **options):
    tasks = [cn.Task("t", prompt, target=MOVE)]
    return cn.Suite("files", tools=[move_file, find], tasks=tasks, scorer=cn.scorers.expected_calls, **options)


def written(format, name, **arguments):
    return FORMATS[format].write([cn.Call(name, arguments)], {})


@pytest.mark.parametrize("format", FORMATS)
def test_the_model_reads_new_names_while_the_real_tool_runs_and_results_keep_its_name(format):
    model = Scripted(written(format, "relocate", src="a"), "<final_answer>Done.</final_answer>")
    suite = files(system="Prefer move_file.")
    results = make_study(model, suite, levels=[RENAMED], formats=[format]).run()
    first, last = json.dumps(model.requests[0]), json.dumps(model.requests[-1])
    assert "move_file" not in last and "Prefer relocate." in first and "moved a" in last
    assert "src: A path." in first and "from its source" in first and "to find it a home" in first
    (trial,) = results.trials.itertuples()
    assert trial.score == 1 and [turn["calls"] for turn in results.transcript(trial.key) if turn.get("calls")] == [
        [MOVE]
    ]


def test_our_errors_have_the_new_names():
    calls = [call("move_file", source="a"), call("relocate", source="a"), call("relocate", src="a", to="?"), "Done."]
    model = Scripted(*calls)
    make_study(model, files(), levels=[RENAMED]).run()
    unknown, old_argument, bad_url = [message["content"] for message in model.requests[-1]["messages"][3::2]]
    assert "The tools are: relocate, locate." in unknown and "'src' is a required" in old_argument
    assert "bad arguments for relocate: to:" in bad_url


@pytest.mark.parametrize(
    ("variant", "reply", "recorded"),
    [
        (cn.Variant("full", hide="move_file"), MOVE, {**MOVE, "name": "move_file (hidden)"}),
        (RENAMED, MOVE, {**MOVE, "name": "move_file (old name)"}),
        (RENAMED, {**MOVE, "name": "relocate"}, {**MOVE, "arguments": {"source (old name)": "a"}}),
        (cn.Variant("full", rename={"move_file": "find", "find": "move_file"}), MOVE, {**MOVE, "name": "find"}),
    ],
)
def test_a_call_that_would_be_right_under_the_real_names_is_wrong(variant, reply, recorded):
    results = make_study(Scripted(json.dumps(reply)), files(mode="first_reply"), levels=[variant]).run()
    (trial,) = results.trials.itertuples()
    assert (trial.status, trial.score) == ("ok", 0)
    assert next(turn["calls"] for turn in results.transcript(trial.key) if "calls" in turn) == [recorded]


def test_an_extra_tool_competes_and_runs_and_a_hidden_one_is_not_sent():
    variant, model = cn.Variant("brief", hide=[find], extra=[weigh]), Scripted(call("weigh", item="a"), "Done.")
    results = make_study(model, files(), levels=[variant]).run()
    system, *_, observed = (message["content"] for message in model.requests[-1]["messages"])
    assert re.findall(r"## (\w+)", system) == ["move_file", "weigh"] and observed.startswith("Observation: 42")
    assert variant.name == "brief without find plus weigh" and results.trials["score"][0] == 0
    assert cn.Variant(**results.design.levels[variant.name]) == eval(variant.code()) == variant


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hide": "fnid"}, "no tool 'fnid'"),
        ({"rename": {"find.path": "p"}}, r"no tool\.argument.*find\.source"),
        ({"rename": {"find": "move_file"}}, "two tools named 'move_file'"),
        ({"rename": {"move_file.source": "target"}}, "two arguments of move_file named 'target'"),
        ({"rename": {"find": "look up"}}, "cannot be renamed"),
        ({"extra": [find]}, "two tools named 'find'"),
        ({"extra": [cn.Tool.from_schema({"name": "copy"})]}, "copy has no body"),
    ],
)
def test_an_unknown_name_or_a_clash_is_refused_before_paying(changes, message):
    with pytest.raises(ValueError, match=message):
        make_study(Scripted(), files(), levels=[cn.Variant("brief", **changes)])


@pytest.mark.parametrize(
    "text",
    [
        "Call {find|locate} first, or `{find|locate}`, or the {find|locate} tool, to find a find. Use {find|locate}.",
        "See {move_file|relocate}, and {move_file.source|relocate.src}; not move_files, a/move_file or move_file.py.",
        'The source of `{source|src}`: {source|src}="a", <{source|src}>a</{source|src}>, the {source|src} argument.',
        '{find|locate}(source="move_file") and {move_file|relocate}({source|src}=str(1), {target|to}="source")',
        '"name": "{find|locate}", "{source|src}": "source". Use find terms, and any find(s).',
    ],
)
def test_names_change_in_prose_and_plain_words_stay(text):
    before, after = (re.sub(r"\{(.*?)\|(.*?)\}", side, text) for side in (r"\1", r"\2"))
    assert Renames(RENAME, ["move_file", "find"]).in_prose(before, "move_file") == after


@given(st.permutations(["a", "b", "c"]), st.permutations(["x", "y", "z"]), st.sampled_from(["a", "b"]))
def test_any_renaming_maps_a_call_back(tool_names, argument_names, called):
    properties = {"x": {}, "y": {}}
    tools = [cn.Tool.from_schema({"name": name, "parameters": {"properties": properties}}) for name in "ab"]
    rename = {"a": tool_names[0], "b": tool_names[1], "a.x": argument_names[0], "a.y": argument_names[1]}
    toolset = pickle.loads(pickle.dumps(ToolSet(tools, cn.Variant("brief", rename=rename))))
    shown = toolset.offered[called].schema("brief")
    arguments = dict(zip(shown["parameters"]["properties"], [1, 2], strict=True))
    assert toolset.to_real(shown["name"], arguments) == (called, {"x": 1, "y": 2})


def logged(arguments):
    return {"id": "c1", "type": "function", "function": {"name": "move_file", "arguments": arguments}}


HISTORY = [
    {"role": "user", "content": "Move b."},
    {"role": "assistant", "content": None, "tool_calls": [logged('{"source":"b"}')]},
    {"role": "tool", "tool_call_id": "c1", "name": "move_file", "content": "moved b"},
]


@pytest.mark.parametrize("format", ["json", "react", "xml"])
def test_earlier_calls_read_as_if_the_loop_had_made_them(format):
    live, replayed = Scripted(written(format, "relocate", src="b"), "Done."), Scripted("Done.")
    make_study(live, files("Move b."), levels=[RENAMED], formats=[format], max_steps=2).run()
    make_study(replayed, files(HISTORY, mode="first_reply"), levels=[RENAMED], formats=[format]).run()
    assert replayed.requests[0]["messages"] == live.requests[1]["messages"]


def test_native_earlier_calls_stay_as_they_are_unless_renamed():
    for level, function in [("full", HISTORY[1]["tool_calls"][0]["function"]), (RENAMED, None)]:
        model = Scripted("Done.")
        make_study(model, files(HISTORY, mode="first_reply"), levels=[level], formats=["native"]).run()
        sent = model.requests[0]["messages"][2]["tool_calls"][0]["function"]
        assert sent == (function or {"name": "relocate", "arguments": '{"src": "b"}'})


def test_a_broken_earlier_call_is_shown_as_written_and_turns_alternate():
    history = [*HISTORY, {"role": "user", "content": "Now a."}]
    history[1] = {"role": "assistant", "content": "So.", "tool_calls": [logged('{"source')]}
    model = Scripted("Done.")
    make_study(model, files(history, mode="first_reply")).run()
    said = [message["content"] for message in model.requests[0]["messages"][2:]]
    assert said == ['So.\nmove_file({"source)', "Observation: moved b\n\nNow a."]


@pytest.mark.parametrize("format", ["json", "xml"])
def test_the_preview_hides_and_renames_and_shows_what_is_sent(format):
    model, suite = Scripted("Done."), files(system="Prefer move_file.")
    bench = cn.workbench(make_study(model, suite, levels=["full"], formats=[format]))
    preview = bench.preview
    preview.act("rename", "move_file", "find", "", "")
    assert "two tools named 'find'" in preview.error and not preview.variant.has_changes
    preview.act("rename", "move_file", "relocate", "src", "target")
    preview.act("hide", "find")
    preview.act("add", "")
    variant = bench.study.levels[-1]
    assert variant == cn.Variant("full", hide="find", rename={"move_file": "relocate", "move_file.source": "src"})
    make_study(model, suite, levels=[variant], formats=[format]).run()
    lines = preview._drawn["stops"][-1].lines
    assert (
        "".join(line.text for line in lines if line.change != "removed") == model.requests[0]["messages"][0]["content"]
    )


def test_a_renamed_level_is_exported_under_its_new_names():
    (relocate,) = cn.export([move_file, find], cn.Variant("brief", rename=RENAME, hide="find"))
    assert (relocate.__name__, relocate(src="a")) == ("relocate", "moved a")


def test_an_ablation_keeps_its_level_s_extra_tools():
    model = Scripted(call("find", source="a"), "42")
    cn.ablate(make_study(model, make_suite(6), levels=[cn.Variant("comprehensive", extra=[find])]))
    assert all("Observation: found" in str(request) for request in model.requests if len(request["messages"]) > 2)
