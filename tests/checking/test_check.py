import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from mcp.server.mcpserver import MCPServer
from scipy.stats import binom

import corral_nb as cn
from corral_nb.checking.check import check
from corral_nb.checking.significance import p_worse, possible_loss
from corral_nb.checking.snapshot import snapshot_text
from corral_nb.cli import main
from corral_nb.models.endpoint import EndpointBackend
from corral_nb.models.faults import ModelError
from corral_nb.widgets.takeaway import tools_list

from benchmarks.check import HARMFUL, HARMLESS, OLD, noisy, share_called_worse, suite, tools
from helpers import ROOT, call

pytestmark = pytest.mark.filterwarnings("ignore:.*(no score|stopped early)")


@pytest.fixture(autouse=True)
def old(isolated):
    Path("old.json").write_text(json.dumps(tools(OLD)))


def test_an_edit_that_breaks_one_tool_is_worse():
    text, status = check(suite(HARMFUL), "old.json", [noisy(1, 0)], path=None, margin=0.05)
    assert status == 1 and text.startswith("## Tool documentation: the edit is worse on the tasks of `pay0`")
    assert "| 3 that use `pay0` | 1.00 | 0.00 | -1.00 | **yes**" in text and "| All 30 | 1.00 | 0.90 | -0.10 |" in text
    assert "3 tasks flipped" in text and "| `t2` | `Pay 2 by pay0.` | `pay0(amount=-1)` | 1.00 | 0.00 |" in text
    assert f"-{OLD}\n+{HARMFUL}\n" in text


@pytest.mark.parametrize(("margin", "status"), [(None, 0), (0.05, 0), (0.02, 3)])
def test_a_harmless_edit_passes_unless_the_margin_needs_more_trials(margin, status):
    text, got = check(suite(HARMLESS), "old.json", [noisy(1, 0)], path=None, margin=margin)
    assert got == status and "a loss of up to 0.037 is not ruled out" in text


def test_an_unchanged_file_needs_no_model_and_writes_nothing():
    assert check(cn.load_suite("instruments"), ROOT / "tasks" / "instruments.py") == (
        "## Tool documentation: nothing changed",
        0,
    )
    assert not Path("study.db").exists()
    with pytest.raises(ValueError, match=r"pay0 differs.*--model"):
        check(suite(HARMFUL), "old.json")
    with pytest.raises(ValueError, match="none of the suite's tools"):
        check(cn.load_suite("instruments"), "old.json")


def test_an_edit_that_no_task_uses_never_passes():
    text, status = check(suite(HARMFUL).select(["t5"]), "old.json", [noisy(1, 0)], path=None)
    assert status == 3 and "`pay0` was not tested: no task uses it" in text and "|  |  |  | not tested |" in text


def test_an_edit_never_passes_with_a_model_that_fails_on_both_sides():
    text, status = check(suite(HARMFUL), "old.json", [lambda request: "No."], margin=0.3, path=None)
    assert status == 3 and "fails nearly every task" in text and "is ruled out" not in text.splitlines()[0]


def spinner(request):
    """It calls the first tool, converts to minutes only if it reads of them, and leaves out what is optional."""
    shown = request["messages"][0]["content"].split("# How to reply")[0]
    if len(request["messages"]) > 2:
        return request["messages"][-1]["content"]
    name, argument = re.search(r"## (\w+)\((\w+)", shown).groups()
    return call(
        name, **{argument: int(request["messages"][1]["content"].split()[1]) * (60 if "minutes" in shown else 1)}
    )


BY_VALUE = "scorer=lambda attempt: attempt.task.target in attempt.calls[0].arguments.values(), mode='first_reply'"
BY_CALL = "scorer=cn.scorers.expected_calls, mode='first_reply'"


