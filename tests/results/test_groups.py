import numpy as np
import pandas as pd
import pytest
from results.frames import frame_of, results_by

import corral_nb as cn

from benchmarks.statistics import with_groups
from helpers import make_study, weigh

FIGURES = ["difference", "low", "high", "p", "decision"]


def reader(request):
    system, task = (message["content"] for message in request["messages"])
    return "42" if ("whole grams" in system) != task.startswith("Odd") else "7"


def suite_of(tasks):
    return cn.Suite("s", tools=[weigh], tasks=tasks, scorer=cn.scorers.contains)


def test_a_group_gives_the_figures_of_one_task_with_its_mean():
    rng = np.random.default_rng(0)
    frame = frame_of(minimal=rng.random(60), brief=rng.random(60), full=rng.random(60) ** 0.2)
    frame = frame.assign(group=frame["task"] ** 2 // 300, steps=rng.integers(9, size=len(frame)))
    means = frame.groupby(["level", "group"], as_index=False)[["score", "steps"]].mean()
    grouped, plain = cn.Results(frame), cn.Results(means.rename(columns={"group": "task"}))
    for metric in ("score", "steps"):
        pd.testing.assert_frame_equal(*(results.compare("minimal", metric=metric)[FIGURES] for results in (grouped, plain)))  # fmt: skip
    assert grouped.summary()["score"].tolist() == pytest.approx(plain.summary()["score"].tolist())
    assert grouped.recommend().equals(plain.recommend()) and grouped.tasks_needed() == plain.tasks_needed()
    assert grouped.compare("minimal")[["tasks", "groups"]].iloc[0].tolist() == [60, 12]
    assert "The 60 tasks form 12 groups" in grouped.verdict().detail and "12 groups are the units" in grouped.methods()
    assert "| 60 | 12 |" in grouped.table("markdown")


def test_groups_weigh_alike_belong_to_their_suite_and_count_in_each_subset():
    frame = frame_of(minimal=[0] * 4, full=[1, 1, 1, 0]).assign(group=["a", "a", "a", None] * 2, half=[0, 0, 1, 1] * 2)
    results = results_by("suite", one=frame, other=frame)
    assert results.summary()[["score", "groups"]].iloc[1].tolist() == [0.5, 4]
    assert results.pass_at_k(1)["pass_at_k"].tolist() == [0, 0.5]
    assert results.compare("minimal", within="half")[["difference", "groups"]].to_numpy().tolist() == [[1, 2], [0.5, 4]]


def test_copies_of_a_task_give_no_finding_and_stay_a_group_in_exports_and_joins():
    tasks = [cn.Task(f"{number}-{copy}", f"Weigh {number}.", target="42") for number in range(2) for copy in range(6)]
    results = make_study(reader, suite_of(tasks), levels=["minimal", "detailed"], path="s.db").run()
    results.to_csv("s.csv")
    results.to_parquet("s.parquet")
    make_study(reader, suite_of(tasks[1:]), levels=["minimal", "detailed"], seed=1, path="other.db").run()
    with pytest.warns(UserWarning, match="another seed"):
        joined = cn.load_results(["s.csv", "other.db"])  # Each names a group after its own first copy.
    for same in (results, cn.load_results("s.csv"), cn.load_results("s.parquet"), joined):
        assert same.compare("minimal")[["difference", "groups", "decision"]].iloc[0].tolist() == [1, 2, "undecided"]


def test_planned_looks_cover_whole_groups():
    tasks = [
        cn.Task(
            f"{group}-{turn}", f"{'Odd' if group % 9 == turn else 'Plain'} {group} {turn}", target="42", group=group
        )
        for turn in range(3)
        for group in range(60)
        if turn <= group % 3
    ]
    study = make_study(reader, suite_of(tasks), levels=["minimal", "detailed"], early_stop=0.1)
    results = study.run()
    (row,) = results.compare("minimal").itertuples()
    assert row.decision == "better" and results.stopped_early and not results.interim and not results.origin.outside
    ran = results.trials.query("level == 'detailed'").groupby("group").size()
    assert (row.groups, row.tasks) == (len(ran), ran.sum()) and all(size == int(group) % 3 + 1 for group, size in ran.items())  # fmt: skip
    assert row.difference == pytest.approx(cn.Results(results.trials).compare("minimal")["difference"][0])


def test_intervals_hold_with_strongly_correlated_groups():
    assert min(with_groups(np.random.default_rng(0), 20, 0.5, 0.8, 300)) >= 0.93


def test_the_verdict_says_that_a_log_favours_its_own_documentation():
    results = cn.Results(frame_of(minimal=[0, 1], full=[1, 1]).assign(labelled_by="log"))
    assert "On 2 tasks the score is agreement with a log" in results.verdict().detail
    assert "favours the documentation of that time" in results.methods()
