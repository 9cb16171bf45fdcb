import json

import numpy as np
import pandas as pd
import pytest
from results.frames import results_of

import corral_nb as cn
from corral_nb.results import stats

from benchmarks import statistics
from helpers import Scripted, call, make_study, make_suite


def test_the_unit_is_the_task_and_levels_come_in_order():
    summary = results_of(FULL=[1, 1], brief=[[1, 1, 1], 0, np.nan]).summary()
    assert summary[["level", "score", "tasks", "trials", "unscored"]].to_numpy().tolist() == [
        ["brief", 0.5, 2, 5, 1], ["full", 1, 2, 2, 0]
    ]  # fmt: skip
    assert summary["cost"].isna().all()


def test_intervals_match_values_worked_by_hand():
    # Ten tasks that all pass: Wilson's lower bound is n / (n + t^2), with t = 2.2622.
    assert results_of(brief=[[1] * 5] * 10).summary()["low"][0] == pytest.approx(10 / (10 + 2.2622**2), abs=1e-4)
    # Differences 1, 1, 0, 0: centre 2/5, variance (1.04 + 1.16) / 4, error sqrt(0.55 / 5), t = 2.7764.
    (row,) = results_of(minimal=[0, 0, 1, 0], brief=[1, 1, 1, 0]).compare("minimal").itertuples()
    assert (row.difference, row.low, row.tasks) == pytest.approx((0.5, 0.4 - 2.7764 * 0.11**0.5, 4), abs=1e-4)
    assert stats.holm([0.04, np.nan, 0.01, 0.03]).tolist() == pytest.approx([0.06, np.nan, 0.03, 0.06], nan_ok=True)


def test_the_quick_simulation_holds():
    rng = np.random.default_rng(0)
    for design in [(10, 1), (20, "1-10"), (50, 10)]:
        assert min(statistics.coverage(rng, *design, 0.9, 0.8, 600)) >= 0.92
    assert statistics.found(rng, 50, 3, [0.5] * 9, 0.1, 200) <= 0.05
    assert statistics.found(rng, 45, 3, [0.5, 0.7], 0.4, 200) >= 0.8
    assert statistics.wrongly_recommended(rng, 20, 3, 0.9, 0.4, 200) <= 0.05


def test_tasks_needed_gives_about_80_percent_power():
    rng = np.random.default_rng(1)
    needed = statistics.simulate(rng, 300, 3, [0.55, 0.7], 0.4).tasks_needed(gain=0.15)
    assert 0.72 <= statistics.found(rng, needed, 3, [0.55, 0.7], 0.4, 250) <= 0.9


def test_unscored_trials_bound_the_difference():
    (row,) = results_of(minimal=[0, 0, 0, 0], brief=[1, 1, np.nan, 0]).compare("minimal").itertuples()
    assert (row.difference, row.tasks, row.difference_if_0, row.difference_if_1) == (2 / 3, 3, 0.5, 0.75)


def test_compare_by_format_and_by_model():
    rows = [
        {"model": model, "format": format, "level": "brief", "task": task, "score": float(format == "xml")}
        for model in "ab" for format in ("json", "xml") for task in range(20)
    ]  # fmt: skip
    results = cn.Results(pd.DataFrame(rows))
    assert results.compare("json", by="format")[["model", "difference"]].to_numpy().tolist() == [["a", 1], ["b", 1]]
    assert results.compare("a", by="model")["difference"].tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"'react'.*json, xml"):
        results.compare("react", by="format")


def test_recommend_needs_evidence_and_goes_by_price():
    def recommended(tasks, columns=None, **more):
        return results_of(columns, minimal=[0] * tasks, brief=[1] * tasks, full=[1] * tasks, **more).recommend().iloc[0]

    assert recommended(200)["level"] == "brief"
    assert (
        recommended(200, {level: {"cost": cost} for level, cost in {"minimal": 1, "brief": 3, "full": 2}.items()})[
            "level"
        ]
        == "full"
    )
    assert recommended(200, detailed=[np.nan] * 200)["level"] == "undecided"
    assert recommended(10)["level"] == "undecided" and recommended(10)["tasks_needed"] > 10


def test_pass_at_k_is_the_unbiased_estimate():
    (row,) = results_of(brief=[[1, 1, 0, 0.5], [0, 0, 0, 0], [1]]).pass_at_k(2).itertuples()
    assert (row.pass_at_k, row.pass_hat_k, row.tasks) == pytest.approx((5 / 12, 1 / 12, 2))


def test_strict_counts_a_repaired_call_as_a_failure():
    results = make_study(Scripted(f"```\n{call('weigh', item='a')}\n```", "42")).run()
    assert (results.summary()["score"][0], results.summary(strict=True)["score"][0]) == (1, 0)
    with pytest.raises(ValueError, match="repairs column"):
        results_of(brief=[1]).summary(strict=True)


