from itertools import pairwise

import httpx
import numpy as np
import pytest
from aiohttp import web
from distributed import Client, LocalCluster

import corral_nb as cn
from corral_nb.ablating.plan import AblationPlan
from corral_nb.models.faults import ProviderFault

from ablating_suites import RULE, RULE_AGAIN, make_study, make_suite, make_tool, read, reader
from helpers import call, weigh

TOOLS = [make_tool("gate"), make_tool("safe")]
RULES = {RULE.format(name=name): "helps" for name in ("gate", "safe")}


def decided(found):
    findings = found.effects.query("decision in ['helps', 'hurts']")
    return dict(zip(findings["text"], findings["decision"], strict=True))


class Counting:
    def __init__(self, model=reader):
        self.model, self.requests = model, []

    def __call__(self, request):
        self.requests.append(request)
        return self.model(request)


@pytest.mark.parametrize("mode", ["first_reply", "agent"])
def test_it_finds_the_sentence_that_each_untagged_tool_needs(mode):
    found = cn.ablate(make_study(make_suite(TOOLS, mode=mode)))
    columns = ["tool", "argument", "section", "text", "tokens", "effect", "low", "high", "p_adjusted", "decision"]
    assert list(found.effects) == [*columns, "tasks"]
    assert len(found.effects) == 6
    assert decided(found) == RULES
    assert list(found.effects["effect"]) == pytest.approx([1, 0, 0, 1, 0, 0])
    assert (found.effects["low"] < found.effects["high"]).all()
    assert str(found).startswith("2 sentences help.\n4 sentences, with 6")
    assert "undecided, which does not mean useless: an effect of up to 0.1" in str(found)


def test_every_trial_shows_the_first_sentence_the_structure_and_just_what_was_drawn():
    found = cn.ablate(make_study(make_suite(TOOLS)))
    plan, tasks = found.plan, [task.id for task in found.plan.source.suite.tasks]
    assert (plan.first.shown.sum(axis=1) == 5).all()
    for trial in found.results.trials.itertuples():
        system = found.results.transcript(trial.key)[0]["content"]
        drawn = plan.first.shown[plan.panel[tasks.index(trial.task)], int(trial.level.split()[1]) - 1]
        assert [unit.text in system for unit in plan.units] == list(drawn)
        assert "## gate(code)\nAsk gate." in system
        assert "- code (string, required)" in system


def test_tasks_of_different_tools_share_a_draw_and_tasks_of_one_tool_do_not():
    assert list(AblationPlan(make_study(make_suite(TOOLS))).panel) == [0, 1, 2, 0, 1, 2]
    assert len(set(AblationPlan(make_study(make_suite(TOOLS, mode="agent"))).panel)) == 6


def test_a_fact_that_is_said_twice_is_found_in_both_places_and_named():
    again = RULE_AGAIN.format(name="gate")
    found = cn.ablate(make_study(make_suite([make_tool("gate", 5, extra=[again])], tasks=6)))
    assert decided(found) == {RULE.format(name="gate"): "helps", again: "helps"}
    assert list(found.effects["effect"][:2]) == pytest.approx([0.5, 0.5])
    assert "do the same work" in str(found)


def test_a_sentence_that_hurts_is_found_and_striking_it_mends_the_score():
    def misled(request):
        documentation, name = read(request)
        return call(name, code="XY" if "Try XY." in documentation else "AB")

    study = make_study(make_suite([make_tool("gate", extra=["Try XY."])]), misled)
    found = cn.ablate(study)
    assert decided(found) == {"Try XY.": "hurts"}
    assert "draws calls" not in str(found)
    variant = found.without(found.effects.query("decision == 'hurts'"))
    assert variant == found.without("Try XY.")
    scores = study.replace(levels=["comprehensive", variant], repeats=1).run().trials.groupby("level")["score"].mean()
    assert scores.to_dict() == {"comprehensive": 0, "comprehensive less 1 sentence": 1}
    with pytest.raises(ValueError, match="No sentence reads 'Try'"):
        found.without("Try")


