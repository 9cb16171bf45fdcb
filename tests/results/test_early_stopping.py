import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from corral_nb.results.early_stopping import Looks, plan_looks

from benchmarks.early_stopping import EFFECTS, measure, simulate, study_agrees

LOOKS = plan_looks(400, 8, 0.1)
ZEROS = np.zeros(400)


def decide(baseline, level, looks=LOOKS):
    return looks.decide(baseline, [level])[0]


@settings(max_examples=12, deadline=None)
@given(st.integers(1, 100_000), st.integers(1, 300), st.floats(0.001, 0.99))
def test_any_study_has_looks_that_end_at_its_last_task(tasks, comparisons, margin):
    _, counts, alphas, _ = plan_looks(tasks, comparisons, margin)
    assert list(counts) == sorted(set(counts)) and counts[-1] == tasks
    assert (len(counts) == 1) == (tasks < 40)
    assert 0 < alphas[0] <= alphas[-1] <= 0.05 + 1e-9


def test_one_look_has_the_levels_of_dunnett_and_sidak():
    assert norm.isf(plan_looks(30, 8, 0.1).alphas[0] / 2) == pytest.approx(2.65, abs=0.005)  # From Dunnett's table.
    assert plan_looks(30, 3, 0.1, baselines=3).alphas[0] == pytest.approx(1 - 0.95 ** (1 / 3))


@pytest.mark.parametrize("tasks", [40, 400, 100_000])
def test_the_looks_spend_five_percent_on_normal_differences(tasks):
    _, counts, alphas, _ = plan_looks(tasks, 1, 0.1)
    steps = np.random.default_rng(0).normal(size=(40_000, len(counts))) * np.sqrt(np.diff([0, *counts]))
    erred = np.abs(steps.cumsum(axis=1)) > norm.isf(np.array(alphas) / 2) * np.sqrt(counts)
    assert erred.any(axis=1).mean() == pytest.approx(0.05, abs=0.003)


def test_each_decision_agrees_with_its_interval():
    better, worse, same = decide(ZEROS, ZEROS + 1), decide(ZEROS + 1, ZEROS), decide(ZEROS, ZEROS)
    assert better[:5] == ("better", True, 20, 20, 1) and better.low > 0 and better.p < better.p_adjusted < 0.05
    assert worse.decision == "worse" and worse.high == pytest.approx(-better.low)
    assert same.decision == "equivalent" and -0.1 < same.low < same.high < 0.1 and same.look < 50
    assert decide(np.tile([0, 1], 200), np.tile([1, 0], 200))[:3] == ("undecided", True, 400)


def test_a_baseline_goes_on_while_one_of_its_levels_does():
    baselines = {"sure": "base", "open": "base", "other sure": "other base"}
    assert LOOKS.going_on(baselines, dict.fromkeys([*baselines, *baselines.values()], ())) == {*baselines, "base", "other base"}  # fmt: skip
    means = {"base": [0] * 20, "other base": [0] * 20, "sure": [1] * 20, "other sure": [1] * 20, "open": [0] * 19 + [1]}
    assert LOOKS.going_on(baselines, means) == {"base", "open"}


def test_better_wins_over_equivalent():
    outcome = decide(ZEROS, ZEROS + 0.05, Looks(0.1, [400], [0.05]))
    assert outcome.decision == "better" and outcome.high < 0.1


def test_only_the_scores_up_to_the_deciding_look_matter():
    assert decide(ZEROS, np.ones(19))[:3] == ("undecided", False, 0)
    assert decide(ZEROS, np.ones(20)) == decide([0] * 20 + [1] * 380, [1] * 20 + [0] * 380)


def test_an_unscored_task_keeps_its_place_and_is_no_evidence():
    outcome = decide(ZEROS, [math.nan] * 30 + [1] * 370)
    assert outcome.decision == "better" and outcome.tasks == outcome.look - 30 and outcome.look in LOOKS.counts
    assert decide(ZEROS, ZEROS * math.nan)[:4] == ("undecided", True, 400, 0)


def gaining(tasks):
    return np.arange(30) < tasks


def test_a_finding_eases_the_other_tests_but_not_their_intervals():
    looks, clear, faint = plan_looks(30, 3, 0.1), [gaining(20), gaining(21)], gaining(6)
    alone, eased = looks.decide(ZEROS, [faint])[0], looks.decide(ZEROS, [faint, *clear])[0]
    assert (alone.decision, eased.decision) == ("undecided", "better") and eased.p_adjusted == pytest.approx(eased.p)
    assert alone.low < eased.low == 0 and eased.high == alone.high


def test_levels_that_share_their_trials_ease_the_others_once():
    looks, faint = plan_looks(30, 3, 0.1), gaining(6)
    eased, found, twin = looks.decide(ZEROS, [faint, gaining(20), gaining(20)])
    assert found == twin and [eased, found] == looks.decide(ZEROS, [faint, gaining(20)])


def test_looks_that_a_file_keeps_without_easing_have_none():
    looks = Looks(*plan_looks(30, 3, 0.1)[:3])
    assert looks.decide(ZEROS, [gaining(6), gaining(20), gaining(21)])[0] == decide(ZEROS, gaining(6), looks)


def test_no_level_is_decided_at_a_look_that_another_has_yet_to_reach():
    assert [each.look for each in LOOKS.decide(ZEROS, [np.ones(400), np.ones(19)])] == [0, 0]


def test_easing_keeps_false_findings_rare_beside_true_ones():
    got = measure(plan_looks(100, 8, 0.1), [0.4] * 4 + [0] * 4, 1000, repeats=1, correlation=0.001)
    assert got["false"] <= 0.05 and got["covered"] >= 0.94


def test_looks_survive_json():
    assert decide(ZEROS, ZEROS, Looks(*json.loads(json.dumps(LOOKS)))) == decide(ZEROS, ZEROS)


@pytest.mark.parametrize("margin", [0, 1, -0.1, True, "0.1", math.nan])
def test_a_margin_lies_between_0_and_1(margin):
    with pytest.raises(ValueError, match="between 0 and 1"):
        plan_looks(100, 1, margin)


@pytest.mark.parametrize(
    ("tasks", "effects", "most"), [(400, "all +0.2", 0.15), (400, "seven +0.2", 0.3), (1000, "none", 0.35)]
)
def test_the_benchmark_quickly(tasks, effects, most):
    got = measure(plan_looks(tasks, 8, 0.1), EFFECTS[effects], 200)
    assert got["bought"] <= most and got["false"] <= 0.05 and got["covered"] >= 0.94
    assert got["power"] >= got["holm"] - 0.04


def test_a_study_buys_and_decides_as_the_simulation_does():
    assert study_agrees(simulate(np.random.default_rng(0), 60, [0.45, 0.3, 0], repeats=2))
