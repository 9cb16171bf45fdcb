import dataclasses
import json
import random

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from results.frames import frame_of, results_by, results_of

import corral_nb as cn
from corral_nb.reporting.verdict import Row
from corral_nb.widgets.curve import curve

from helpers import Scripted, call, make_study, make_suite

TOKENS = {"minimal": {"input_tokens": 300}, "detailed": {"input_tokens": 600}, "full": {"input_tokens": 1000}}


def passing(count, of=20):
    return [1] * count + [0] * (of - count)


@pytest.mark.parametrize(
    ("levels", "headline", "detail"),
    [
        ({"minimal": passing(3), "detailed": passing(11), "full": passing(14)}, "Documentation helps: full scores 0.55 above minimal.", "detailed uses 40% fewer tokens than full. To tell whether detailed scores as well as full, you need about"),
        ({"minimal": [0] * 99, "detailed": [1] * 99, "full": [1] * 99}, "Documentation helps: detailed scores 1.00 above minimal.", "Every cheaper level is shown to score below detailed."),
        ({"minimal": [0] * 400, "detailed": passing(399, 400), "full": [1] * 400}, "Documentation helps: full scores 1.00 above minimal.", "detailed uses 40% fewer tokens than full. detailed is enough"),
        ({"minimal": [1] * 20, "full": [0] * 20}, "More documentation hurts: full scores 1.00 below minimal.", "minimal is enough"),
        ({"minimal": [0.5] * 20, "detailed": [1] * 20, "full": [0] * 20}, "Results are mixed: detailed scores 0.50 above minimal, and full scores 0.50 below it.", "Every cheaper"),
        ({"minimal": [1] * 99, "full": [1] * 99}, "No level is shown to differ from minimal.", "minimal is enough"),
        ({"minimal": passing(10), "full": passing(13)}, "No level is shown to differ from minimal.", "With 20 tasks, the true difference could be anywhere from -0.05 to +0.34"),
        ({"full": passing(10)}, "full scores 0.50 (0.29 to 0.71) on 20 tasks.", "Add a level"),
        ({"minimal": [np.nan], "full": [np.nan]}, "No trial could be scored.", "2 of 2 trials have no score"),
        ({"minimal": [1, np.nan], "full": [np.nan, 1]}, "Nothing to compare: no level shares a scored task with minimal.", "2 unscored trials"),
        ({"minimal": [1, np.nan] * 60, "full": [1] * 120}, "No level is shown to differ from minimal.", "60 unscored trials could change the result for full, so nothing is recommended."),
    ],
)  # fmt: skip
def test_the_headline_and_the_second_line(levels, headline, detail):
    verdict = results_of(TOKENS, **levels).verdict()
    assert verdict.headline == headline and verdict.detail.startswith(detail)


def test_a_dearer_level_is_not_advised_under_a_headline_that_finds_no_difference():
    results = results_of(TOKENS, minimal=passing(50, 100), full=passing(53, 100))
    assert results.recommend()["level"][0] == "full" and "full" not in results.verdict().detail


def test_it_is_plain_data_and_text_stays_text():
    results = results_of(TOKENS, minimal=passing(3), full=passing(14))
    assert results.verdict().rows[1] == Row("full", "0.70", "+0.55", "(+0.27 to +0.78)", "better", "1,000", "20")
    assert json.loads(json.dumps(dataclasses.asdict(results.verdict())))["columns"][2] == "Against minimal"
    assert "<b>" not in results_of(**{"<b>": [1] * 9, "<b>i": [0] * 8 + [np.nan]})._repr_html_()


def test_it_says_when_levels_share_few_tasks_or_a_model_lacks_the_baseline():
    frame = frame_of(minimal=[0] * 10 + [1] * 90, full=[1] * 10 + [0] * 180).query(
        "level == 'minimal' or not 10 <= task < 100"
    )
    verdict = cn.Results(frame).verdict()
    assert "on the tasks that they share" in verdict.headline and "full shares 10 of 190 tasks" in verdict.detail
    results = results_by("model", a=frame_of(minimal=[0] * 9, full=[0] * 9), b=frame_of(brief=[0] * 9, full=[1] * 9))
    assert results.verdict().detail == "Not compared, for lack of trials at minimal: b."


