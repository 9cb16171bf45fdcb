from itertools import combinations, product

import numpy as np
import pytest

from corral_nb.ablating.draws import draw_units
from corral_nb.ablating.effects import OWN, Trials, estimate_effects, randomization_p
from corral_nb.ablating.plan import smallest_p


def one_tool(seed, tasks, units=6):
    return np.stack([draw_units(seed, f"task {task}", ["tool"] * units, 10) for task in range(tasks)])


def trials_of(scores, shown, called=None):
    tasks, draws, units = shown.shape
    everywhere = np.ones((tasks, 1), bool)
    return Trials(
        scores=scores.astype(float),
        lost=np.isnan(scores),
        shown=shown,
        panel=np.arange(tasks),
        tool=np.zeros(units, int),
        offered=everywhere,
        expected=everywhere & (called is None),
        called=np.zeros((tasks, draws, 1), bool) if called is None else called[..., None],
    )


def test_draws_never_change_since_users_have_paid_for_them():
    shown = draw_units(0, "panel 1", ["spin", "spin", "dose"], 20)
    assert ["".join("01"[cell] for cell in column) for column in shown.T.tolist()] == [
        "10101010100101110010",
        "00111010010110010101",
        "01110011000001111010",
    ]


def test_the_p_value_is_that_of_trying_every_draw():
    values = np.random.default_rng(0).normal(size=(2, 10))
    values -= values.mean(axis=1, keepdims=True)
    shown = one_tool(0, 2)
    sums = [[row[list(half)].sum() for half in combinations(range(10), 5)] for row in values]
    every = np.abs(np.sum(list(product(*sums)), axis=1))
    exact = [(every >= abs(values[column].sum()) - 1e-9).mean() for column in np.moveaxis(shown, -1, 0)]
    assert randomization_p(values, shown) == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize("tasks", [1, 2])
def test_a_perfect_effect_has_the_smallest_p_that_the_refusal_assumes(tasks):
    shown = one_tool(0, tasks)
    assert randomization_p(shown[..., 0] - 0.5, shown)[0] == pytest.approx(smallest_p(tasks, 10))


def test_false_findings_stay_rare_beside_a_strong_unit_and_intervals_cover():
    false, covered = [], []
    for seed in range(200):
        shown = one_tool(seed, 4)
        scores = np.random.default_rng(seed).random((4, 10)) < np.where(shown[..., 0], 0.85, 0.15)
        found = estimate_effects(trials_of(scores, shown))
        false.append(found.is_finding[1:].any())
        covered.append((found.low[1:, OWN] <= 0) & (found.high[1:, OWN] >= 0))
    assert np.mean(false) <= 0.07
    assert np.mean(covered) >= 0.93


def test_no_finding_is_given_where_a_unit_decides_which_failures_are_scored():
    shown = one_tool(0, 20)
    passed = np.random.default_rng(0).random((20, 10)) < 0.5
    found = estimate_effects(trials_of(np.where(shown[..., 0] & ~passed, np.nan, passed), shown))
    assert found.effect[0, OWN] > 0.3
    assert found.withheld[0, OWN]
    assert not found.is_finding.any()


def test_a_unit_that_only_makes_the_agent_log_its_successes_does_not_seem_to_help():
    shown = one_tool(0, 150)
    passed = np.random.default_rng(0).random((150, 10)) < 0.1
    found = estimate_effects(trials_of(passed, shown, called=passed & shown[..., 0]))
    assert found.low[0, OWN] > 0  # The tasks that called the tool are those that were lucky with the unit.
    assert not found.is_finding.any()


def test_a_finding_never_has_an_interval_that_includes_zero():
    for seed in range(100):
        shown = one_tool(seed, 6, units=12)
        scores = shown[..., 0] ^ (np.random.default_rng(seed).random((6, 10)) < 0.03)
        found = estimate_effects(trials_of(scores, shown))
        assert not (found.is_finding & (found.low <= 0) & (found.high >= 0)).any()


def test_the_p_value_of_dense_draws_is_that_of_trying_every_dense_draw():
    values = np.random.default_rng(1).normal(size=(2, 10))
    values -= values.mean(axis=1, keepdims=True)
    shown = np.stack([draw_units(0, f"task {task}", ["tool"] * 6, 10, [8, 8, 8, 5, 5, 10]) for task in range(2)])
    exact = []
    for column in np.moveaxis(shown, -1, 0):
        sums = [[row[list(some)].sum() for some in combinations(range(10), column[0].sum())] for row in values]
        every = np.sum(list(product(*sums)), axis=1) - values[column].sum()
        exact.append(min(1, 2 * min((every >= -1e-9).mean(), (every <= 1e-9).mean())))
    assert randomization_p(values, shown) == pytest.approx(exact, rel=0.1)


def test_a_unit_keeps_its_effect_where_the_one_that_it_depends_on_is_always_shown():
    times = [[5] * 6, [10, 5, 5, 5, 5, 5]]
    rounds = [[draw_units(0, f"{task} {row}", ["tool"] * 6, 10, row) for task in range(12)] for row in times]
    shown = np.hstack([np.stack(drawn) for drawn in rounds])
    found = estimate_effects(trials_of(shown[..., 0] & shown[..., 1], shown))
    assert found.effect[:2, OWN] == pytest.approx([0.5, 0.75], abs=0.05)
