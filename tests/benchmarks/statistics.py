"""Do the intervals, tests and recommendation hold? From tests/: python -m benchmarks.statistics [STUDIES]

Task difficulty is Beta-distributed. Each simulated study goes through `cn.Results`, so this measures what a
user gets. Results treats models apart in `summary` and `recommend`, so there many studies share one frame.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd

import corral_nb as cn

LEVELS = [level.value for level in cn.ToolVerbosity]
DESIGNS = [(10, 1), (10, 10), (20, 3), (20, "1-10"), (50, 1), (50, 3), (50, 10)]
SCENARIOS = list(product([0.5, 0.9], [0.1, 0.8]))  # Mean, and correlation of repeats.


def simulate(rng, tasks, repeats, means, correlation, studies=1):
    """Level i has the mean means[i]. On a third of the tasks its difficulty is its own, so effects vary by task."""
    shape, top = (studies, len(means), tasks), max(means)
    size = 1 / correlation - 1
    shared, own = (rng.beta(top * size, (1 - top) * size, each) for each in ((studies, 1, tasks), shape))
    chance = np.where(rng.random(shape) < 1 / 3, own, shared) * (np.array(means) / top)[:, None]
    counts = rng.integers(1, 11, shape) if repeats == "1-10" else np.full(shape, repeats)
    study, level, task = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices(shape))
    score = rng.random(len(study)) < chance[study, level, task]
    return cn.Results(pd.DataFrame({"model": study, "level": np.array(LEVELS)[level], "task": task, "score": score}))


def coverage(rng, tasks, repeats, mean, correlation, studies):
    results = simulate(rng, tasks, repeats, [mean - 0.2, mean], correlation, studies)
    summary, compared = results.summary().query("level == 'brief'"), results.compare("minimal")
    return [
        ((rows["low"] <= truth) & (truth <= rows["high"])).mean() for rows, truth in ((summary, mean), (compared, 0.2))
    ]


def found(rng, tasks, repeats, means, correlation, studies):
    """The share of studies with a finding. Holm's adjustment spans a frame, so each study has its own."""
    each = (simulate(rng, tasks, repeats, means, correlation).compare("minimal") for _ in range(studies))
    return np.mean([(compared["p_adjusted"] < 0.05).any() for compared in each])


def wrongly_recommended(rng, tasks, repeats, mean, correlation, studies):
    """The hardest cases: every cheaper level, or one, lies just outside the margin of the best."""
    rates = []
    for means, count in (([mean - 0.051] * 8 + [mean], studies // 10), ([mean - 0.051, mean], studies)):
        levels = simulate(rng, tasks, repeats, means, correlation, count).recommend()["level"]
        rates.append(levels.isin(LEVELS[: len(means) - 1]).mean())
    return max(rates)


def main(studies):
    rng = np.random.default_rng(0)
    print("| Tasks x repeats | Mean covered | Difference covered | False finding | Wrong recommendation |")
    for design in DESIGNS:
        covered = np.min([coverage(rng, *design, *each, studies) for each in SCENARIOS], axis=0)
        false = np.mean([found(rng, *design, [mean] * 9, rho, studies // 4) for mean, rho in SCENARIOS])
        wrong = max(wrongly_recommended(rng, *design, *each, studies) for each in SCENARIOS)
        print(
            f"| {design[0]} x {design[1]} | {covered[0]:.1%} | {covered[1]:.1%} | {false:.1%} | {wrong:.1%} |",
            flush=True,
        )
    for mean, rho in product([0.5, 0.7, 0.9], [0.1, 0.4, 0.8]):
        print(
            f"gain 0.2 to {mean}, correlation {rho}, 45 x 3: found in {found(rng, 45, 3, [mean - 0.2, mean], rho, studies // 4):.0%}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
