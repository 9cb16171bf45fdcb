import json

import numpy as np
import pytest
from results.frames import frame_of, results_by, results_of

import corral_nb as cn

from benchmarks import statistics
from helpers import make_study

GAINS = frame_of(minimal=[0] * 20, full=[1] * 20)
FLAT = frame_of(minimal=[0] * 20, full=[0] * 20)


def test_pooling_averages_within_each_task_so_that_models_are_not_more_tasks():
    (pooled,) = results_by("model", a=GAINS, b=FLAT).compare("minimal", pool="model").itertuples()
    (alone,) = results_of(minimal=[0] * 20, full=[0.5] * 20).compare("minimal").itertuples()
    assert (pooled.model, pooled.tasks, pooled.weights) == ("all", 20, "1/2 each")
    assert (pooled.difference, pooled.low, pooled.p) == (0.5, alone.low, alone.p)


def test_a_model_that_lacks_tasks_weighs_less_and_the_weights_say_so():
    (row,) = results_by("model", a=GAINS, b=FLAT[FLAT["task"] < 10]).compare("minimal", pool="model").itertuples()
    assert (row.difference, row.weights) == (0.75, "a 75%, b 25%")


def test_within_gives_each_group_its_rows_under_one_adjustment():
    rows = results_by("suite", a=GAINS, b=FLAT).compare("minimal", within="suite")
    assert rows[["suite", "difference", "tasks", "decision"]].to_numpy().tolist() == [["a", 1, 20, "better"], ["b", 0, 20, "undecided"]]  # fmt: skip
    assert rows["p_adjusted"][0] == 2 * rows["p"][0]
    sized = cn.Results(GAINS.assign(size=GAINS["task"].map({0: 10, 1: 9}).astype("Int64")))
    assert sized.compare("minimal", within="size")[["size", "tasks"]].to_numpy().tolist() == [["9", 1], ["10", 1], ["unknown", 18]]  # fmt: skip


def test_within_tool_goes_by_the_calls_that_are_expected():
    suite = cn.load_suite("instruments")
    targets = {task.prompt: task.target for task in suite.tasks}

    def model(request):
        system, user = (message["content"] for message in request["messages"])
        return json.dumps(targets[user]) if "minutes" in system or targets[user]["name"] != "spin" else "No."

    rows = make_study(model, suite, levels=["minimal", "full"]).run().compare("minimal", within="tool")
    assert dict(zip(rows["tool"], rows["difference"], strict=True)) == {"book": 0, "dose": 0, "heat": 0, "photo": 0, "spin": 1}  # fmt: skip
    assert set(rows["tasks"]) == {6}


def test_the_interaction_tests_the_gap_and_not_two_stars():
    a, b = (frame_of(minimal=[0] * 30, full=[1] * wins + [0] * (30 - wins)) for wins in (7, 4))
    results = results_by("model", a=a, b=b)
    assert results.compare("minimal")["decision"].tolist() == ["better", "undecided"]
    (row,) = results.interaction("minimal").itertuples()
    assert (row.model, row.versus, row.difference) == ("b", "a", pytest.approx(-0.1)) and row.p_adjusted > 0.05
    opposed = results_by("format", json=frame_of(minimal=[1] * 20, full=[0] * 20), xml=GAINS)
    (row,) = opposed.interaction("minimal", by="format").itertuples()
    assert row.difference == row.high == 2 and row.low > 1


def test_a_metric_has_an_interval_of_its_own_and_less_is_better():
    frame = frame_of(minimal=[1] * 4, full=[1] * 4).assign(
        input_tokens=[10] * 4 + [110, 210, 310, 410], output_tokens=1
    )
    (row,) = cn.Results(frame).compare("minimal", metric="tokens").itertuples()
    # The upper bound is that of 100, 200, 300, 400 and 800: mean 360, error sqrt(73000 / 5), t = 2.7764.
    assert (row.difference, row.high) == pytest.approx((250, 360 + 2.7764 * 14600**0.5), abs=0.01) and row.low > 0
    assert row.decision == "worse" and cn.Results(frame).compare("full", metric="tokens")["decision"][0] == "better"
    (row,) = cn.Results(FLAT.assign(errors=0)).compare("minimal", metric="errors").itertuples()
    assert row.low < 0 < row.high and row.p == 1


def test_the_new_intervals_cover():
    rng = np.random.default_rng(0)
    for tasks in (10, 50):
        assert min(statistics.across_models(rng, tasks, 1, 0.9, 0.8, 300)) >= 0.92
        assert statistics.tokens_covered(rng, tasks, 1, 3, 600) >= 0.92


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "speed"}, "Choose from: score, steps"),
        ({"metric": "cost"}, "have no cost"),
        ({"pool": "suite"}, "Choose from: model, format"),
        ({"within": "status"}, "Choose from: suite, tool, length"),
        ({"within": "length"}, "one value for each task"),
        ({"within": "tool"}, "No task names its tool"),
    ],
)
def test_a_question_that_cannot_be_answered_says_why(options, message):
    with pytest.raises(ValueError, match=message):
        cn.Results(GAINS.assign(length=GAINS.index)).compare("minimal", **options)


def test_an_interaction_needs_two_models():
    with pytest.raises(ValueError, match="needs two models"):
        cn.Results(GAINS).interaction("minimal")
