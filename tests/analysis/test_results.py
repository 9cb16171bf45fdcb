import json
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import corral_nb as cn
from corral_nb.analysis import stats

from benchmarks import statistics
from helpers import Scripted, call, make_study, make_suite


def results_of(columns=None, **levels):
    """Each level is a list with a score, or a list of repeats' scores, for each task."""
    rows = [
        {"level": level, "task": task, "score": score, **(columns or {}).get(level, {})}
        for level, tasks in levels.items()
        for task, scores in enumerate(tasks)
        for score in np.atleast_1d(scores)
    ]
    return cn.Results(pd.DataFrame(rows))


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


def test_the_verdict_claims_no_more_than_was_shown():
    text = repr(make_study(cn.Model(Scripted(), temperature=0), levels=["minimal", "brief"], repeats=2).run())
    assert "No level is shown to differ" in text and "cannot rule out" in text and "temperature 0" in text
    assert "<b>" not in results_of(**{"<b>": [1] * 9, "brief": [0] * 9})._repr_html_()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"score": [2]}, r"Row 0.*\[0, 1\]"),
        ({"score": ["yes"]}, "yes"),
        ({}, "lacks score"),
        ({"score": [1], "task": [None]}, "no task"),
    ],
)
def test_a_bad_frame_names_the_cause(columns, message):
    with pytest.raises(ValueError, match=message):
        cn.Results(pd.DataFrame({"task": ["t"], "level": ["brief"], **columns}))


def test_exports_keep_formulas_as_text():
    suite = make_suite()
    suite.tasks[0].id = "=1+1"
    results = make_study(Scripted(), suite).run()
    results.to_csv("t.csv")
    results.to_parquet("t.parquet")
    assert pd.read_csv("t.csv")["task"].tolist() == ["'=1+1", "t1"]
    pd.testing.assert_frame_equal(cn.Results(pd.read_parquet("t.parquet")).summary(), results.summary())


def test_a_folder_of_corral_reports():
    def report(name, metrics, scores):
        trials = [{"score": score, "token_usage": {"prompt_tokens": 9}, "tool_calls": []} for score in scores]
        Path(name).write_text(json.dumps({"metrics": metrics, "task_results": {"t": {"trials": trials}}}))

    report("a_brief.json", {"tool_verbosity": "brief"}, [0, 1])
    report("a_full.json", {"Tool Verbosity": "FULL"}, [1])
    Path("config.json").write_text("{}")
    assert cn.load_results(".").summary()[["level", "score", "input_tokens"]].to_numpy().tolist() == [
        ["brief", 0.5, 9],
        ["full", 1, 9],
    ]
    report("b_brief.json", {"tool_verbosity": "brief"}, [0])
    with pytest.warns(UserWarning, match="same level"):
        assert cn.load_results(".").summary()["model"].tolist() == ["a", "a", "b"]


@pytest.fixture
def four_lines():
    rng = np.random.default_rng(0)
    rows = [
        {"model": model, "format": format, "level": level, "task": task, "score": rng.integers(2), "input_tokens": 99 * index + 50}
        for model in ("a", "$b_") for format in ("json", "xml") for task in range(12)
        for index, level in enumerate([*cn.ToolVerbosity, "no examples", "padded"])
    ]  # fmt: skip
    yield cn.Results(pd.DataFrame(rows))
    pyplot.close("all")


@pytest.mark.parametrize("name", cn.plot.__all__)
def test_a_plot_takes_and_returns_axes_with_labels_apart_and_no_global_change(name, four_lines):
    before, plot = dict(matplotlib.rcParams), getattr(cn.plot, name)
    given = pyplot.subplots()[1]
    assert plot(four_lines, ax=given) is given
    ax = plot(four_lines)
    ax.figure.canvas.draw()
    for labels in (ax.get_yticklabels(), ax.texts):
        boxes = [label.get_window_extent() for label in labels]
        assert not any(box.overlaps(other) for index, box in enumerate(boxes) for other in boxes[:index])
    assert dict(matplotlib.rcParams) == before


def test_the_curve_draws_our_intervals_and_joins_no_variant(four_lines):
    ax, summary = cn.plot.curve(four_lines), four_lines.summary()
    assert [len(line.get_xdata()) for line in ax.lines] == [9] * 4
    assert ax.lines[0].get_ydata().tolist() == summary["score"][:9].tolist()
    assert [bar[:, 1].tolist() for bar in ax.collections[0].get_segments()] == summary[["low", "high"]][
        :11
    ].to_numpy().tolist()
    assert [len(each.lines) for each in cn.plot.curve(four_lines, facet="model")] == [2, 2]
