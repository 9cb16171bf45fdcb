"""An ablation, a search and a check load from their file as what they are."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import corral_nb as cn
from corral_nb.checking.check import check
from corral_nb.cli import main
from corral_nb.study.run import Run

from helpers import ROOT, Scripted, call

RULE = "Give the time in minutes."
OLD_FILE = ROOT / "tests/data/study-v3-methods.db"
pytestmark = pytest.mark.filterwarnings("ignore:.*(did not finish|stopped early)")


def schema(description):
    return {"name": "spin", "description": description, "properties": {"time": {"type": "integer"}}}


def agent(request):
    system, task = (request["messages"][index]["content"] for index in (0, -1))
    return call("spin", time=int(re.search(r"\d+", task)[0]) * (60 if "in minutes" in system else 1))


def suite(description, count=20):
    tasks = [cn.Task(f"t{n}", f"Spin for {n} hours.", target=f"spin(time={60 * n})") for n in range(2, count + 2)]
    tools = [cn.Tool.from_schema(schema(description))]
    return cn.Suite("lab", tools=tools, tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply")


def study(description="Spin a sample.", count=20, model=agent, **options):
    return cn.Study(suite(description, count), model, levels="full", repeats=1, **options)


def ablate(draws=10, **options):
    return cn.ablate(
        study("Spin a sample. It is grey. Give the <b>time</b> in minutes. It hums.", 4, **options), draws=draws
    )


def improve(sentence=RULE, **options):
    return cn.improve(study(**options), writer=Scripted(sentence))


def check_an_edit(model=agent, **options):
    Path("old.json").write_text(json.dumps([schema(f"Spin a sample. {RULE}")]))
    return check(suite("Spin a sample.", 6), "old.json", [model], formats=["json"], repeats=2, **options)


def shown_everywhere(results, capsys):
    assert main(["show", "study.db", "--plan", str(results.origin.plan), "--report", "report.html"]) == 0
    view = cn.explorer(results)
    pages = [results._repr_html_(), Path("report.html").read_text(), view.html(), view.still_html()]
    return [repr(results), capsys.readouterr().out, *pages]


def test_an_ablation_has_its_own_verdict_and_methods(capsys):
    found = ablate(draws=20)
    loaded = cn.load_results("study.db")
    assert list(loaded.plans()["kind"]) == [loaded.kind] == ["ablation"]
    assert loaded.verdict() == found.results.verdict() == found.verdict()
    assert all("1 sentence helps." in page and "<b>time" not in page for page in shown_everywhere(loaded, capsys)[2:])
    assert loaded.methods() == found.results.methods()
    assert "randomization test" in loaded.methods() and "paired t" not in loaded.methods()
    assert "between draws" in cn.explorer("study.db").html() and "all 20 draws" in cn.explorer("study.db").html()


@pytest.mark.parametrize("source", ["study.db", "export.csv"])
def test_draws_are_never_compared_as_levels(source):
    ablate().results.to_csv("export.csv")
    results = cn.load_results(source)
    assert "draw 1" not in repr(results)
    questions = [
        results.recommend,
        results.tasks_needed,
        lambda: results.compare("draw 1"),
        lambda: results.flips("draw 1", "draw 2"),
        lambda: results.table("latex"),
        *(lambda plot=plot: plot(results) for plot in (cn.plot.curve, cn.plot.forest, cn.plot.pareto)),
    ]
    for question in questions:
        with pytest.raises(ValueError, match=r"random draws.*cn\.plot\.effects"):
            question()
    study(path="other.db").run()
    with pytest.raises(ValueError, match="holds an ablation"):
        cn.load_results([source, "other.db"])


def test_each_plan_of_a_search_has_the_verdict_of_its_sealed_test(capsys):
    found = improve()
    test, step = cn.load_results("study.db"), cn.load_results("study.db", plan=1)
    assert (test.kind, step.kind) == ("sealed test", "search")
    assert repr(test).startswith(repr(found)) and repr(found.results).startswith(repr(found))
    for results in (test, step):
        assert all("Adopt: the rewrite scores 1.00 higher" in page for page in shown_everywhere(results, capsys))
        assert "one-sided paired t test" in results.methods() and "Holm" not in results.methods()
    assert "one step of a search" in repr(step)
    assert test.compare("full")["difference"][0] == 1 and cn.plot.curve(test)
    with pytest.raises(ValueError, match="part of a search"):
        step.recommend()


def test_a_shortening_names_its_margin_and_loads_as_its_test_when_run_again():
    model = cn.Model(agent, reuse=True)
    for _ in range(2):
        found = cn.improve(study(f"Spin a sample. It hums. {RULE}", model=model), goal="tokens", margin=0.3)
        results = cn.load_results("study.db")
        assert results.kind == "sealed test" and repr(results).startswith(repr(found))
        assert "test 1 on these" in results.methods() and "lower bound above -0.3" in results.methods()


def test_explore_shows_a_conclusion_that_is_stored_after_the_last_trial(monkeypatch):
    views, conclude = [], Run.conclude
    monkeypatch.setattr("corral_nb.widgets.explorer.Explorer.run_ended", lambda *_: None)  # As in another process.
    monkeypatch.setattr(Run, "conclude", lambda *given: (views.append(cn.explorer("study.db")), conclude(*given)))
    ablate()
    (view,) = views
    assert "data-poll" in view.html() and "1 sentence helps." not in view.html()
    view.act("refresh")
    assert "data-poll" not in view.html() and "1 sentence helps." in view.html()


def test_a_search_with_no_winner_claims_no_test():
    improve("It hums.")
    results = cn.load_results("study.db")
    assert repr(results).startswith("Keep: no change helped") and "no sealed test was run" in results.methods()


def test_both_sides_of_a_check_have_its_verdict(capsys):
    assert check_an_edit()[1] == 1
    for plan in (1, 2):
        results = cn.load_results("study.db", plan=plan)
        assert all("The edit is worse on the tasks of spin." in page for page in shown_everywhere(results, capsys))
        assert "permutation test" in results.methods() and "24 trials in all" in results.methods()


@pytest.mark.parametrize(
    ("work", "name", "command"),
    [(ablate, "ablation", "cn.ablate"), (improve, "search", "cn.improve"), (check_an_edit, "check", "corral-nb check")],
)
def test_unfinished_work_says_what_it_is_and_how_to_finish_it(work, name, command):
    work(model=cn.Model(agent, price=(1000, 1000)), max_cost=0.6, concurrency=1)
    results = cn.load_results("study.db")
    assert name in results.verdict().headline and f"To finish it, run {command} again" in repr(results)
    with pytest.raises(ValueError, match=f"run {command} again"):
        results.methods()
    assert "To finish it" in cn.explorer("study.db").html()


def test_reading_needs_no_method():
    ablate(), improve(), check_an_edit()
    code = """
