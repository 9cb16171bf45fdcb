"""Does `cn.improve(goal="tokens")` cut what it should? python -m tests.benchmarks.shortening [STUDIES [REAL]]

Ten tools have ten sentences and 60 tasks each. Eight need one sentence in every task, and five need another in 30% of
their tasks. STUDIES are simulated, with the real draws, estimator, ranking and tests. REAL more run through
`cn.improve`, on a scripted model whose luck is a hash of its request.
"""

import contextlib
import io
import random
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parent.parent))

import corral_nb as cn
from corral_nb.ablating.draws import BLOCK, HALF, draw_units
from corral_nb.ablating.effects import Trials, estimate_effects
from corral_nb.ablating.ranking import STRONG, evidence_of, nested_cuts
from corral_nb.improving.losses import shows_harm, worse_tools
from corral_nb.improving.sealed import tail_of
from corral_nb.improving.shorten import MOST_CHECKS
from corral_nb.improving.shortening_draws import FEWEST_DRAWS, first_tasks, has_drawn_enough, noise_in, second_times
from corral_nb.results.stats import Paired

from helpers import call

TOOLS, SENTENCES, TASKS, MARGIN = 10, 10, 60, 0.1
UNITS = SENTENCES - 1  # A tool's first sentence always stays.
NAMES = [f"tool_{number}" for number in range(TOOLS)]
UNIT_TOOL, TASK_TOOL = np.repeat(range(TOOLS), UNITS), np.repeat(range(TOOLS), TASKS)
IS_RARE = np.tile(np.arange(TASKS) % 10 < 3, TOOLS)  # The tasks that need the second sentence, where there is one.


class Case(NamedTuple):
    name: str
    right_with: float
    right_without: float
    copies: int = 1  # The first tool says its fact so many times,
    facts: int = 1  # or needs so many at once.

    def knows(self, tasks, shown):
        """`shown` is tasks x trials x units."""
        own = shown.reshape(*shown.shape[:2], TOOLS, UNITS)[np.arange(len(tasks)), :, TASK_TOOL[tasks]]
        tool = TASK_TOOL[tasks, None]
        of_first = own[..., : self.copies].any(axis=2) if self.copies > 1 else own[..., : self.facts].all(axis=2)
        has_main = np.where(tool == 0, of_first, own[..., 0] | (tool >= 8))
        return has_main & (own[..., -1] | ~IS_RARE[tasks, None] | (tool < 5))

    def chance(self, tasks, shown):
        return np.where(self.knows(tasks, shown), self.right_with, self.right_without)

    @property
    def possible_cut(self):
        return 1 - (TOOLS + 8 + 5 + self.facts - 1) / (TOOLS * SENTENCES)


CASES = [
    Case("no noise", 1, 0),
    Case("0.9 and 0.2", 0.9, 0.2),
    Case("0.9 and 0.2, a fact said four times", 0.9, 0.2, copies=4),
    Case("0.9 and 0.2, five facts at once", 0.9, 0.2, facts=5),
]


def shown_without(cut, tasks):
    return np.broadcast_to(~np.isin(range(len(UNIT_TOOL)), list(cut)), (len(tasks), 1, len(UNIT_TOOL)))


def outcome(case, cut, is_adopted, trials):
    tasks = np.arange(len(TASK_TOOL))
    losses = (case.right_with - case.chance(tasks, shown_without(cut, tasks))).reshape(TOOLS, TASKS).mean(axis=1)
    return {"adopted": is_adopted, "cut": len(cut), "loss": losses.mean(), "worst": losses.max(), "trials": trials}