@pytest.mark.parametrize("used", [["gate", "safe", "desk"], ["gate", "safe"]])
def test_a_sentence_that_draws_calls_away_from_another_tool_is_found_on_that_tools_tasks(used):
    def lured(request):
        documentation, name = read(request)
        return call("desk", code="AB") if name == "gate" and "Gates too." in documentation else call(name, code="AB")

    found = cn.ablate(make_study(make_suite([*TOOLS, make_tool("desk", extra=["Gates too."])], used=used), lured))
    (row,) = found.effects.query("decision in ['helps', 'hurts']").itertuples()
    assert (row.text, row.decision, row.tasks) == ("Gates too.", "hurts", "others")
    assert row.effect == pytest.approx(-0.5)
    assert "draws calls to desk: on other tools' tasks, 50% of the trials with it" in str(found)


@pytest.mark.parametrize("mode", ["first_reply", "agent"])
def test_a_tool_that_no_task_uses_is_marked_as_not_tested(mode):
    found = cn.ablate(make_study(make_suite(TOOLS, used=["gate"], mode=mode)))
    assert found.untested == ["safe"]
    assert found.effects.query("tool == 'safe'")["effect"].isna().all()
    assert "Not tested, for lack of a task that uses it: safe." in str(found)
    assert "2 sentences, with" in str(found) and "3 sentences were not tested." in str(found)
    assert set(found.effects.query("tool == 'safe'")["decision"]) == {"not tested"}
    assert all(list(level.replace) == ["gate"] for level in found.levels[:-1])


def test_sections_and_whole_tools_are_units_too():
    def needs_example(request):
        return "42" if 'weigh("plum")' in request["messages"][0]["content"] or len(request["messages"]) > 2 else "?"

    tasks = [cn.Task(f"t{number}", "Weigh.", target='weigh("pear")') for number in range(3)]
    suite = cn.Suite("pears", tools=[weigh], tasks=tasks, scorer=lambda attempt: float(attempt.answer == "42"))
    sections = cn.ablate(make_study(suite, needs_example), unit="section").effects
    assert list(sections["section"]) == ["brief", "detailed", "examples", "args_brief", "args_brief"]
    assert list(sections["argument"]) == ["", "", "", "item", "unit"]
    assert list(sections["decision"] == "helps") == [False, False, True, False, False]
    tools = cn.ablate(make_study(make_suite(TOOLS)), unit="tool")
    assert tools.effects[["tool", "decision"]].to_numpy().tolist() == [["gate", "helps"], ["safe", "helps"]]


