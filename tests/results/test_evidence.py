import json
import urllib.request

import pandas as pd
import pytest
from results.frames import results_of

import corral_nb as cn
from corral_nb.models.backend import CallableBackend

from helpers import call

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # The verdict must say it by itself.

CUT_BOTH = cn.Variant("full", replace={"water": "Water a bed.", "spray": "Spray the orchard."}, name="short")
CUT_SPRAY = cn.Variant("full", replace={"spray": "Spray the orchard."}, name="short")
CUT_WATER = cn.Variant("full", replace={"water": "Water a bed."}, name="short")
UNUSED = "The text of spray was not tested: no task uses it."


def water(bed: int) -> str:
    """Water a bed. The beds are numbered from the gate, and the hose is green."""
    return "done"


def spray(dose: int) -> str:
    """Spray the orchard. The dose is in millilitres, never in litres."""
    raise ConnectionError("The pump is down.")


def obedient(request):
    """It makes the call that the prompt spells out, and then passes on its result."""
    last = request["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    name, value = last["content"].split()
    function = {"name": name, "arguments": json.dumps({"bed" if name == "water" else "dose": int(value)})}
    return {"content": None, "tool_calls": [{"id": "a", "type": "function", "function": function}]}


def garden(waters=60, sprays=0, *, answers=False, tools=(water, spray)):
    wanted = [("water", n) for n in range(waters)] + [("spray", n) for n in range(sprays)]
    tasks = [cn.Task(f"{name}{n}", f"{name} {n}", target="done" if answers else f"{name}({n})") for name, n in wanted]
    scorer, mode = (cn.scorers.exact, "agent") if answers else (cn.scorers.expected_calls, "first_reply")
    return cn.Suite("garden", tools=tools, tasks=tasks, scorer=scorer, mode=mode)


def run(*levels, suite=None, model=obedient, **options):
    options = {"formats": "native", "repeats": 1, "path": None, **options}
    return cn.Study(suite or garden(), model, levels=list(levels), **options).run()


def assert_refused(results, why):
    (row,) = results.recommend().itertuples()
    assert row.level == "undecided" and pd.isna(row.tasks_needed) and why in row.caveat
    assert results.verdict().detail.startswith("No level is recommended.") and why in results.verdict().detail
    assert "enough" not in str(results)


@pytest.mark.parametrize("answers", [False, True])
def test_a_sound_enough_is_given_with_no_caveat(answers):
    results = run("full", CUT_WATER, suite=garden(answers=answers))
    assert results.recommend()[["level", "caveat"]].to_numpy().tolist() == [["short", ""]]
    assert results.verdict().detail.endswith("short is enough: it is shown to lose at most 0.05 to any other level.")


@pytest.mark.parametrize("tasks", [5, 60])
def test_nothing_is_advised_if_no_task_uses_the_text_that_differs(tasks):
    assert_refused(run("full", CUT_SPRAY, suite=garden(tasks)), UNUSED)


def test_a_tool_that_is_never_called_is_not_used_though_it_is_the_only_one():
    results = run("full", CUT_WATER, suite=garden(answers=True, tools=[water]), model=lambda request: "done")
    assert_refused(results, "The text of water was not tested: no task uses it.")


def test_beside_a_distractor_the_claim_covers_the_tested_tools_alone(tmp_path):
    results = run("full", CUT_BOTH)
    detail = results.verdict().detail
    assert detail.startswith("short is enough for water:") and UNUSED in detail and "counting the text" in detail
    assert results.recommend()[["level", "caveat"]].to_numpy().tolist() == [["short", UNUSED]]
    assert UNUSED in results.report(tmp_path / "report.html").read_text()


def test_added_distractors_are_tested_by_every_task():
    results = run("full", cn.Variant("full", extra=[spray]), suite=garden(tools=[water]))
    assert "full is enough:" in results.verdict().detail and results.recommend()["caveat"][0] == ""


def test_a_tool_whose_tasks_all_break_down_or_fail_is_left_out_of_the_claim():
    detail = run("full", CUT_BOTH, suite=garden(60, 5, answers=True)).verdict().detail
    assert "enough for water:" in detail and "spray was not tested: most trials of its tasks ended in errors" in detail

    def never_sprays(request):
        return "No." if "spray" in request["messages"][-1]["content"] else obedient(request)

    assert_refused(run("full", CUT_SPRAY, suite=garden(60, 5), model=never_sprays), "its tasks fail at every level")


def test_nothing_is_advised_at_the_floor_or_when_the_tools_are_down():
    assert_refused(results_of(minimal=[0] * 190 + [1] * 10, full=[0] * 190 + [1] * 10), "at best it scores 0.05")
    assert_refused(run("full", CUT_BOTH, suite=garden(25, 35, answers=True)), "35 of 60 failed after a tool raised")


def test_text_that_the_route_drops_was_not_tested(monkeypatch):
    monkeypatch.setattr(CallableBackend, "lost_keywords", lambda self, tool: {"examples"})
    bed = {"type": "integer", "description": "The bed.", "examples": [7]}
    schema = {"name": "water", "description": "Water.", "parameters": {"type": "object", "properties": {"bed": bed}}}
    suite = garden(tools=[cn.Tool.from_schema(schema)])
    dropped = "Some text of water was not tested: the provider's route drops its examples."
    assert_refused(run("brief", "comprehensive", suite=suite), dropped)
    assert run("minimal", "comprehensive", suite=suite).verdict().detail.endswith(f"any other level. {dropped}")

    def either(request):
        return (
            obedient(request) if "tools" in request else call("water", bed=int(request["messages"][-1]["content"][6:]))
        )

    both = run("brief", "comprehensive", suite=suite, model=either, formats=["native", "json"])
    assert both.recommend()["level"].tolist() == ["undecided", "brief"]
    assert both.verdict().detail.endswith(f": brief for json. No level is recommended for native. {dropped}")


def agent_with(names, crashes=lambda trial: False):
    def agent(trial):
        tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names]
        body = json.dumps({"model": "any", "messages": trial.messages, "tools": tools}).encode()
        headers = {"Authorization": f"Bearer {trial.api_key}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{trial.base_url}/chat/completions", body, headers)
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
        if crashes(trial):
            raise KeyError("content")
        return "done"

    return agent