def test_with_one_level_it_compares_formats_and_with_several_models_it_counts_them():
    formats = results_by("format", json=frame_of(full=[0] * 20), xml=frame_of(full=[1] * 20))
    assert formats.verdict().headline == "The format matters: xml scores 1.00 above json."
    gains = {
        name: frame_of(minimal=[0] * 20, full=passing(count)) for name, count in {"a": 20, "b": 12, "c": 0}.items()
    }
    verdict = results_by("model", **gains).verdict()
    assert verdict.headline == "Documentation helps for 2 of 3 models: full scores up to 1.00 above minimal."
    assert verdict.notes[0].startswith("Over all models, better than minimal: full +0.53")


def test_any_frame_gets_a_verdict_that_agrees_with_its_table():
    rng = np.random.default_rng(0)
    for _ in range(25):
        axes = [rng.choice(names, rng.integers(1, len(names) + 1), replace=False) for names in (["a", "b"], ["json", "xml"], ["minimal", "full", "mine"])]  # fmt: skip
        frame = pd.MultiIndex.from_product([*axes, range(rng.choice([1, 30]))], names=["model", "format", "level", "task"]).to_frame()  # fmt: skip
        cell = frame.reset_index(drop=True).groupby(["model", "format", "level"]).ngroup().to_numpy()
        frame["score"] = rng.choice([0, 0.5, 1, np.nan], 12, p=[0.3, 0.3, 0.3, 0.1])[cell]
        verdict = cn.Results(frame[(rng.random(12) < 0.85)[cell] & (rng.random(len(frame)) < 0.95)]).verdict()
        decisions = {row.decision for row in verdict.rows}
        assert (" above " in verdict.headline, " below " in verdict.headline) == ("better" in decisions, "worse" in decisions)  # fmt: skip


def noisy(request):
    """Only [DETAILED] helps."""
    system, task = (message["content"] for message in request["messages"])
    helped = "whole grams" in system
    return "42" if random.Random(f"{task} {helped}").random() < (0.95 if helped else 0.3) else "7"


def test_interim_results_name_no_finding():
    whole = make_study(noisy, make_suite(30), levels=["minimal", "detailed"]).run()
    part = cn.Results(whole.trials[:-1], origin=whole.origins)
    assert whole.verdict().rows[1].decision == "better" and part.compare("minimal")["decision"][0] == "undecided"
    for verdict in (part.verdict(), whole.verdict(interim=True)):
        assert verdict.interim and verdict.rows[1].decision == "interim" and "helps" not in str(verdict)


def test_tasks_are_called_useless_only_once_all_have_run():
    whole = make_study(Scripted(), make_suite(4), levels=["minimal", "detailed"]).run()
    part = cn.Results(whole.trials[:1], origin=whole.origins)
    assert ["cannot tell conditions apart" in str(each) for each in (whole, part)] == [True, False]


def test_a_study_that_stopped_by_plan_is_decided_and_not_interim():
    options = {"levels": ["brief", "minimal", "detailed", "workflow"], "path": "s.db"}
    suite = make_suite(100)
    for task in suite.tasks:
        task.metadata = {"tool": "weigh"}  # This model never calls it.
    results = make_study(noisy, suite, early_stop=0.1, **options).run()
    verdict, compared = results.verdict(), results.compare("brief")
    assert compared["decision"].tolist() == ["equivalent", "better", "better"] and "exploratory" not in compared
    assert compared["tasks"].tolist() == results.summary().query("level != 'brief'")["tasks"].tolist()
    assert not verdict.interim and "above brief" in verdict.headline and "of 400 trials" in verdict.detail
    assert results.compare("minimal")["exploratory"].all() and results.recommend()["exploratory"].all()
    assert "tends to be too large" in str(verdict) and "equivalent to it within 0.1" in results.methods()
    assert "planned looks" in results.table("latex") and "Exploratory" in results.table("latex", metric="steps")
    assert f"{compared['tasks'][1]} tasks" in cn.plot.curve(results).get_xticklabels()[2].get_text()
    assert "Exploratory" in cn.plot.forest(results, "minimal").get_title("right")
    pyplot.close("all")

    make_study(noisy, suite, **options).run()  # The file now has every level on every task.
    assert cn.load_results("s.db", plan=1).summary().equals(results.summary())