def test_list_items_and_fenced_examples_stay_whole():
    def search(query: str):
        """Search.

        Modes:
        - Fast. It skips the archive.
          Use it first.
        - Slow. It reads all.
        Results are ranked. Ties are broken by date.

        ```
        search("a. B")
        search("c")
        ```
        """

    tasks = [cn.Task(f"t{number}", "Look.", target='search("a")') for number in range(3)]
    suite = cn.Suite("search", tools=[search], tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply")
    assert [unit.text for unit in AblationPlan(make_study(suite)).units] == [
        "Modes:",
        "- Fast. It skips the archive. Use it first.",
        "- Slow. It reads all.",
        "Results are ranked.",
        "Ties are broken by date.",
        '``` search("a. B") search("c") ```',
    ]


def test_a_variant_is_ablated_as_it_reads():
    level = cn.Variant("comprehensive", replace={"gate": f"Ask gate.\n\nIt is new. {RULE.format(name='gate')}"})
    found = cn.ablate(make_study(make_suite(TOOLS), levels=level))
    assert list(found.effects.query("tool == 'gate'")["text"]) == ["It is new.", RULE.format(name="gate")]
    assert decided(found) == RULES


def test_a_variant_that_changes_the_set_of_tools_is_ablated_as_it_offers_them():
    def lured(request):
        documentation, _ = read(request)
        return call("desk", code="AB") if "Gates too." in documentation else call("gate", key="AB")

    desk = make_tool("desk", extra=["Gates too."])
    level = cn.Variant("comprehensive", hide=["safe"], rename={"gate.code": "key"}, extra=[desk])
    found = cn.ablate(make_study(make_suite(TOOLS, used=["gate"]), lured, levels=level))
    assert set(found.effects["tool"]) == {"gate", "desk"}
    assert decided(found) == {"Gates too.": "hurts"}


def test_your_own_agent_is_ablated_too(llm):
    def agent(trial):
        tools = [{"type": "function", "function": tool.schema("full")} for tool in TOOLS]
        body = {"model": "any", "messages": trial.messages, "tools": tools}
        headers = {"Authorization": f"Bearer {trial.api_key}"}
        reply = httpx.post(f"{trial.base_url}/chat/completions", json=body, headers=headers, trust_env=False)
        return reply.json()["choices"][0]["message"]["content"]

    llm.script = lambda body: "open" if RULE.format(name="gate") in str(body["tools"]) else "shut"
    tasks = [cn.Task(f"t{number}", "Open it.", target='gate("AB")') for number in range(2)]
    suite = cn.Suite("doors", tools=TOOLS, tasks=tasks, scorer=lambda attempt: float(attempt.answer == "open"))
    found = cn.ablate(make_study(suite, cn.Model("endpoint/mock", api_base=llm.url), agent=agent, formats="native"))
    assert decided(found) == {RULE.format(name="gate"): "helps"}


def test_the_estimate_pays_nothing_and_more_draws_keep_the_earlier_ones():
    model = Counting()
    study = make_study(make_suite(TOOLS), cn.Model(model, label="reader", reuse=True), path="study.db")
    unrun = cn.ablate(study, draws=6, run=False)
    assert unrun.estimate().trials == 36
    assert str(unrun).startswith("0 of 36 trials have run.")
    assert not model.requests
    cn.ablate(study, draws=6)
    assert cn.ablate(study, draws=20, run=False).estimate().trials == 84
    found = cn.ablate(study, draws=20)
    assert len(model.requests) == 120
    assert "each look had its own 5% risk" in str(found)
    assert cn.ablate(study, draws=20, run=False).effects.equals(found.effects)


def test_a_run_that_meets_its_cost_cap_decides_nothing_and_resumes(llm):
    llm.script = reader
    model = cn.Model("endpoint/mock", api_base=llm.url, price=(1000, 0))
    study = make_study(make_suite(TOOLS), model, path="study.db", concurrency=1)
    with pytest.warns(UserWarning, match="stopped early"):
        found = cn.ablate(study.replace(max_cost=1))
    assert 0 < len(llm.requests) < 60
    assert not found.is_complete
    assert found.effects["p_adjusted"].isna().all()
    assert "Nothing is decided until all have" in str(found)
    assert cn.ablate(study).is_complete
    assert len(llm.requests) == 60


def test_overflows_in_long_draws_blame_no_sentence(llm):
    def short_sighted(request):
        if "Shelf 0 of gate" in read(request)[0]:
            raise web.HTTPBadRequest(text="This model's maximum context length is 100 tokens.")
        return call(read(request)[1], code="AB")

    llm.script = short_sighted
    found = cn.ablate(make_study(make_suite(TOOLS), cn.Model("endpoint/mock", api_base=llm.url)))
    assert decided(found) == {}
    assert "30 context overflows" in str(found)
    assert "Whether a trial has a score depends on “Shelf 0 of gate is grey.” (gate)" in str(found)


def test_a_model_that_is_down_gives_no_finding():
    def down(request):
        raise ProviderFault("down")

    with pytest.warns(UserWarning, match="down"):
        found = cn.ablate(make_study(make_suite(TOOLS, tasks=2), down))
    assert np.isnan(found.effects["effect"]).all()
    assert "No sentence could be tested" in str(found)


def test_too_few_tasks_or_draws_are_refused_before_paying_with_a_number_that_is_enough():
    model = Counting()
    study = make_study(make_suite([make_tool("gate", 13), make_tool("safe", 13)], tasks=1), model)
    with pytest.raises(ValueError, match=r"That takes draws=13 or more, or at least 2 tasks for a tool"):
        cn.ablate(study)
    assert not model.requests
    assert AblationPlan(study, draws=13).estimate().detectable_effect > 0.9


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"levels": None}, {}, r'has 9 levels\. Choose one, as in cn.ablate\(study.replace\(levels="comprehensive"'),
        ({"levels": "minimal"}, {}, "only their first sentences"),
        ({}, {"unit": "word"}, "No unit 'word'"),
        ({}, {"draws": 2.5}, "draws must be a whole number"),
        ({}, {"draws": 1}, "That takes draws="),
        ({}, {"draws": 10**9}, "at most 1,000"),
    ],
)
def test_bad_arguments_name_the_cure(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        cn.ablate(make_study(make_suite(TOOLS), **options), **arguments)


def test_a_dask_cluster_finds_the_same(llm):
    llm.script = reader
    study = make_study(make_suite(TOOLS, tasks=2), cn.Model("endpoint/mock", api_base=llm.url))
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(processes=True, **options) as cluster, Client(cluster) as client:
        found = cn.ablate(study.replace(executor=client))
    assert decided(found) == RULES
    assert cn.ablate(study).effects.equals(found.effects)
    assert len(llm.requests) == 40


def test_the_levels_are_nested_keep_warnings_and_cut_what_helps_last():
    tools = [make_tool("gate", 6, extra=["Never open it twice."]), make_tool("desk", 6)]
    study = make_study(make_suite(tools), levels="full", repeats=1)
    with pytest.raises(ValueError, match="unfinished"):
        _ = cn.ablate(study, run=False).levels
    found = cn.ablate(study)
    rungs = found.ladder.rungs
    assert len(found.levels) == 6 and found.levels[-1] == study.levels[0]
    assert all(one.cut > other.cut and one.tokens < other.tokens for one, other in pairwise(rungs))
    assert tools[0].schema(found.levels[0])["description"] == "Ask gate.\n\nNever open it twice."
    assert [unit.state for unit in found.ladder.units[:3]] == ["helps", "warning", "undecided"]
    assert "-Write the code of desk" in found.ladder.diff([5]) and "gate" not in found.ladder.diff([5])
    results = study.replace(levels=found.levels).run()
    scores = results.trials.groupby("level")["score"].mean()
    assert [scores[level.name] for level in found.levels] == [0, 1, 1, 1, 1, 1]
    assert len(rungs[found.ladder.supported].cut) == 7
    (line,) = (line for line in cn.plot.curve(results).lines if line.get_marker() == "o")
    assert list(line.get_xdata()) == [rung.tokens for rung in rungs]


def test_variants_that_are_not_nested_get_no_axis_of_tokens():
    found = cn.ablate(study := make_study(make_suite(TOOLS), repeats=1))
    levels = [found.without(text, name=f"v{number}") for number, text in enumerate(RULES)]
    assert "Level" in cn.plot.curve(study.replace(levels=["comprehensive", *levels]).run()).get_xlabel()


def test_the_system_message_is_drawn_only_on_request():
    def obedient(request):
        return reader(request) if "Shout." in read(request)[0] else "No."

    suite = make_suite(TOOLS, tasks=6)
    with pytest.raises(ValueError, match="no system message"):
        cn.ablate(make_study(suite), system=True)
    suite.system = "You keep doors. Shout. The hall is cold."
    study = make_study(suite, obedient)
    assert decided(cn.ablate(study)) == RULES
    found = cn.ablate(study, system=True)
    assert decided(found) == {**RULES, "Shout.": "helps"}
    assert found.levels[found.ladder.supported].system == "Shout."
    assert "system message" in str(found) and "Shout." in cn.preview(found).html()


def test_adding_or_removing_a_task_pays_only_for_that_task():
    model = Counting()
    study = make_study(make_suite(TOOLS, tasks=5), cn.Model(model, label="reader", reuse=True))

    def paid_for(*numbers):
        before = len(model.requests)
        ids = [f"{name}-{number}" for name in ("gate", "safe") for number in numbers]
        found = cn.ablate(study.replace(suite=study.suite.select(ids)))
        assert len(set(found.plan.panel)) == len(numbers)  # No two tasks of a tool share their draws.
        return (len(model.requests) - before) / 20

    assert [paid_for(1, 2, 3), paid_for(0, 1, 2, 3), paid_for(2, 3, 4), paid_for(1, 2, 3)] == [3, 1, 1, 0]


def test_facts_that_are_needed_together_are_all_found_and_a_stop_before_that_decides_nothing(llm):
    facts = [f"Fact {number} is so." for number in range(4)]
    llm.script = lambda request: reader(request) if all(fact in read(request)[0] for fact in facts) else "No."
    model = cn.Model("endpoint/mock", api_base=llm.url, price=(0, 50_000))  # A dollar a reply.
    study = make_study(make_suite([make_tool("gate", 8, extra=facts)], tasks=12), model, concurrency=1)
    with pytest.warns(UserWarning, match="stopped early"):
        assert not cn.ablate(study.replace(max_cost=140)).is_complete
    stopped = cn.ablate(study, run=False)
    assert not stopped.is_complete and stopped.estimate().trials == 252 - len(llm.requests)
    found = cn.ablate(study)
    assert decided(found) == dict.fromkeys([RULE.format(name="gate"), *facts], "helps")
    assert found.effects["effect"][:5].min() > 0.25 and "needed together" in str(found)
    assert len(llm.requests) == 252 and cn.ablate(study, run=False).effects.equals(found.effects)


def test_striking_the_undecided_rows_removes_no_finding():
    def steered(request):
        documentation, name = read(request)
        return call(name if "For desks, use desk." in documentation else "gate", code="AB")

    tools = [make_tool("gate", extra=["For desks, use desk."]), make_tool("desk")]
    found = cn.ablate(make_study(make_suite(tools), steered))
    assert decided(found) == {"For desks, use desk.": "helps"} and len(found.effects) == 6
    shorter = found.without(found.effects.query("decision == 'undecided'"))
    assert tools[0].schema(shorter)["description"] == "Ask gate.\n\nFor desks, use desk."


def test_an_argument_that_no_task_gives_and_an_agent_that_always_fails_test_nothing():
    def gate(code: str, force: bool = False):
        """Ask gate. It is grey.

        Args:
            code: Write the code of gate in capitals.
            force: It skips the queue.
        """

    suite = make_suite([cn.tool(gate)])
    found = cn.ablate(make_study(suite, levels="full"))
    assert list(found.effects["decision"]) == ["undecided", "helps", "not tested"]
    assert "no task gives it: gate.force" in str(found) and "queue" in suite.tools[0].render(found.levels[0])
    failing = cn.ablate(make_study(suite, lambda request: "No.", levels="full"))
    assert set(failing.effects["decision"]) == {"not tested"} and len(failing.levels) == 1
    assert "fails nearly every task" in str(failing) and "missed" not in str(failing)


def test_the_figure_of_an_ablation_whose_trials_all_fail_says_that_nothing_was_tested():
    found = cn.ablate(make_study(make_suite([make_tool("gate", 3)], 6), lambda request: "0"))
    figure = cn.plot.effects(found).figure
    assert "not tested" in [text.get_text() for text in figure.findobj(lambda part: hasattr(part, "get_text"))]


def test_the_trials_come_back_when_the_model_is_downloaded_on_the_way(monkeypatch):
    def download(model, native):  # A local model's key holds its weights, once they are there.
        model.parameters = {**model.parameters, "weights": "1130b81e"}

    monkeypatch.setattr(cn.Model, "prepare", download)
    found = cn.ablate(make_study(make_suite(TOOLS), cn.Model(reader, reuse=True)))
    assert len(found.results.trials) == 60
    assert found.estimate().trials == 0
