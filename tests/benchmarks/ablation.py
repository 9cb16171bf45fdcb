"""How often `cn.ablate` finds what is there, and what is not: python -m tests.benchmarks.ablation [STUDIES [REAL]]

Five tools of 13 sentences have six tasks each. Each case gives the chance that a trial is right. STUDIES are simulated
from it, with the real draws and estimator. The first REAL of the main cases also run through `cn.ablate`, on a scripted
model that has the same luck, and must give the same table.
"""

import contextlib
import hashlib
import io
import itertools
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parent.parent))

import corral_nb as cn
from corral_nb.ablating import regression
from corral_nb.ablating.ablation import Ablation
from corral_nb.ablating.draws import BLOCK, DENSE, HALF, draw_units
from corral_nb.ablating.effects import OTHERS, OWN, Trials, estimate_effects, is_starved

from ablating_suites import make_study, make_suite, make_tool, read, reader
from helpers import call

NAMES, UNITS, TASKS = ["gate", "safe", "desk", "lift", "door"], 12, 6
UNIT_TOOL = np.repeat(range(5), UNITS)
LONE, COPIES, LURE = [0, 12, 24, 36], [48, 49, 50], 13  # The last tool repeats itself, and the second may lure calls.


class Case(NamedTuple):
    name: str
    right_with: float
    right_without: float
    draws: int = 10
    copies: int = 2
    lure: float = 0.0  # The share of the first tool's calls that a sentence of the second takes.
    shock: float = 0.0  # How far a draw as a whole moves the chance of every task that shares it.
    facts: int = 1  # The first tool needs so many sentences at once.
    tasks: int = TASKS  # Of each tool.

    def chance(self, tool, shown):
        """`shown` has the units last."""
        knows = shown[..., LONE[tool]] if tool < 4 else shown[..., COPIES[: self.copies]].any(axis=-1)
        knows = shown[..., : self.facts].all(axis=-1) if tool == 0 else knows
        chance = np.where(knows, self.right_with, self.right_without)
        return chance * (1 - self.lure * shown[..., LURE]) if tool == 0 else chance

    def is_right(self, seed, task, shown):
        """Like a model at temperature 0: the same for the same request, and unrelated for any other. One for each row."""
        own, common = np.array([[luck(seed, who, row.tobytes()) for row in shown] for who in (task, "all")])
        return own < self.chance(task // self.tasks, shown) + self.shock * np.where(common < 0.5, 1, -1)

    def true_effects(self):
        """Units x (own, others), from every combination of the units that can matter."""
        active = [*LONE, *COPIES, LURE, *range(1, self.facts)]
        shown = np.zeros((2 ** len(active), len(UNIT_TOOL)), bool)
        shown[:, active] = list(itertools.product([False, True], repeat=len(active)))
        chances = np.array([self.chance(tool, shown) for tool in range(5)])
        truth = np.zeros((len(UNIT_TOOL), 2))
        for unit in active:
            by_tool = chances[:, shown[:, unit]].mean(axis=1) - chances[:, ~shown[:, unit]].mean(axis=1)
            truth[unit] = by_tool[UNIT_TOOL[unit]], np.delete(by_tool, UNIT_TOOL[unit]).mean()
        if self.facts > 1:  # These are measured on the dense draws.
            truth[: self.facts, OWN] *= (DENSE / HALF) ** (self.facts - 1)
        return truth.round(9)


MAIN = [
    Case("1 and 0", 1, 0),
    Case("0.85 and 0.15", 0.85, 0.15),
    Case("0.7 and 0.3", 0.7, 0.3, draws=20),
    Case("no effect", 0.5, 0.5),
    Case("1 and 0, five facts at once", 1, 0, facts=5, tasks=12),
]
FURTHER = [
    Case("1 and 0, said three times", 1, 0, copies=3),
    Case("1 and 0, 6 draws", 1, 0, draws=6),
    Case("0.85 and 0.15, 20 draws", 0.85, 0.15, draws=20),
    Case("0.85 and 0.15, a lure", 0.85, 0.15, lure=1),
    Case("no effect, rare failures", 0.95, 0.95),
    Case("0.9 and 0.2, five facts at once", 0.9, 0.2, facts=5, tasks=30),
    Case("no effect, rare successes", 0.2, 0.2),
    Case("no effect, draws move all tasks", 0.5, 0.5, shock=0.4),
]


def luck(seed, task, request):
    return int.from_bytes(hashlib.blake2b(f"{seed} {task}".encode() + request, digest_size=6).digest()) / 2**48


def simulated(case, seed):
    """The rounds of `cn.ablate`, on arrays."""
    tools, task_tool = [NAMES[tool] for tool in UNIT_TOOL], np.repeat(range(5), case.tasks)
    panel, uses = np.tile(range(case.tasks), 5), np.eye(5, dtype=bool)[task_tool]

    def run(label, draws, times, of_tools):
        names = [f"{label}panel {number + 1}" for number in range(case.tasks)]
        shown = np.stack([draw_units(seed, name, tools, draws, times) for name in names])
        scores = np.full((len(panel), shown.shape[1]), np.nan)
        for task in np.flatnonzero(of_tools[task_tool]):
            scores[task, :draws] = case.is_right(seed, task, shown[panel[task], :draws])
        return shown, scores

    def arrays(shown, scores):
        never = np.zeros((*scores.shape, 5), bool)
        return Trials(scores, never[..., 0], shown, panel, UNIT_TOOL, np.ones_like(uses), uses, never)

    first = arrays(*run("", case.draws, HALF, np.ones(5, bool)))
    if not first.scores_low.any():
        return estimate_effects(first)
    _, whole = run("whole ", 1, BLOCK, first.scores_low)
    if not (starved := first.scores_low & is_starved(first.tool_means(first.scores), first.tool_means(whole))).any():
        return estimate_effects(first)
    shown, scores = run("dense ", case.draws, np.where(starved[UNIT_TOOL], DENSE, HALF), starved)
    return estimate_effects(arrays(np.hstack([first.shown, shown]), np.hstack([first.scores, scores])))


def through_ablate(case, seed):
    tools = [make_tool(name, UNITS + 1) for name in NAMES]
    texts = [text for tool in tools for text in re.findall(r"\S.*?\.", tool.docstring)[1:]]

    def model(request):
        documentation, name = read(request)
        task = NAMES.index(name) * case.tasks + int(re.search(r"order (\d+)", request["messages"][1]["content"])[1])
        shown = np.array([[text in documentation for text in texts]])
        return call(name, code="AB" if case.is_right(seed, task, shown)[0] else "ab")

    with contextlib.redirect_stderr(io.StringIO()):
        return cn.ablate(make_study(make_suite(tools, case.tasks), model, seed=seed), draws=case.draws).estimates


def rates(case, studies):
    truth = case.true_effects()
    effect, low, high, is_finding = (
        np.array([getattr(study, name) for study in studies]) for name in ("effect", "low", "high", "is_finding")
    )
    is_right = is_finding & (np.sign(effect) == np.sign(truth))
    covers, is_real = (low <= truth + 1e-9) & (truth - 1e-9 <= high), truth != 0
    return {
        "studies": len(studies),
        "trials": 5 * case.tasks * case.draws,
        "lone": is_right[:, LONE, OWN].mean() if is_real.any() else np.nan,
        "repeated": is_right[:, COPIES[: case.copies], OWN].mean() if is_real.any() else np.nan,
        "all facts": is_right[:, : case.facts, OWN].all(axis=1).mean() if case.facts > 1 else np.nan,
        "lure": is_right[:, LURE, OTHERS].mean() if case.lure else np.nan,
        "false": (is_finding & ~is_right).any(axis=(1, 2)).mean(),
        "covers": covers.mean(),
        "covers real": covers[:, is_real].mean() if is_real.any() else np.nan,
        "width": (high - low)[..., OWN].mean(),
    }


def agree(first, second):
    return all(np.allclose(getattr(first, name), getattr(second, name)) for name in ("effect", "low", "p_adjusted"))


def power(studies, real):
    table = {}
    for case in MAIN + FURTHER:
        found = [simulated(case, seed) for seed in range(studies)]
        table[case.name, "simulated"] = rates(case, found)
        if case in MAIN[:3] or case.copies == 3:
            with mock.patch.object(regression, "MOST_TERMS", 0):
                table[case.name, "unadjusted"] = rates(case, [simulated(case, seed) for seed in range(studies)])
        if case in MAIN and real:
            run = [through_ablate(case, seed) for seed in range(real)]
            table[case.name, "cn.ablate"] = rates(case, run) | {"same": sum(map(agree, run, found))}
        if case.name == "no effect":
            again = (simulated(case._replace(draws=20), seed) for seed in range(studies))
            either = [one.is_finding.any() or two.is_finding.any() for one, two in zip(found, again, strict=True)]
            table[case.name, "at 10 and 20 draws"] = {"studies": studies, "false": np.mean(either)}
    print(pd.DataFrame(table).T.to_string(na_rep="", float_format="{:.4g}".format), flush=True)


def speed():
    """Seconds of CPU, for 300 trials with more and more tools on offer."""
    for count in (5, 21, 42, 84):
        tools = [make_tool(f"tool_{number}", UNITS + 1) for number in range(count)]
        study = make_study(make_suite(tools, TASKS, used=[tool.name for tool in tools[:5]]), reader)
        with contextlib.redirect_stderr(io.StringIO()):
            cn.ablate(study.replace(suite=make_suite(tools[:1])))  # Imports are no part of it.
            start = time.process_time()
            plan = cn.ablate(study, run=False).plan
            planned = time.process_time()
            results = plan.first.study.run()
        ran = time.process_time()
        verdict = Ablation(plan, [(plan.first, results)]).verdict()
        print(
            f"{len(plan.units):,} sentences: planning {planned - start:.1f} s, the run {ran - planned:.1f} s, "
            f"analysis {time.process_time() - ran:.2f} s. {verdict.headline}",
            flush=True,
        )


if __name__ == "__main__":
    given = [int(argument) for argument in sys.argv[1:]]
    speed()
    power(*given, *[1000, 20][len(given) :])
