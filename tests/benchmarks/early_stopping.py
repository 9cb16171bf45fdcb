"""What does early_stop save, and does it hold? From tests/: python -m benchmarks.early_stopping [STUDIES]

Error rates need thousands of studies, so those go straight through the rule that Study and Results call. A few of
them also go through `cn.Study`, which must buy the same trials and reach the same decisions.
"""

import re
import sys
import warnings
from collections import Counter

import numpy as np

import corral_nb as cn
from corral_nb.results.early_stopping import Looks, plan_looks
from corral_nb.results.stats import Paired, holm

MARGIN = 0.1
WHOLE_STUDIES = 10
EFFECTS = {
    "none": [0] * 8,
    "all +0.1": [0.1] * 8,
    "all +0.2": [0.2] * 8,
    "seven +0.2": [0.2] * 7 + [0],
    "all +0.4": [0.4] * 8,
}
TARGETS = [(400, "all +0.2"), (400, "seven +0.2"), (1000, "none")]


def simulate(rng, tasks, effects, *, repeats=3, correlation=0.3, own=0.2):
    """Scores by level, task and repeat. The baseline's mean is 0.5. On the share `own` of the tasks, a level has a
    difficulty of its own.
    """
    means = 0.5 + np.array([0, *effects])
    top, size = means.max(), 1 / correlation - 1
    shared, apart = (rng.beta(top * size, (1 - top) * size, shape) for shape in (tasks, (len(means), tasks)))
    chance = np.where(rng.random(apart.shape) < own, apart, shared) * (means / top)[:, None]
    return rng.random((*chance.shape, repeats)) < chance[..., None]


def decide(scores, looks):
    """Each level's outcome, and the tasks bought at the baseline and at each level."""
    baseline, *levels = scores.mean(axis=2)
    outcomes = looks.decide(baseline, levels)
    counts = [outcome.look for outcome in outcomes]
    return outcomes, [max(counts), *counts]


def measure(looks, effects, studies, **noise):
    rng, effects, rows = np.random.default_rng(0), np.array(effects), []
    for _ in range(studies):
        scores = simulate(rng, looks.counts[-1], effects, **noise)
        outcomes, bought = decide(scores, looks)
        found = np.array([outcome.decision in ("better", "worse") for outcome in outcomes])
        baseline, *levels = scores.mean(axis=2)
        p = np.array([Paired.of(level - baseline).p for level in levels])
        covered = all(outcome.low <= effect <= outcome.high for outcome, effect in zip(outcomes, effects, strict=True))
        powers = [
            each[effects > 0].sum() / max(1, np.count_nonzero(effects))
            for each in (found, p * len(p) < 0.05, holm(p) < 0.05)
        ]
        rows.append([np.mean(bought) / looks.counts[-1], found[effects == 0].any(), covered, *powers])
    return dict(zip(["bought", "false", "covered", "power", "bonferroni", "holm"], np.mean(rows, axis=0), strict=True))


def through_study(scores):
    """The decisions and the tasks bought, from a Study whose model gives these scores in the plan's order."""
    positions, asked = {}, Counter()

    def model(request):
        level, task = (int(re.search(rf"{word} (\d+)", str(request["messages"]))[1]) for word in ("Wording", "Task"))
        asked[level, task] += 1
        return str(scores[level, positions.setdefault(task, len(positions)), asked[level, task] - 1])

    tool = cn.Tool.from_schema({"name": "act"})
    tasks = [cn.Task(index, f"Task {index}", target="True") for index in range(scores.shape[1])]
    suite = cn.Suite("simulated", tools=[tool], tasks=tasks, scorer=cn.scorers.exact, mode="first_reply")
    levels = [cn.Variant("full", replace={"act": f"Wording {index}"}, name=f"w{index}") for index in range(len(scores))]
    study = cn.Study(suite, [model], levels=levels, repeats=scores.shape[2], early_stop=MARGIN, path=None)
    with warnings.catch_warnings(action="ignore"):
        compared = study.start().wait().compare("w0")
    return compared, [
        sum(count for (level, _), count in asked.items() if level == index) / scores.shape[2]
        for index in range(len(scores))
    ]


def study_agrees(scores):
    outcomes, bought = decide(scores, plan_looks(scores.shape[1], len(scores) - 1, MARGIN))
    compared, bought_by_study = through_study(scores)
    same_decisions = list(compared["decision"]) == [outcome.decision for outcome in outcomes]
    same_intervals = np.allclose(compared[["low", "high"]], [[outcome.low, outcome.high] for outcome in outcomes])
    return same_decisions and same_intervals and bought_by_study == bought


def steps(tasks):
    """From a simple rule to ours, one change at a time."""
    halves = [tasks // share for share in (16, 8, 4, 2) if tasks // share >= 20]
    yield (
        "Looks at 1/16, 1/8, 1/4 and 1/2; Bonferroni over looks and levels",
        Looks(MARGIN, [*halves, tasks], [0.015 / 8 / len(halves)] * len(halves) + [0.035 / 8]),
    )
    counts = plan_looks(tasks, 8, MARGIN).counts
    yield "A look every 10%", Looks(MARGIN, counts, [0.015 / 8 / (len(counts) - 1)] * (len(counts) - 1) + [0.035 / 8])
    yield "Levels that allow for the overlap of looks", plan_looks(tasks, 8, MARGIN, baselines=8)
    yield "And for the shared baseline", Looks(*plan_looks(tasks, 8, MARGIN)[:3])
    yield "And each finding eases the other tests (ours)", plan_looks(tasks, 8, MARGIN)


def report(label, tasks, effects, studies, **noise):
    got = measure(plan_looks(tasks, len(effects), MARGIN), effects, studies, **noise)
    false = f"{got['false']:.1%}" if 0 in effects else ""
    power = " / ".join(f"{got[name]:.0%}" for name in ("power", "bonferroni", "holm")) if any(effects) else ""
    print(f"| {tasks:,} | {label} | {got['bought']:.2f} | {false} | {got['covered']:.1%} | {power} |", flush=True)


def main(studies):
    print("| Tasks | Effects | Bought | False finding | All covered | Power: ours / Bonferroni / Holm |")
    for tasks in (100, 400, 1000):
        for label, effects in EFFECTS.items():
            report(label, tasks, effects, studies)
    for tasks, label in TARGETS:
        report(f"{label}, one difficulty at all levels", tasks, EFFECTS[label], studies, own=0)
    for levels in (2, 9):
        report(
            f"none, {levels} levels, one coin flip a task",
            400,
            [0] * (levels - 1),
            6 * studies,
            repeats=1,
            correlation=0.001,
        )
    for tasks in (30, 400):
        report("four +0.4, one coin flip a task", tasks, [0.4] * 4 + [0] * 4, 6 * studies, repeats=1, correlation=0.001)
    for rules in zip(*(steps(tasks) for tasks, _ in TARGETS), strict=True):
        shares = [
            measure(looks, EFFECTS[label], studies)["bought"]
            for (_, looks), (_, label) in zip(rules, TARGETS, strict=True)
        ]
        print(f"| {rules[0][0]} | {' | '.join(f'{share:.3f}' for share in shares)} |", flush=True)
    for tasks, label in TARGETS:  # The first studies of the table's own rows.
        rng = np.random.default_rng(0)
        agreed = sum(study_agrees(simulate(rng, tasks, EFFECTS[label])) for _ in range(WHOLE_STUDIES))
        print(f"{tasks:,} tasks, {label}: cn.Study agreed in {agreed} of {WHOLE_STUDIES} whole studies.", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