def check_files(
    old, new, *, offered="spin", target="n * 60", options=BY_VALUE, models=(spinner,), snapshot=None, **others
):
    """Against the old file, or against a `snapshot` of the tools that it names."""
    header = "from typing import Annotated, Literal\n"
    Path("units.py").write_text(header + 'Time = Annotated[int, "In minutes."]\n')
    Path("before.py").write_text(header + old)
    Path("lab_tools.py").write_text(header + new)
    if snapshot:
        tools = map(cn.tool, map(runpy.run_path("before.py").get, snapshot.split(", ")))
        Path("before.json").write_text(snapshot_text([tool.schema("full") for tool in tools], []))
    Path("lab.py").write_text(
        f"import corral_nb as cn\nfrom lab_tools import *\nsuite = cn.Suite('s', tools=[{offered}], {options},\n"
        f"    tasks=[cn.Task(n, f'Spin {{n}} hours', target={target}) for n in range(2, 6)])\n"
    )
    return check(
        cn.load_suite("lab.py"),
        "before.json" if snapshot else "before.py",
        models,
        path=None,
        formats=["json"],
        **others,
    )


SPIN = 'def spin(time: int):\n    "Run, for a time in minutes."\n'
OTHER = 'def other(x: int):\n    "Other."\n'
IMPORTING = 'from units import Time\ndef spin(time: Time):\n    "Run."\n'
DEFAULT = 'def spin(time: int, unit: str = "minutes"):\n    "Run."\n    return unit\n'
CHOICE = 'def spin(time: int, unit: Literal["minutes"]):\n    "Run."\n'
LANGCHAIN = 'from langchain_core.tools import tool\n@tool(parse_docstring=True)\ndef spin(time: int):\n    """Run.\n\n    Args:\n        time: In minutes.\n    """\n'
PLAIN_LANGCHAIN = f"from langchain_core.tools import tool\n@tool\n{SPIN}"
AGENT = {"options": "scorer=cn.scorers.contains", "target": "'minutes'"}
BY_NAME = {"options": "scorer=lambda attempt: 'span' in attempt.calls[0].arguments, mode='first_reply'"}
CALLS = {"options": BY_CALL, "target": "f'spin({n * 60})'"}
GO = SPIN.replace("spin(time", "go(span")
ARGS = 'def spin(time: int):\n    """Run.\n\n    Args:\n        time: In minutes.\n    """\n'
RENAMED = {"options": BY_CALL, "target": "f'go(span={n * 60})'", "rename": ["spin=go", "spin.time=span"]}
EDITS = {
    "a default": (DEFAULT, DEFAULT.replace("minutes", "m"), {}, 1, "default"),
    "a type": (CHOICE, CHOICE.replace('Literal["minutes"]', "str"), {}, 1, "one of"),
    "a framework's docstring": (LANGCHAIN, LANGCHAIN.replace("In minutes", "How long"), {"snapshot": "spin"}, 1, "How long"),
    "a framework's description": (PLAIN_LANGCHAIN, PLAIN_LANGCHAIN.replace(" in minutes", ""), {}, 1, "-Run, for"),
    "a renamed tool": (SPIN + OTHER, SPIN.replace("spin", "go") + OTHER, {"offered": "go, other", "snapshot": "spin, other"}, 3, "was removed"),
    "a renamed argument": (SPIN, SPIN.replace("time:", "span:"), BY_NAME, 3, "no longer takes 12 calls"),
    "a target's argument": (SPIN, SPIN.replace("time:", "span:"), CALLS, 3, "cannot meet the target"),
    "a harmless new tool": (SPIN, SPIN + OTHER, {"offered": "spin, other", "snapshot": "spin", **CALLS}, 0, "New: `other`"),
    "a new tool with tasks": (SPIN, SPIN + OTHER, {"offered": "spin, other", "snapshot": "spin", "options": BY_CALL, "target": "f'spin({n * 60})' if n < 5 else 'other(1)'"}, 3, "1 task did not run"),
    "a new tool that draws calls": (SPIN, SPIN + OTHER, {"offered": "other, spin", "snapshot": "spin", **CALLS}, 1, "+## other(x)"),
    "a tool outside the suite": (SPIN + OTHER, SPIN + OTHER.replace("Other", "More"), {}, 3, "does not offer"),
    "a default that the code uses": (DEFAULT, DEFAULT.replace("minutes", "m"), AGENT, 3, "may be too low"),
    "a linked rename": (SPIN, GO, {"offered": "go", **RENAMED}, 0, "| 4 that use `go` | 1.00 | 1.00 |"),
    "a harmful linked rename": (ARGS, GO.replace("minutes", "all"), {"offered": "go", "levels": ["brief"], **RENAMED}, 1, "-## spin(time)"),
    "a rename in agent mode": (DEFAULT, DEFAULT.replace("spin(time", "go(span"), {**RENAMED, **AGENT, "offered": "go"}, 0, "| All 4 | 1.00 | 1.00 |"),
    "a comment": (LANGCHAIN + OTHER, f"# Hello.\n{LANGCHAIN}{OTHER}", {"models": ()}, 0, "nothing changed"),
}  # fmt: skip


