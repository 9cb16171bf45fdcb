"""Do the intervals, tests and recommendation hold? From tests/: python -m benchmarks.statistics [STUDIES]

Task difficulty is Beta-distributed. Each simulated study goes through `cn.Results`, so this measures what a
user gets. Results treats models apart in `summary` and `recommend`, so there many studies share one frame.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd

import corral_nb as cn
from corral_nb.results.summary import summarize

LEVELS = [level.value for level in cn.ToolVerbosity]
DESIGNS = [(10, 1), (10, 10), (20, 3), (20, "1-10"), (50, 1), (50, 3), (50, 10)]
SCENARIOS = list(product([0.5, 0.9], [0.1, 0.8]))  # Mean, and correlation of repeats.
TOKEN_SCENARIOS = [1, 1.5, 3, "growing"]  # A number is the factor between the levels.


def simulate(rng, tasks, repeats, means, correlation, studies=1):
    """Level i has the mean means[i]. On a third of the tasks its difficulty is its own, so effects vary by task."""
    shape, top = (studies, len(means), tasks), max(means)
    size = 1 / correlation - 1
    shared, own = (rng.beta(top * size, (1 - top) * size, dimensions) for dimensions in ((studies, 1, tasks), shape))
    chance = np.where(rng.random(shape) < 1 / 3, own, shared) * (np.array(means) / top)[:, None]
    counts = rng.integers(1, 11, shape) if repeats == "1-10" else np.full(shape, repeats)
    study, level, task = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices(shape))
    score = rng.random(len(study)) < chance[study, level, task]
    return cn.Results(pd.DataFrame({"model": study, "level": np.array(LEVELS)[level], "task": task, "score": score}))


def coverage(rng, tasks, repeats, mean, correlation, studies):
    results = simulate(rng, tasks, repeats, [mean - 0.2, mean], correlation, studies)
    summary, compared = results.summary().query("level == 'brief'"), results.compare("minimal")
    return [_covered(summary, mean), _covered(compared, 0.2)]


def found(rng, tasks, repeats, means, correlation, studies):
    """The share of studies with a finding. Holm's adjustment spans a frame, so each study has its own."""
    tables = (simulate(rng, tasks, repeats, means, correlation).compare("minimal") for _ in range(studies))
    return np.mean([(compared["p_adjusted"] < 0.05).any() for compared in tables])


