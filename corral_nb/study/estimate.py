"""What a study will cost, before it is paid for."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from corral_nb.agent.formats.base import first_request
from corral_nb.agent.models.tokens import count_request
from corral_nb.store import SCORED, Store
from corral_nb.study.plan import Plan, Slot

# Assumed until the study has trials of its own to go by.
STEPS = 3
TOKENS_A_REPLY = 50
TOKENS_AN_OBSERVATION = 50
DIFFERENCE_SD = {"between tasks": 0.15, "within a task": 0.51}  # Together 0.33 at three repeats.


@dataclass(frozen=True)
class Estimate:
    """The trials still to run. `cost` is in dollars, and NaN if a model has no known price."""

    trials: int
    input_tokens: int
    output_tokens: int
    cost: float
    detectable_effect: float

    def __repr__(self) -> str:
        cost = "cost unknown" if math.isnan(self.cost) else f"${self.cost:,.{4 if 0 < self.cost < 0.01 else 2}f}"
        effect = f"a difference of about {self.detectable_effect:.2f}"
        tokens = f"about {self.input_tokens:,} input and {self.output_tokens:,} output tokens"
        work = f"{self.trials:,} trials to run: {tokens}, {cost}." if self.trials else "No trial is left to run."
        power = f"can detect {effect}" if self.detectable_effect <= 1 else "has too few tasks to detect any effect"
        return f"{work} This design {power}."


def estimate(plan: Plan, store: Store) -> Estimate:
    from corral_nb.analysis.stats import detectable_effect

    waiting: defaultdict[int, Counter[int]] = defaultdict(Counter)
    finished: defaultdict[int, list[Slot]] = defaultdict(list)
    for slot in plan.trials():
        if (status := store.status(slot.key)) in SCORED:
            finished[slot.condition].append(slot)
        elif status != "scorer_error":
            waiting[slot.condition][slot.task] += 1
    trials, inputs, outputs, cost = 0, 0.0, 0.0, 0.0
    for number, tasks in waiting.items():
        condition, count = plan.conditions[number], tasks.total()
        peers = [each for each in finished if plan.conditions[each][:2] == condition[:2]]
        usage = store.mean_usage(slot.key for each in peers for slot in finished[each][:200])
        assumed = 1 if plan.suite.mode == "first_reply" else min(STEPS, plan.study.max_steps)
        steps, reply = (usage[0], usage[1] / usage[0]) if usage else (assumed, TOKENS_A_REPLY)
        jobs = {task: plan.job(Slot(number, task, 0, "")) for task in tasks}
        requests = {task: first_request(job.preamble, job.task.messages) for task, job in jobs.items()}
        sample = next(iter(requests.values()))
        scale = condition.model.backend.count(sample) / count_request(sample)  # The model's own tokenizer, if known.
        first = scale * sum(count_request(requests[task]) * repeats for task, repeats in tasks.items())
        sent = first * steps + count * (reply + TOKENS_AN_OBSERVATION) * steps * (steps - 1) / 2
        trials, inputs, outputs = trials + count, inputs + sent, outputs + count * steps * reply
        cost += condition.model.cost(sent, count * steps * reply)
    study = plan.study
    variance = DIFFERENCE_SD["between tasks"] ** 2 + DIFFERENCE_SD["within a task"] ** 2 / study.repeats
    comparisons = max(1, len(plan.conditions) - len(plan.conditions) // len(study.levels))
    effect = detectable_effect(variance, len(plan.suite.tasks), comparisons)
    return Estimate(trials, round(inputs), round(outputs), cost, effect)