def simulated(case, seed):
    """The steps of `ShorteningPlan`, on arrays."""
    rng = np.random.default_rng(seed)
    is_sealed = rng.random(len(TASK_TOOL)) < 0.5
    open_, sealed = np.flatnonzero(~is_sealed), np.flatnonzero(is_sealed)
    uses = np.eye(TOOLS, dtype=bool)[TASK_TOOL[open_]]
    panel = uses.cumsum(axis=0)[uses] - 1

    def run(tasks, shown):
        return (rng.random(shown.shape[:2]) < case.chance(tasks, shown)).astype(float)

    def run_level(tasks, cut):
        return run(tasks, shown_without(cut, tasks))[:, 0]

    def drawn(label, times):
        tools = [NAMES[tool] for tool in UNIT_TOOL]
        shown = np.stack([draw_units(seed, f"{label} {name}", tools, BLOCK, times) for name in range(panel.max() + 1)])
        return shown, run(open_, shown[panel])

    def arrays(shown, scores):
        never = np.zeros((*scores.shape, TOOLS), bool)
        return Trials(scores, never[..., 0], shown, panel, UNIT_TOOL, np.ones_like(uses), uses, never)

    def by_tool(tasks, differences):
        return {name: differences[TASK_TOOL[tasks] == tool] for tool, name in enumerate(NAMES)}

    at_start, (shown, scores) = run_level(open_, []), drawn("first", HALF)
    first = arrays(shown, np.where(first_tasks(uses, panel)[:, None], scores, np.nan))
    always = evidence_of(estimate_effects(first)) >= STRONG
    shown, scores = drawn("second", times := second_times(first, at_start, always))
    for draws in FEWEST_DRAWS, BLOCK:
        so_far = np.where(np.arange(BLOCK) < draws, scores, np.nan)
        both = arrays(np.hstack([first.shown, shown]), np.hstack([first.scores, so_far]))
        if has_drawn_enough(noise_in(both, at_start, always), times):
            break
    cuts, supported = nested_cuts(estimate_effects(both), [8] * len(UNIT_TOOL), np.ones(len(UNIT_TOOL), bool))
    trials = len(open_) + np.isfinite(both.scores).sum() + len(cuts) * len(sealed)
    for cut in cuts[supported:-1][:MOST_CHECKS]:
        differences, trials = run_level(open_, cut) - at_start, trials + len(open_)
        if not shows_harm(differences, by_tool(open_, differences), MARGIN):
            differences = run_level(sealed, cut) - run_level(sealed, [])
            passes = Paired.of(differences).bound(tail_of(1)) > -MARGIN
            return outcome(case, cut, passes and not worse_tools(by_tool(sealed, differences)), trials)
    return outcome(case, [], False, trials)


def through_improve(case, seed):
    texts = [f"Remark {unit % UNITS} is about {NAMES[tool]}." for unit, tool in enumerate(UNIT_TOOL)]
    tools = []
    for number, name in enumerate(NAMES):
        description = " ".join([f"This will ask {name}.", *texts[number * UNITS : (number + 1) * UNITS]])
        tools.append(cn.Tool.from_schema({"name": name, "description": description, "properties": {"x": {}}}))
    tasks = [cn.Task(n, f"Study {seed}, task {n}", target=f"{NAMES[tool]}(1)") for n, tool in enumerate(TASK_TOOL)]
    requests = []

    def model(request):
        system, prompt = (message["content"] for message in request["messages"])
        requests.append(task := int(prompt.split()[-1]))
        chance = case.chance(np.array([task]), np.array([[[text in system for text in texts]]])).item()
        return call(NAMES[TASK_TOOL[task]], x=int(random.Random(system + prompt).random() < chance))

    suite = cn.Suite("simulated", tools=tools, tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply")
    study = cn.Study(suite, model, levels="full", repeats=1, path=None, seed=seed)
    most = cn.improve(study, goal="tokens", margin=MARGIN, run=False).estimate().trials
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        found = cn.improve(study, goal="tokens", margin=MARGIN)
    cut = [] if found.ladder.tested is None else found.ladder.rungs[found.ladder.tested].cut
    return outcome(case, cut, found.decision == "adopt", len(requests)) | {"estimate": most}


def rates(case, outcomes):
    frame = pd.DataFrame(outcomes)
    prose_cut = frame["cut"].mean() / (TOOLS * SENTENCES)
    return {
        "studies": len(frame),
        "adopted": frame["adopted"].mean(),
        "prose cut": prose_cut,
        "of the possible": prose_cut / case.possible_cut,
        "of all but first": frame["cut"].mean() / len(UNIT_TOOL),
        "mean loss": frame["loss"].mean(),
        "a tool loses over 0.1": (frame["worst"] > 0.1).mean(),
        "and is adopted": ((frame["worst"] > 0.1) & frame["adopted"]).mean(),
        "mean trials": frame["trials"].mean(),
        "most trials": frame["trials"].max(),
        "most of the estimate": (frame["trials"] / frame.get("estimate", np.nan)).max(),
    }


def main(studies=200, real=3):
    table = {}
    for case in CASES:
        table[case.name, "simulated"] = rates(case, [simulated(case, seed) for seed in range(studies)])
        if real and case in CASES[:2]:
            table[case.name, "cn.improve"] = rates(case, [through_improve(case, seed) for seed in range(real)])
    print(pd.DataFrame(table).T.to_string(na_rep="", float_format="{:.4g}".format))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