@pytest.mark.parametrize(("old", "new", "options", "status", "words"), EDITS.values(), ids=EDITS)
def test_each_change_is_tested_or_named(old, new, options, status, words):
    text, got = check_files(old, new, **options)
    assert got == status and words in text, text


DECORATED = 'def noted(function):\n    function.__doc__ += " In minutes."\n    return function\n@noted\n' + SPIN
IN_DOUBT = {
    "an imported type": (IMPORTING, IMPORTING, {}, "what Time is"),
    "a type that is imported now": (SPIN, IMPORTING, {}, "what Time is"),
    "a tool that was imported": (f"from rotor import spin\n{OTHER}", SPIN + OTHER, {"offered": "spin, other"}, "spin is not in it"),
    "a decorator's text": (DECORATED, DECORATED.replace(" In minutes.", " Go."), {}, "read otherwise"),
    "what a framework parses": (LANGCHAIN, LANGCHAIN.replace("In minutes", "How long"), {}, "read otherwise"),
}  # fmt: skip


@pytest.mark.parametrize(("old", "new", "options", "words"), IN_DOUBT.values(), ids=IN_DOUBT)
def test_a_py_file_that_cannot_tell_the_old_tools_is_refused(old, new, options, words):
    with pytest.raises(ValueError, match=f"{words}.* Take a snapshot"):
        check_files(old, new, **options)


def garden(instructions, system=None):
    server = MCPServer("garden", instructions=instructions)

    @server.tool()
    def water(bed: int) -> str:
        """Water a bed."""

    tasks = [cn.Task(n, f"Water bed {n}", target=f"water({n})") for n in range(4)]
    options = {"scorer": cn.scorers.expected_calls, "mode": "first_reply", "system": system}
    return cn.Suite("garden", tools=cn.mcp_tools(server), tasks=tasks, **options)


def keep_snapshot(kept, monkeypatch, capsys):
    monkeypatch.setattr(cn, "load_suite", lambda source: kept)
    assert main(["tools", "suite.py", "--run"]) == 0
    Path("old.json").write_text(capsys.readouterr().out)


@pytest.mark.parametrize("system", [None, "Be brief."])
@pytest.mark.parametrize(
    ("old", "new", "status"),
    [("From one.", "From zero.", 1), ("From one.", None, 1), (None, "From one.", 0), ("From one.", "Go. From one.", 0)],
)
def test_an_edit_of_a_servers_instructions_is_tested(old, new, status, system, monkeypatch, capsys):
    shown = set()

    def model(request):
        first, task = (request["messages"][index]["content"] for index in (0, -1))
        shown.add(first.partition("You can use")[0].strip())
        return call("water", bed=int(task[-1]) - ("From one" not in first))

    keep_snapshot(garden(old, system), monkeypatch, capsys)
    text, got = check(garden(new, system), "old.json", [model], path=None)
    assert got == status and "Edited: the server's instructions." in text and "4 that use `water`" in text
    assert shown == {garden(version, system).system or "" for version in (old, new)}


def test_the_json_that_the_slider_gives_is_a_snapshot():
    Path("old.json").write_text(tools_list(garden("From one."), cn.Variant("full")))
    assert check(garden("From one."), "old.json")[1] == 0


def test_instructions_that_cannot_be_compared_never_pass(monkeypatch, capsys):
    keep_snapshot(garden("From one."), monkeypatch, capsys)
    assert check(garden("From one."), "old.json") == ("## Tool documentation: nothing changed", 0)
    with pytest.raises(ValueError, match=r"--model.\n@@ the server's instructions @@\n-From one.\n\+From zero."):
        check(garden("From zero."), "old.json")
    silent = garden("From zero.")
    silent.system = None
    assert check(silent, "old.json")[1] == 3
    Path("old.json").write_text(json.dumps(json.loads(Path("old.json").read_text())["tools"]))
    text, status = check(garden("From one."), "old.json")
    assert status == 3 and "without the server's instructions" in text and check(garden(None), "old.json")[1] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_suite_that_reads_a_snapshot_has_that_snapshots_instructions(encoding):
    for name, instructions in {"old": "From one.", "same": ["From one."], "new": "From zero."}.items():
        Path(f"{name}.json").write_text(json.dumps({"tools": tools(OLD), "instructions": instructions}), encoding)
    read = suite(OLD)
    for name, status in {"same": 0, "new": 3}.items():
        read.tools = cn.read_tools(f"{name}.json")
        assert check(read, "old.json")[1] == status


