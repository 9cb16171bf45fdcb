import math
import warnings
from pathlib import Path

import numpy as np
import pytest

import corral_nb as cn
from corral_nb.improving.losses import worse_tools
from corral_nb.improving.sealed import is_sealed
from corral_nb.improving.shorten import ShorteningPlan

from ablating_suites import RULE, make_study, make_suite, make_tool, noisy, read, reader
from helpers import call

WARNING = "Never open it twice."
TOOLS = [make_tool("gate", 6, extra=[WARNING]), make_tool("desk", 6)]


def study_of(model=reader, tools=TOOLS, tasks=16, **options):
    return make_study(make_suite(tools, tasks), model, **{"levels": "full", "repeats": 1, **options})


def shorten(study, **options):
    return cn.improve(study, goal="tokens", **{"margin": 0.2, **options})


def counting(model=reader):
    requests = []
    return cn.Model(lambda request: requests.append(request) or model(request), label="m", reuse=True), requests


def test_it_gives_its_price_first_then_a_tested_level_and_the_curve_and_reads_back_for_free():
    model, requests = counting()
    study, keep = study_of(model, path="s.db"), ["shelf 2 of desk"]
    unrun = shorten(study, keep=keep, run=False)
    most = unrun.estimate().trials
    assert not requests and unrun.ladder is None and unrun.levels == study.levels and "0 of" in unrun.stopped_because
    found = shorten(study, keep=keep)
    assert found.decision == "adopt" and 0 < len(requests) <= most
    assert [tool.schema(found.variant)["description"].split("\n\n")[1] for tool in TOOLS] == [
        f"{RULE.format(name='gate')} {WARNING}",
        f"{RULE.format(name='desk')} Shelf 2 of desk is grey.",
    ]
    ladder = found.ladder
    assert found.variant == found.levels[ladder.tested] and found.levels[-1] == study.levels[0]
    assert [rung.score for rung in ladder.rungs] == [0, 1, 1, 1, 1, 1]
    assert found.tokens_saved == ladder.rungs[-1].tokens - ladder.tokens(ladder.rungs[ladder.tested].cut)
    assert {unit.state for unit in ladder.units} == {"helps", "undecided", "warning", "named in keep"}
    assert set(found.results.trials["task"]) == set(found.sealed)
    assert "in one could have been missed" in str(found) and "Tarone" in found.results.methods()
    assert [text.get_text() for text in cn.plot.curve(found.results).texts][:2] == [
        f"tested\n{found.tokens_saved / ladder.rungs[-1].tokens:.0%} fewer",
        "full",
    ]
    paid, again = len(requests), shorten(study, keep=keep, run=False)
    assert str(again) == str(found) and again.estimate().trials == 0
    assert str(shorten(study, keep=keep)) == str(found) and len(requests) == paid
    assert cn.load_results("s.db").verdict().headline == found.verdict().headline


def test_the_estimate_bounds_what_is_left_after_each_stop(llm):
    llm.script = reader
    model = cn.Model("endpoint/mock", api_base=llm.url, price=(1000, 0))
    study = study_of(model, TOOLS[1:], 24, path="s.db")
    bounds = [(0, shorten(study, margin=0.3, run=False).estimate().trials)]
    for cap in (10, 20):
        with pytest.warns(UserWarning, match="reached max_cost"):
            stopped = shorten(study.replace(max_cost=cap), margin=0.3)
        assert stopped.decision == "keep" and "for now" in str(stopped) and stopped.results.trials.empty
        bounds.append((len(llm.requests), shorten(study, margin=0.3, run=False).estimate().trials))
    assert shorten(study, margin=0.3).decision == "adopt"
    assert all(len(llm.requests) - paid <= left for paid, left in bounds)
    assert bounds[0][1] > bounds[1][1] > bounds[2][1]


def test_its_run_starts_in_the_background_and_can_be_stopped_and_found_again():
    def stopping(request):
        if len(requests) == 50:
            work.stop()
        return reader(request)

    model, requests = counting(stopping)
    plan = ShorteningPlan(study_of(model), margin=0.2)
    work = plan.run()
    assert work.estimate().trials > 50 and not requests
    work.start().wait(60)
    assert "told to" in work.outcome.stopped_because and "the first draws" in plan.stored().stopped_because
    assert plan.run().complete().decision == "adopt" == plan.stored().decision