def wrongly_recommended(rng, tasks, repeats, mean, correlation, studies):
    """The hardest cases: every cheaper level, or one, lies just outside the margin of the best."""
    rates = []
    for means, count in (([mean - 0.051] * 8 + [mean], studies // 10), ([mean - 0.051, mean], studies)):
        levels = simulate(rng, tasks, repeats, means, correlation, count).recommend()["level"]
        rates.append(levels.isin(LEVELS[: len(means) - 1]).mean())
    return max(rates)


def _covered(rows, truth):
    return ((rows["low"] <= truth) & (truth <= rows["high"])).mean()


def across_models(rng, tasks, repeats, mean, correlation, studies):
    """Coverage of the pooled gain and of the interaction. Three models gain 0, 0.2 and 0.4 on the same tasks.

    Here each study is a format, which neither question pools.
    """
    gains = np.array([0, 0.2, 0.4])
    trials = simulate(rng, tasks, repeats, [*(mean - gains), *[mean] * 3], correlation, studies).trials
    arm = trials["level"].map(LEVELS.index)
    results = cn.Results(trials.assign(format=trials["model"], model=arm % 3, level=np.array(LEVELS)[arm // 3]))
    pooled, pairs = results.compare("minimal", pool="model"), results.interaction("minimal")
    truth = gains[pairs["model"].astype(int)] - gains[pairs["versus"].astype(int)]
    return [_covered(pooled, gains.mean()), _covered(pairs, truth)]


def _lognormal(rng, deviation, shape):
    """With the mean 1."""
    return rng.lognormal(-(deviation**2) / 2, deviation, shape)


def tokens_covered(rng, tasks, repeats, scenario, studies):
    """Coverage of a difference in tokens. Each scenario gives the two levels' tokens and their true difference."""
    shape = (studies, tasks, repeats)
    size = 500 * _lognormal(rng, 1, (studies, tasks, 1))  # One task in twenty is five times the median.
    if scenario == "growing":  # Each step sends the whole conversation again.
        before, after = rng.geometric(0.5, shape), rng.geometric(0.6, shape)
        before, after = 300 * before + 50 * before**2, 800 * after + 50 * after**2
        truth = (800 / 0.6 + 50 * 1.4 / 0.6**2) - (300 / 0.5 + 50 * 1.5 / 0.5**2)
    elif scenario == "runaway":  # One task in ten loops at the lower level, and uses eight times the tokens.
        before = 400 * _lognormal(rng, 0.2, shape) * np.where(rng.random(size.shape) < 0.1, 8, 1)
        after, truth = 600 * _lognormal(rng, 0.2, shape), 600 - 400 * 1.7
    else:
        before, after = (factor * size * _lognormal(rng, 0.5, shape) for factor in (1, scenario))
        truth = 500 * (scenario - 1)
    level, study, task, _ = (index.ravel() for index in np.indices((2, *shape)))
    columns = {"model": study, "level": np.array(LEVELS)[level], "task": task, "score": 1}
    results = cn.Results(pd.DataFrame({**columns, "input_tokens": np.ravel([before, after])}))
    return _covered(results.compare("minimal", metric="tokens"), truth)


def pooled_mean_covered(rng, tasks, repeats, mean, correlation, studies):
    """A point of the pooled curve. Three models reach half, 0.8 and all of each task's chance."""
    size, skills = 1 / correlation - 1, np.array([0.5, 0.8, 1])
    chance = rng.beta(mean * size, (1 - mean) * size, (studies, tasks))
    study, model, task, _ = (index.ravel() for index in np.indices((studies, 3, tasks, repeats)))
    score = rng.random(len(study)) < chance[study, task] * skills[model]
    results = cn.Results(pd.DataFrame({"model": model, "level": study, "task": task, "score": score}))
    return _covered(summarize(results.grid, strict=False, pool=["model"]), mean * skills.mean())


def pooled_curve(studies):
    rng = np.random.default_rng(0)
    cases = product([10, 20, 50], [1, 3], SCENARIOS)
    worst = min(pooled_mean_covered(rng, tasks, repeats, *scenario, studies) for tasks, repeats, scenario in cases)
    print(f"A pooled curve's mean is covered in at least {worst:.1%}.")


def with_groups(rng, groups, mean, correlation, studies, *, is_told=True):
    """Coverage of a mean and of a gain of 0.2. A group has 1 to 15 tasks, which share a chance at each level."""
    size = 1 / correlation - 1
    shared, own = (rng.beta(mean * size, (1 - mean) * size, (studies, levels, groups)) for levels in (1, 2))
    chance = np.where(rng.random(own.shape) < 1 / 3, own, shared) * np.array([[1 - 0.2 / mean], [1]])
    group_of_task = np.repeat(np.arange(groups), rng.integers(1, 16, groups))
    study, level, task = (index.ravel() for index in np.indices((studies, 2, len(group_of_task))))
    score = rng.random(len(study)) < chance[study, level, group_of_task[task]]
    frame = pd.DataFrame({"model": study, "level": np.array(LEVELS)[level], "task": task, "score": score})
    results = cn.Results(frame.assign(group=group_of_task[task]) if is_told else frame)
    return [_covered(results.summary().query("level == 'brief'"), mean), _covered(results.compare("minimal"), 0.2)]


def grouped(studies):
    rng = np.random.default_rng(0)
    print("| Groups | Mean covered | Difference covered | Mean, ignoring groups | Difference, ignoring groups |")
    for groups in (10, 20, 50):
        worst = [
            np.min([with_groups(rng, groups, *scenario, studies, is_told=is_told) for scenario in SCENARIOS], axis=0)
            for is_told in (True, False)
        ]
        print(f"| {groups} | {' | '.join(f'{share:.1%}' for share in np.ravel(worst))} |", flush=True)


def comparisons(studies):
    rng = np.random.default_rng(0)
    print("| Tasks x repeats | Mean covered | Difference covered | False finding | Wrong recommendation |")
    for design in DESIGNS:
        covered = np.min([coverage(rng, *design, *scenario, studies) for scenario in SCENARIOS], axis=0)
        false = np.mean([found(rng, *design, [mean] * 9, rho, studies // 4) for mean, rho in SCENARIOS])
        wrong = max(wrongly_recommended(rng, *design, *scenario, studies) for scenario in SCENARIOS)
        print(
            f"| {design[0]} x {design[1]} | {covered[0]:.1%} | {covered[1]:.1%} | {false:.1%} | {wrong:.1%} |",
            flush=True,
        )
    for mean, rho in product([0.5, 0.7, 0.9], [0.1, 0.4, 0.8]):
        print(
            f"gain 0.2 to {mean}, correlation {rho}, 45 x 3: found in {found(rng, 45, 3, [mean - 0.2, mean], rho, studies // 4):.0%}"
        )


def questions(studies):
    rng = np.random.default_rng(0)
    print("| Tasks x repeats | Pooled | Interaction | Tokens | Tokens, with rare runaways |")
    for design in product([10, 20, 50], [1, 3]):
        covered = np.min([across_models(rng, *design, *scenario, studies) for scenario in SCENARIOS], axis=0)
        tokens = min(tokens_covered(rng, *design, scenario, studies) for scenario in TOKEN_SCENARIOS)
        figures = [*covered, tokens, tokens_covered(rng, *design, "runaway", studies)]
        print(f"| {design[0]} x {design[1]} | {' | '.join(f'{share:.1%}' for share in figures)} |", flush=True)


if __name__ == "__main__":
    for table in (questions, comparisons, pooled_curve, grouped):
        table(int(sys.argv[1]) if sys.argv[1:] else 1000)