def test_the_format_is_native_unless_a_model_does_not_take_it(llm, monkeypatch):
    command = ["check", "instruments", "--against", "old.json", "--model", "endpoint/mock", "--api-base", llm.url]
    monkeypatch.setattr(cn, "load_suite", lambda source: suite(HARMFUL).sample(1))
    main(command)
    assert {"tools" in request for request in llm.requests} == {True}

    def refuse_tools(self, parameters, native):
        if native:
            raise ModelError("Its template ignores tools.")

    llm.requests.clear()
    monkeypatch.setattr(EndpointBackend, "prepare", refuse_tools)
    main(command)
    assert {"tools" in request for request in llm.requests} == {False}
    assert main([*command, "--formats", "native", "--seed", "1"]) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rename": ["spun=go"]}, "names nothing"),
        ({"rename": ["spin"]}, "OLD=NEW"),
        ({"rename": ["spin=went"]}, "does not have"),
        ({"rename": ["spin=go", "spin.time=tim"]}, "does not have"),
    ],
)
def test_a_rename_that_cannot_be_linked_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        check_files(SPIN, GO, offered="go", **options)


def test_a_server_is_checked_against_its_earlier_config(capsys):
    server = (
        'from mcp.server.mcpserver import MCPServer\napp = MCPServer("s")\n@app.tool()\n{}@app.tool()\n{}app.run()\n'
    )
    for name, spin in {"was": SPIN, "now": SPIN.replace(", for a time in minutes", "")}.items():
        Path(f"{name}.py").write_text(server.format(spin, OTHER))
        entry = {"command": sys.executable, "args": [str(Path(f"{name}.py").resolve())]}
        Path(f"{name}.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
    tasks = [cn.Task(n, f"Spin {n} hours", target=f"spin({n * 60})") for n in range(2, 6)]
    offered = cn.mcp_tools("now.json")[:1]
    served = cn.Suite("s", tools=offered, tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply")
    text, status = check(served, "was.json", [spinner], path=None, formats=["json"])
    assert status == 1 and "other" not in text
    with pytest.raises(ValueError, match="comes from a server"):
        check(served, "was.py")
    assert main(["lint", "now.json"]) == 1 and "now.json:1: spin:" in capsys.readouterr().out


def test_copies_at_temperature_0_count_once():
    def outcome(temperature):
        model = cn.Model(noisy(1, 0), temperature=temperature)
        return check(suite(HARMFUL).select(["t0", "t1", "t2"]), "old.json", [model], path=None)

    text, status = outcome(0)
    assert status == 3 and "(p = 0.12" in text and "too few to rule out chance" in text and outcome(0.7)[1] == 1


def test_a_group_counts_as_one_task():
    grouped = suite(HARMFUL).select(["t0", "t1", "t2"])
    for task in grouped.tasks:
        task.group = "one talk"
    text, status = check(grouped, "old.json", [noisy(1, 0)], path=None, repeats=2)
    assert status == 3 and "(p = 0.1" in text and "in 1 group" in text


@pytest.mark.parametrize("name", ["instruments", "files"])
def test_a_snapshot_reads_as_its_suite_at_every_level(name, capsys):
    assert main(["tools", name]) == 0
    Path("snapshot.json").write_text(capsys.readouterr().out)
    for live, kept in zip(cn.load_suite(name).tools, cn.read_tools("snapshot.json"), strict=True):
        assert [live.render(level) for level in cn.ToolVerbosity] == [kept.render(level) for level in cn.ToolVerbosity]
    assert main(["check", name, "--against", "snapshot.json"]) == 0


def test_the_tools_command_gives_a_level_and_runs_a_file_only_when_told(capsys):
    with pytest.raises(ValueError, match="snapshot"):
        check_files(SPIN, f"{IMPORTING}print('Loaded.')\n")
    capsys.readouterr()
    assert main(["tools", "lab.py", "--run"]) == 0
    assert (
        json.loads(capsys.readouterr().out)["tools"][0]["inputSchema"]["properties"]["time"]["description"]
        == "In minutes."
    )
    assert main(["tools", "lab_tools.py"]) == 0 and "Loaded." not in "".join(capsys.readouterr())
    assert main(["tools", "instruments", "--level", "minimal"]) == 0
    assert json.loads(capsys.readouterr().out)["tools"][0]["description"] == "Run the centrifuge."
    assert main(["check", "lab.py", "--against", "before.py", "--rename", "spun=spin"]) == 2
    assert "--rename spun=spin names nothing" in capsys.readouterr().err


def test_both_sides_share_one_budget(llm):
    model = cn.Model("endpoint/mock", api_base=llm.url, price=(0, 50_000))  # A dollar a reply.
    _, status = check(suite(HARMFUL).sample(4), "old.json", [model], repeats=1, max_cost=6, concurrency=1)
    assert status == 2 and len(llm.requests) == 6


@pytest.mark.parametrize("failing", ["Pay 29", "Pay"])
def test_trials_with_no_score_never_pass(failing):
    def model(request):
        if failing in request["messages"][-1]["content"]:
            raise RuntimeError("Down.")
        return noisy(1, 0)(request)

    text, status = check(suite(HARMLESS), "old.json", [model], path=None)
    assert status == 2 and "could not be scored" in text


def test_the_old_side_is_bought_once(llm):
    model = cn.Model("endpoint/mock", api_base=llm.url)
    for edit in (HARMLESS, HARMFUL, HARMFUL):
        text, _ = check(suite(edit).sample(4), "old.json", [model], repeats=2)
    assert len(llm.requests) == 3 * 8 and "Tokens a trial:" in text


def test_each_model_and_format_has_its_own_table():
    models = [cn.Model(noisy(1, broken), label=label) for label, broken in (("steady", 1), ("frail", 0))]
    text, status = check(suite(HARMFUL).select(["t0", "t1", "t2"]), "old.json", models, path=None, levels=["brief"])
    steady, frail = text.split("### ")[1:]
    assert status == 1 and "steady, native, brief" in steady and "**yes**" not in steady and "**yes**" in frail


def test_text_stays_text():
    text = "<img src=x> [a](http://b) `c` | \\| @d\n```\n# e"
    tool = cn.Tool.from_schema({**tools(OLD)[0], "description": text})
    task = cn.Task(text, text, target="pay0(1)")
    marked = cn.Suite("s", tools=[tool], tasks=[task], scorer=cn.scorers.expected_calls, mode="first_reply")

    def model(request):
        return call("pay0", amount=1 if "cents" in json.dumps(request) else text)

    Path("old.json").write_text(json.dumps(tools(OLD)[:1]))
    summary, _ = check(marked, "old.json", [cn.Model(model, label=text)], path=None)
    html = MarkdownIt().enable("table").render(summary)
    assert "<img" not in html and "<a " not in html and "<h1" not in html
    assert html.count("@d") == 5 and html.count("</td>") == 15  # Label, id, prompt, call and diff; three whole rows.


def test_the_shuffles_give_the_exact_chance():
    assert p_worse(np.ones((1, 3)), np.zeros((1, 3))) == pytest.approx(1 / 20, abs=0.007)
    assert p_worse(np.array([[1, 1, np.nan]]), np.array([[0.5, 0, 0]])) == pytest.approx(1 / 10, abs=0.01)
    assert p_worse(np.zeros((3, 3)), np.ones((3, 3))) == p_worse(np.ones((3, 3)), np.ones((3, 3))) == 1


def test_the_possible_loss_covers_rare_and_common_losses():
    bounds = np.array([possible_loss(np.ones(90), 1.0 * (np.arange(90) >= lost)) for lost in range(91)])
    for loss in np.arange(0.005, 0.9, 0.005):
        assert binom.pmf(np.arange(91), 90, loss)[bounds >= loss].sum() >= 0.95


def test_a_noisy_model_quickly():
    assert share_called_worse(HARMFUL, 0.9, 0.1, 5) >= 0.8 and share_called_worse(HARMLESS, 0.9, 0.1, 5) == 0