def test_the_notes_name_overflows_and_refusals():
    statuses = {"minimal": {"status": "refusal"}, "full": {"status": "context_overflow"}}
    notes = results_of(statuses, minimal=[0], full=[0] * 3).verdict().notes
    assert "3 trials overflowed the model's context, and scored 0: 3 at full." in notes
    assert "1 trial met the provider's safety refusal, and scored 0: 1 at minimal." in notes


def test_the_notes_name_drafted_tasks_frozen_repeats_and_trials_that_were_not_replayed():
    suite = make_suite()
    suite.tasks[0].metadata["labelled_by"] = "model"
    model = cn.Model(Scripted(call("weigh", item="a"), "42"), temperature=0, reuse=True)
    study = make_study(model, suite, repeats=2, path="s.db")
    first, kept = study.run(), study.replace(replay=False).run()
    assert "1 task from the documentation. Such tasks cannot test a fact" in str(first) and "temperature 0" in str(
        first
    )
    assert "without executing" not in f"{first} {first.methods()}"
    assert "4 trials came from the study file without executing" in str(kept)
    assert "4 trials from an earlier run, without executing" in kept.methods()


def test_levels_that_read_alike_are_not_compared():
    verdict = make_study(Scripted(), levels=["detailed", "workflow"]).run().verdict()
    assert verdict.headline.startswith("Nothing to compare") and verdict.rows[1].decision == "same as detailed"


def test_a_file_with_two_suites_says_whose_verdict_it_gives():
    def run(name):
        suite = make_suite()
        suite.name = name
        return make_study(Scripted(), suite, path="s.db").run().verdict().headline

    headline = run("clinic")
    assert cn.load_results("s.db").verdict().headline == headline
    run("warehouse")
    verdict = cn.load_results("s.db").verdict()
    assert verdict.headline == f"warehouse: {headline}" and "also holds clinic (plan=1)" in str(verdict)
    assert cn.load_results("s.db", plan=1).verdict().headline == f"clinic: {headline}"


def test_its_html_needs_no_style_sheet():
    html = results_of(minimal=passing(3), full=passing(14))._repr_html_()
    assert "<style" not in html and "<svg" not in html and "▲ better" in html


@pytest.mark.parametrize(("findings", "shown", "label"), [(1, 5, "25 more, none"), (8, 8, "22 more, none"), (23, 20, "10 more, 3")])  # fmt: skip
def test_with_many_variants_findings_come_first_and_the_rest_are_folded(findings, shown, label):
    results = results_of(full=[1] * 20, **{f"<v{index}>": [int(index < 30 - findings)] * 20 for index in range(30)})
    verdict = results.verdict()
    assert [row.decision for row in verdict.rows] == ["", *["worse"] * findings, *["undecided"] * (30 - findings)]
    assert (verdict.folded, verdict.fold_label) == (30 - shown, f"{label} shown to differ")
    assert str(verdict).count(" to ") < 30 and verdict.fold_label in str(verdict)
    assert [part.count("&lt;v") for part in verdict.table_html().split("<details>")] == [shown, 30 - shown]
    assert curve(results).count("&lt;v") == shown and verdict.fold_label in curve(results)


def test_the_live_curve_can_have_models_along_its_axis():
    html = curve(results_by("model", **{"endpoint/a": frame_of(full=[1]), "local": frame_of(full=[0])}))
    assert "endpoint/a: 1.00" in html and "local: 0.00" in html


def test_the_headline_rounds_a_half_as_the_table_does():
    scores = [("minimal", task, 0) for task in range(40)] + [("full", task, int(task < 9)) for task in range(40)]
    verdict = cn.Results(pd.DataFrame(scores, columns=["level", "task", "score"])).verdict()
    assert "0.23 above" in verdict.headline and verdict.rows[1].difference == "+0.23"
