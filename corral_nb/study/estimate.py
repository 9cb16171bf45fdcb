"""What a study will cost, before it is paid for."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass

from corral_nb.agent.formats.base import Request, first_request
from corral_nb.models.model import Model
from corral_nb.models.tokens import count_request
from corral_nb.results.formatting import dollars
from corral_nb.store.store import Store
from corral_nb.study.plan import Need, Plan
from corral_nb.study.stages import wanted

# Assumed until the study has trials of its own to go by.
STEPS = 3
TOKENS_A_REPLY = 50
TOKENS_AN_OBSERVATION = 50
DIFFERENCE_SD = {"between tasks": 0.15, "within a task": 0.51}  # Together 0.33 at three repeats.
TOKENS_AROUND_A_GRADE = 150
VERSION_1_NOTE = "The study file has format version 1, which kept no replies to reuse, so its trials are bought again."


@dataclass(frozen=True)
class Estimate:
    """The new trials, and their tokens and cost. Costs are in dollars, and NaN if a model has no known price.

    `replays` run their tools again on stored replies. They are free unless a tool's result has changed, and cost
    `replay_cost` if all have. `rescores` execute nothing. `cost` includes a judge's grades of all three kinds.
    """

    trials: int
    input_tokens: int
    output_tokens: int
    cost: float
    detectable_effect: float
    replays: int = 0
    replay_cost: float = 0.0
    rescores: int = 0
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        parts = []
        if self.trials:
            tokens = f"about {self.input_tokens:,} input and {self.output_tokens:,} output tokens"
            parts.append(f"{self.trials:,} trials to run: {tokens}, {dollars(self.cost)}.")
        if self.replays:
            worst = f", then about {dollars(self.replay_cost)} at worst" if self.replay_cost > 0 else ""
            parts.append(f"{self.replays:,} trials to replay, free unless a tool's result has changed{worst}.")
        if self.rescores:
            parts.append(f"{self.rescores:,} stored attempts to score again.")
        if parts and self.cost and not self.trials:
            parts.append(f"Grading: {dollars(self.cost)}.")
        effect = f"a difference of about {self.detectable_effect:.2f}"
        power = f"can detect {effect}" if self.detectable_effect <= 1 else "has too few tasks to detect any effect"
        return " ".join([*(parts or ["No trial is left to run."]), f"This design {power}.", *self.notes])


@dataclass(frozen=True)
class _Usage:
    trials: int = 0
    inputs: float = 0.0
    outputs: float = 0.0
    cost: float = 0.0

    def __add__(self, other: _Usage) -> _Usage:
        return _Usage(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))


def estimate(plan: Plan, store: Store) -> Estimate:
    held = store.inventory()
    waiting: defaultdict[tuple[Need, int], Counter[int]] = defaultdict(Counter)  # The repeats of each task.
    known: defaultdict[int, list[str]] = defaultdict(list)  # Conversations to go by, in each condition.
    for slot in wanted(plan, range(len(plan.arms)), held):
        if (need := plan.need(slot, held)) is not Need.NOTHING:
            waiting[need, slot.condition][slot.task] += 1
        if need is not Need.TRIAL and len(known[slot.condition]) < 200:
            known[slot.condition].append(slot.keys.conversation)
    totals: defaultdict[Need, _Usage] = defaultdict(_Usage)
    grading, untried = 0.0, dict[Model, None]()
    for (need, condition), tasks in waiting.items():
        peers = [each for each in known if plan.arms[each][:2] == plan.arms[condition][:2]]
        conversations = [name for each in peers for name in known[each]]
        usage = store.mean_usage(conversations) if conversations else None
        if usage is None and need is Need.TRIAL:
            untried[plan.arms[condition].model] = None
        steps, reply = _steps_and_reply(plan, usage)
        totals[need] += _Usage(tasks.total()) if need is Need.SCORING else _usage(plan, condition, tasks, steps, reply)
        grading += _grading_cost(plan, tasks, steps * (reply + TOKENS_AN_OBSERVATION))
    new, replays = totals[Need.TRIAL], totals[Need.REPLAY]
    return Estimate(
        new.trials,
        round(new.inputs),
        round(new.outputs),
        new.cost + grading,
        _detectable_effect(plan),
        replays=replays.trials,
        replay_cost=replays.cost,
        rescores=totals[Need.SCORING].trials,
        notes=tuple(_notes(plan, store, new.trials, untried)),
    )


def caveats(plan: Plan) -> list[str]:
    """How what each model reads would differ from the preview."""
    preambles: defaultdict[Model, dict[str, Request]] = defaultdict(dict)
    for condition, arm in enumerate(plan.arms):
        for task in range(len(plan.suite.tasks)):
            offer = plan.offer(plan.slot(condition, task, 0))
            preambles[arm.model][offer.digest] = offer.preamble
    return [caveat for model, each in preambles.items() for caveat in model.caveats(each.values())]


def _notes(plan: Plan, store: Store, trials: int, untried: Iterable[Model]) -> Iterator[str]:
    if reasoners := [model.label for model in untried if model.backend.may_reason()]:
        yield (
            f"Reasoning by {', '.join(reasoners)} is unknown until there are trials to go by, and can multiply the "
            "cost. Run a few tasks first, as with suite.sample(3), or set max_cost."
        )
    if trials:
        yield from caveats(plan)
    if store.version == 1:
        yield VERSION_1_NOTE
    if plan.looks and trials:
        if len(plan.looks.counts) > 1:
            yield "That is the most that it can cost: each level stops once it is decided."
        else:
            yield f"With {len(plan.order)} tasks, there are too few for early_stop to save anything."


def _steps_and_reply(plan: Plan, usage: tuple[float, float] | None) -> tuple[float, float]:
    """The requests in a trial, and the tokens in a reply."""
    if usage:
        return usage[0], usage[1] / usage[0]
    return 1 if plan.suite.mode == "first_reply" else min(STEPS, plan.settings.max_steps), TOKENS_A_REPLY


def _usage(plan: Plan, condition: int, tasks: Counter[int], steps: float, reply: float) -> _Usage:
    model, count = plan.arms[condition].model, tasks.total()
    jobs = {task: plan.job(plan.slot(condition, task, 0)) for task in tasks}
    requests = {task: first_request(job.preamble, job.task.messages) for task, job in jobs.items()}
    sample = next(iter(requests.values()))
    scale = model.backend.count(sample) / count_request(sample)  # The model's own tokenizer, if known.
    first = scale * sum(count_request(requests[task]) * repeats for task, repeats in tasks.items())
    inputs = first * steps + count * (reply + TOKENS_AN_OBSERVATION) * steps * (steps - 1) / 2
    return _Usage(count, inputs, count * steps * reply, model.cost(inputs, count * steps * reply))


def _grading_cost(plan: Plan, tasks: Counter[int], tokens_an_attempt: float) -> float:
    cost = 0.0
    for _, model, _ in plan.snapshot.judges:
        for task, repeats in tasks.items():
            shown = count_request({"messages": plan.suite.tasks[task].messages}) + tokens_an_attempt
            cost += repeats * model.cost(shown + TOKENS_AROUND_A_GRADE, TOKENS_A_REPLY)
    return cost


def _detectable_effect(plan: Plan) -> float:
    from corral_nb.results.stats import detectable_effect

    variance = DIFFERENCE_SD["between tasks"] ** 2 + DIFFERENCE_SD["within a task"] ** 2 / plan.settings.repeats
    comparisons = max(1, len(plan.arms) - len(plan.arms) // len(plan.settings.levels))
    return detectable_effect(variance, len(plan.suite.tasks), comparisons)