def test_a_tool_that_an_agent_never_offered_was_not_reached():
    results = run("full", CUT_WATER, suite=garden(3, answers=True), agent=agent_with(["my_water", "spray"]))
    assert_refused(results, "water was not tested: the agent never offered it")


def test_an_agents_crashes_are_counted_in_the_second_line():
    suite = garden(answers=True)
    rare = run("full", CUT_WATER, suite=suite, agent=agent_with(["water"], lambda trial: trial.prompt == "water 1"))
    assert "short is enough:" in rare.verdict().detail and "crashed in 2 of 120 trials" in rare.verdict().detail
    assert "The agent's first crash: KeyError: 'content'" in rare.verdict().notes
    always = run("full", CUT_WATER, suite=suite.sample(3), agent=agent_with(["water"], lambda trial: True))
    assert_refused(always, "3 of 3 ended in an exception of the agent's own code")


def test_stopping_within_the_margin_needs_evidence_too(tmp_path):
    empty, scoped = (run("full", level, early_stop=0.2) for level in (CUT_SPRAY, CUT_BOTH))
    assert empty.compare("full")["decision"][0] == "undecided" and "enough" not in str(empty)
    assert empty.verdict().detail.startswith(f"short scored like full, but that shows nothing. {UNUSED}")
    assert scoped.verdict().headline.startswith("full is enough for the tools that were tested:")
    assert scoped.compare("full")["decision"][0] == "equivalent" and UNUSED in scoped.verdict().detail
    detail = run("full", CUT_SPRAY, CUT_BOTH.changed(name="both"), early_stop=0.2).verdict().detail
    assert detail.startswith("short scored like full") and detail.endswith(f"For both: {UNUSED}")
    empty.to_csv(tmp_path / "empty.csv")
    assert cn.load_results(tmp_path / "empty.csv").verdict().detail.startswith("short scored like full, but")


@pytest.mark.parametrize("level", [CUT_SPRAY, CUT_BOTH, CUT_WATER])
def test_exports_and_joined_files_give_the_same_advice(level):
    whole = run("full", level)
    whole.to_csv("whole.csv")
    cn.load_results("whole.csv").to_parquet("again.parquet")
    run("full", path="a.db"), run(level, path="b.db")
    for files in ("whole.csv", "again.parquet", ["a.db", "b.db"], ["a.db", "whole.csv"]):
        assert cn.load_results(files).recommend().equals(whole.recommend())
        assert cn.load_results(files).verdict().detail == whole.verdict().detail


def test_trials_with_no_records_keep_their_caveats_and_say_what_was_not_checked():
    assert "It was not checked" in results_of(minimal=[1] * 99, full=[1] * 99).verdict().detail
    assert_refused(cn.Results(run("full", CUT_SPRAY).with_provenance()[1:]), UNUSED)
    detail = cn.Results(run("full", CUT_BOTH).with_provenance()[1:]).verdict().detail
    assert "enough for the tools that were tested" in detail and UNUSED in detail and "It was not checked" in detail