@pytest.mark.parametrize(
    ("replies", "kind"),
    [
        (["7"], "no_call"),
        ([call("weigh", item="a"), "7"], "wrong_answer"),
        ([call("weigh")], "bad_arguments"),
        ([call("weigh", item="a")], "max_steps"),
    ],
)
def test_a_failed_trial_is_put_down_to_its_first_cause(replies, kind):
    failures = make_study(Scripted(*replies), max_steps=2).run().failures()
    assert failures.query("trials > 0")[["kind", "trials"]].to_numpy().tolist() == [[kind, 2]]


def test_tasks_that_never_vary_and_tasks_that_flip():
    results = results_of(minimal=[0, 1, 0], brief=[0, 1, 1])
    assert results.tasks()["outcome"].tolist() == ["fails everywhere", "passes everywhere", "varies"]
    assert results.flips("minimal", "brief")[["task", "before", "after"]].to_numpy().tolist() == [["2", 0, 1]]


@pytest.mark.parametrize(
    ("section", "needs"), [("procedural", "settle solids"), ("limitations", "No video"), ("examples", "H-9")]
)
def test_leave_one_out_names_the_one_section_that_is_needed(section, needs):
    suite = cn.load_suite("instruments")
    targets = {task.prompt: json.dumps(task.target) for task in suite.tasks}

    def model(request):
        system, user = request["messages"]
        return targets[user["content"]] if needs in system["content"] else "I cannot."

    results = make_study(model, suite, levels=cn.designs.leave_one_out(suite)).run()
    assert results.compare("comprehensive").query("p_adjusted < 0.05")["level"].tolist() == [
        f"comprehensive -{section}"
    ]
    assert f"comprehensive -{section} scores 1.00 below comprehensive" in repr(results)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"score": [2]}, r"Row 0.*\[0, 1\]"),
        ({"score": ["yes"]}, "yes"),
        ({}, "lacks score"),
        ({"score": [1], "cost": ["$1"]}, r"'\$1' as its cost"),
        ({"score": [1], "task": [None]}, "no task"),
    ],
)
def test_a_bad_frame_names_the_cause(columns, message):
    with pytest.raises(ValueError, match=message):
        cn.Results(pd.DataFrame({"task": ["t"], "level": ["brief"], **columns}))


def test_recommend_goes_by_list_price_whichever_level_hit_the_cache():
    usage = {"brief": {"input_tokens": 100, "cost": 3}, "full": {"input_tokens": 900, "cached_tokens": 890, "cost": 1}}
    assert results_of(usage, brief=[1] * 200, full=[1] * 200).recommend()["level"][0] == "brief"
    results = make_study(cn.Model(Scripted(), price=(1, 100, 0)), levels=["minimal", "detailed"]).run()
    is_longer = results.trials["level"] == "detailed"
    results.trials.loc[is_longer, ["cost", "cached_tokens"]] = [1e-9, 50]
    assert [each.level for each in results.cheapest_first()[0]] == ["minimal", "detailed"]
    results.trials.loc[~is_longer, "output_tokens"] += 10  # Fewer tokens in all, but dearer ones.
    assert [each.level for each in results.cheapest_first()[0]] == ["detailed", "minimal"]


def test_trials_that_overflow_do_not_make_a_level_look_cheap():
    usage = {"brief": {"input_tokens": 100, "status": "ok"}, "full": {"input_tokens": 0, "status": "context_overflow"}}
    assert results_of(usage, brief=[0] * 200, full=[0] * 200).cheapest_first()[0][0].level == "brief"


def test_recommend_names_nothing_that_unscored_trials_could_reverse():
    assert results_of(minimal=[1, np.nan] * 100, full=[1] * 200).recommend()["level"][0] == "undecided"
    assert results_of(minimal=[1] * 199 + [np.nan], full=[1] * 200).recommend()["level"][0] == "minimal"


def test_trials_have_the_suite_and_the_tasks_plain_metadata():
    suite = make_suite()
    suite.tasks[0].metadata.update(hard=True, steps=3, mixed=1, nested={"a": 1})
    suite.tasks[1].metadata.update(mixed="one")
    results = make_study(Scripted(), suite).run()
    first = results.trials.iloc[0]
    assert first[["suite", "hard", "metadata_steps", "steps", "mixed"]].tolist() == ["pears", True, 3, 1, "1"]
    assert "nested" not in results.trials and results.plans()["suite"].tolist() == ["pears"]
    assert results.by_task().to_dict() == {("Scripted", "json", "brief"): {("pears", "t0"): 1, ("pears", "t1"): 1}}