def test_a_tool_that_breaks_on_the_sealed_tasks_is_not_hidden_by_the_mean():
    tools = [make_tool(name, 3) for name in ("gate", "desk", "lift", "door")]
    suite = make_suite(tools, 14)
    needy = [task.prompt for task in suite.tasks if is_sealed(task) and "gate" in task.id]

    def model(request):
        is_lost = request["messages"][1]["content"] in needy and "Shelf 0 of gate" not in read(request)[0]
        return "No." if is_lost else reader(request)

    found = shorten(make_study(suite, model, levels="full", repeats=1), margin=0.6)
    assert found.low > -0.6 and found.decision == "keep" and found.worse_tools == ["gate"]
    assert f"gate: -1.00 on {len(needy)} tasks" in str(found)
    assert cn.plot.curve(found.results).get_xlabel().startswith("Tokens")


def test_false_alarms_stay_rare_over_many_tools():
    rng = np.random.default_rng(0)
    studies = np.diff((rng.random((400, 20, 30, 2)) < 0.7).astype(float))[..., 0]
    assert np.mean([bool(worse_tools(dict(enumerate(tools)))) for tools in studies]) <= 0.05
    assert worse_tools({"broken": -np.ones(5), **{tool: np.zeros(9) for tool in "abcdefgh"}}) == ["broken"]


def test_a_fact_that_is_said_many_times_is_not_cut_everywhere():
    copies = [f"Capitals, for the {number}th time." for number in range(4, 11)]

    def model(request):
        return call("gate", code="AB" if "apitals" in read(request)[0] else "ab")

    tool = make_tool("gate", 9, extra=copies)
    found = shorten(study_of(model, [tool], 30))
    assert found.decision == "adopt" and "apitals" in tool.render(found.variant)
    assert list(found.tried["outcome"]) == ["does harm", "kept"]


def test_a_keep_does_not_claim_that_every_sentence_is_needed():
    facts = [f"Fact {number} is so." for number in range(8)]

    def model(request):  # It can spare any two facts, and no three.
        return reader(request) if sum(fact in read(request)[0] for fact in facts) >= 8 - 2 else "No."

    found = shorten(study_of(model, [make_tool("gate", 10, extra=facts)], 30))
    assert found.sealed_test is None and repr(found).startswith("Keep: no safe cut was found.")


def test_facts_that_are_needed_together_all_stay():
    facts = [f"Fact {number} is so." for number in range(4)]
    tool = make_tool("gate", 9, extra=facts)
    study = study_of(lambda ask: reader(ask) if all(fact in read(ask)[0] for fact in facts) else "No.", [tool], 30)
    found = shorten(study)
    assert (found.decision, found.difference) == ("adopt", 0) and found.tokens_saved > 10


def test_it_says_after_the_first_draws_if_the_tasks_are_too_noisy_for_the_margin():
    model, requests = counting(noisy(reader, right=0.6))
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=r"more tasks, or a margin of 0\.\d"):
        shorten(study_of(model))
    assert len(requests) <= 32 + 2 * 6 * 10


def test_reading_a_test_again_does_not_count_it_as_a_second_one():
    study = study_of(counting(noisy(reader, right=0.7))[0], TOOLS[1:], 30)
    with pytest.warns(UserWarning, match="too few"):
        found = shorten(study)
    assert found.outlook and found.ladder.tested is not None
    assert shorten(study, run=False).outlook == found.outlook


def test_text_that_the_start_hides_stays_in_the_file():
    source = '''def gate(code: str):
    """Ask gate.

    [BRIEF] Write the code of gate in capitals. It is grey. [/BRIEF]
    [DETAILED] It was built in May. [/DETAILED]
    """
'''
    Path("tools.py").write_text(source)
    shorten(study_of(tools=cn.read_tools("tools.py"), tasks=30, levels="brief")).apply()
    assert Path("tools.py").read_text() == source.replace(" It is grey.", "")


def test_where_every_sentence_helps_there_is_no_test_but_a_curve():
    found = shorten(study_of(tools=[make_tool("gate", 2)], tasks=30))
    assert found.decision == "keep" and found.diff() == "" and math.isnan(found.difference)
    assert [rung.score for rung in found.ladder.rungs] == [0, 1] and found.ladder.tested is None
    assert cn.plot.curve(found.results).get_xlabel().startswith("Tokens")