import sys, corral_nb as cn
for plan in cn.load_results("study.db").plans()["plan"]:
    results = cn.load_results("study.db", plan=plan)
    print(results, results.methods(), cn.explorer(results).html())
assert not [name for name in sys.modules if name.endswith((".ablating", ".improving", ".checking"))]
"""
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)


def test_a_study_of_the_winner_is_no_sealed_test():
    winner = improve(path=None).variant
    study().replace(levels=["full", winner]).run()
    assert "This is test" not in repr(improve())


def test_an_ablation_of_format_3_is_known_as_one():
    results = cn.load_results(OLD_FILE, plan=1)
    assert results.kind == "ablation" and len(results.trials) == 40
    assert "draw 1" not in repr(results) and "run cn.ablate again" in repr(results)
    shutil.copy(OLD_FILE, "study.db")
    cn.ablate(study(f"Spin a sample. It is grey. <b>{RULE}</b> It hums.", 4))
    assert repr(cn.load_results("study.db")).startswith("1 sentence helps.")


@pytest.mark.parametrize(("sentence", "is_second"), [(RULE, False), ("The time is in minutes.", True)])
def test_a_sealed_test_of_format_3_still_counts_once(sentence, is_second):
    shutil.copy(OLD_FILE, "study.db")
    assert ("This is test 2" in repr(improve(sentence))) == is_second
