"""What a study will cost, before it is paid for."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import cache

from corral_nb.agent.formats.base import Request, first_request
from corral_nb.models.model import Model, as_model
from corral_nb.models.tokens import count_request
from corral_nb.results.formatting import counted, dollars
from corral_nb.store.store import Store
from corral_nb.study.plan import Plan, Preamble
from corral_nb.study.settings import repeats_are_copies
from corral_nb.study.stored_trials import Need, StoredTrials
from corral_nb.suites.judge import Judge

# Assumed until the study has trials of its own to go by.
STEPS = 3
TOKENS_A_REPLY = 50
TOKENS_AN_OBSERVATION = 50
DIFFERENCE_SD = {"between tasks": 0.15, "within a task": 0.51}  # Together 0.33 at three repeats.
TOKENS_AROUND_A_GRADE = 150
MOST_CHARACTERS_COUNTED = 1_000_000
CACHE_WRITE_PRICE = 1.25  # Of the list price, as Anthropic asks. Others ask no more than the list price.
MOST_SAMPLES_READ = 50
VERSION_1_NOTE = (
    "The study file has format version 1, which kept no replies to reuse, so its trials are paid for again."
)


@dataclass(frozen=True)
class Estimate:
    """What a run would do and cost. Costs are in dollars, and NaN if a model has no known price.

    Attributes:
        trials: The new trials.
        input_tokens: Theirs, in all.
        output_tokens: Likewise.
        cost: Of the new trials, and of a judge's first grade of any trial.
        detectable_effect: The smallest difference in score that the design finds four times in five.
        replays: The stored trials whose tools and scorer are executed again. That is free unless a result has changed.
        replayed_calls: The tool calls that those repeat.
        replay_cost: What they cost if every result has changed.
        rescores: The stored trials that are scored again without their tools, under `replay=False`.
        notes: What the figures leave out.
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
    replayed_calls: int = 0

    def __repr__(self) -> str:
        parts = []
        if self.trials:
            tokens = f"about {self.input_tokens:,} input and {self.output_tokens:,} output tokens"
            parts.append(f"{self.trials:,} trials to run: {tokens}, {dollars(self.cost)}.")
        if self.replays:
            worst = f", then about {dollars(self.replay_cost)} at worst" if self.replay_cost > 0 else ""
            calls = f", which repeats {counted(self.replayed_calls, 'tool call')}" if self.replayed_calls else ""
            parts.append(
                f"{counted(self.replays, 'stored trial')} to replay{calls}: free unless a result has changed{worst}."
            )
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


def estimate(plan: Plan) -> Estimate:
    with plan.settings.file.open() as store:
        return _estimate(plan, store)


def _estimate(plan: Plan, store: Store) -> Estimate:
    earlier, answered = StoredTrials(plan, store), store.conversations()
    waiting: defaultdict[tuple[Need, int], Counter[int]] = defaultdict(Counter)  # The repeats of each task.
    known: defaultdict[tuple[Model, str], list[int]] = defaultdict(list)  # Trials to go by, for a model and a format.
    ungraded: set[tuple[Need, int]] = set()
    has_judge, replayed_calls = not plan.suite.has_pure_scorer, 0  # A scorer of the user's may ask one.
    samples: dict[str, None] = {}  # Of the stored trials. Grades are filed under them.
    for slot in plan.wanted(range(len(plan.conditions)), earlier.score):
        need, condition = earlier.need(slot), plan.conditions[slot.condition]
        if need is not Need.NOTHING:
            waiting[need, slot.condition][slot.task] += 1
            if has_judge and (need is Need.TRIAL or plan.sample_of(slot) not in answered):
                ungraded.add((need, slot.condition))
        if stored := earlier.attempt(slot):
            known[condition.model, condition.format].append(stored.number)
            if has_judge and stored.score is not None:
                samples[plan.sample_of(slot)] = None
            replayed_calls += stored.calls if need is Need.REPLAY and plan.suite.executes_calls else 0
    usages = {line: store.mean_usage(numbers) for line, numbers in known.items()}
    totals: defaultdict[Need, _Usage] = defaultdict(_Usage)
    first_requests, grading, regrading = _FirstRequests(plan), 0.0, 0.0
    saving = 0.0
    untried: dict[Model, None] = {}
    cost_of_a_grade = _cost_of_a_grade(store, samples)
    for (need, index), tasks in waiting.items():
        condition = plan.conditions[index]
        usage = usages.get((condition.model, condition.format))
        if usage is None and need is Need.TRIAL:
            untried[condition.model] = None
        steps, reply = _steps_and_reply(plan, usage)
        first = sum(first_requests.tokens(index, task) * repeats for task, repeats in tasks.items())
        totals[need] += _usage(condition.model, tasks.total(), first, steps, reply)
        if need is Need.TRIAL:
            saving += first_requests.saved_by_cache(index, tasks, steps)
        if isinstance(judge := plan.suite.scorer, Judge):
            grades = _grading_cost(judge, plan, tasks, steps * (reply + TOKENS_AN_OBSERVATION))
        else:
            grades = cost_of_a_grade * tasks.total()
        if (need, index) in ungraded:
            grading += grades
        else:
            regrading += grades
    new, replays = totals[Need.TRIAL], totals[Need.REPLAY]
    notes = list(_notes(plan, store, new.trials, untried))
    if saving > 0.005:
        notes.append(f"That counts on the provider's prompt cache. Without it, {dollars(new.cost + grading)}.")
    if has_judge and new.trials and not samples and not isinstance(plan.suite.scorer, Judge):
        notes.append("If your scorer asks a judge, that is counted only once there are trials to go by.")
    return Estimate(
        new.trials,
        round(new.inputs),
        round(new.outputs),
        new.cost - saving + grading,
        _detectable_effect(plan),
        replays=replays.trials,
        replay_cost=replays.cost + regrading,
        rescores=totals[Need.SCORING].trials,
        notes=tuple(notes),
        replayed_calls=replayed_calls,
    )


def caveats(plan: Plan) -> list[str]:
    """How what each model reads would differ from the preview."""
    requests: defaultdict[Model, dict[str, Request]] = defaultdict(dict)
    for condition, preambles in zip(plan.conditions, plan.preambles, strict=True):
        requests[condition.model] |= {preamble.digest: preamble.request for preamble in preambles}
    return [caveat for model, distinct in requests.items() for caveat in model.caveats(distinct.values())]


def _notes(plan: Plan, store: Store, trials: int, untried: Iterable[Model]) -> Iterator[str]:
    if reasoners := [model.label for model in untried if model.backend.may_reason()]:
        yield (
            f"Reasoning by {', '.join(reasoners)} is unknown until there are trials to go by, and can multiply the "
            "cost. Run a few tasks first, as with suite.sample(3), or set max_cost."
        )
    if trials:
        yield from caveats(plan)
        yield from plan.settings.agent.estimate_notes
    if trials and plan.settings.repeats > 1 and repeats_are_copies(plan.settings.models):
        yield "At temperature 0 repeats are copies, and detect nothing more. Add tasks instead."
    spent, ending = store.spending(plan.work)
    if spent and not ending and plan.settings.max_cost is not None:
        yield f"{dollars(spent)} of its cap of {dollars(plan.settings.max_cost)} is spent already."
    if store.version == 1:
        yield VERSION_1_NOTE
    if plan.looks and trials:
        if len(plan.looks.counts) > 1:
            yield "That is the most that it can cost: each level stops once it is decided."
        else:
            yield f"With {len(plan.groups)} independent tasks, there are too few for early_stop to save anything."


def _steps_and_reply(plan: Plan, usage: tuple[float, float] | None) -> tuple[float, float]:
    """The requests in a trial, and the tokens in a reply."""
    if usage:
        return usage[0], usage[1] / usage[0]
    steps = STEPS if plan.suite.mode == "agent" else 2 if plan.suite.lookups else 1
    return min(steps, plan.settings.max_steps), TOKENS_A_REPLY


class _FirstRequests:
    """Counts each task and each preamble once. Past a limit a preamble goes by its length, as hundreds read alike."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._tasks = cache(lambda task: count_request({"messages": plan.task_records[task].messages}))
        self._preambles: dict[str, float] = {}
        self._scales: dict[tuple[Model, str], float] = {}
        self._characters: Counter[str] = Counter()  # Of the preambles that were counted, by format,
        self._tokens: Counter[str] = Counter()  # and their tokens.

    def tokens(self, index: int, task: int) -> float:
        model, format, _ = self._plan.conditions[index]
        preamble = self._plan.preambles[index][task]
        if (model, format) not in self._scales:  # To the model's own tokenizer, if that is known.
            request = first_request(preamble.request, self._plan.task_records[task].messages)
            self._scales[model, format] = model.backend.count(request) / count_request(request)
        if preamble.digest not in self._preambles:
            self._preambles[preamble.digest] = self._count(preamble, format)
        return self._scales[model, format] * (self._preambles[preamble.digest] + self._tasks(task))

    def saved_by_cache(self, index: int, tasks: Counter[int], steps: float) -> float:
        """The dollars that these trials save by reading their preambles from a cache. Call `tokens` for them first."""
        model, format, _ = self._plan.conditions[index]
        requests: defaultdict[str, float] = defaultdict(float)
        for task, repeats in tasks.items():
            if (preamble := self._plan.preambles[index][task]).is_cacheable:
                requests[preamble.digest] += repeats * steps
        saving = 0.0
        for digest, count in requests.items():
            tokens = self._scales[model, format] * self._preambles[digest]
            whole, cached = model.cost(tokens, 0), model.cost(tokens, 0, cached_tokens=tokens)
            if cached < whole:
                saving += (count - 1) * (whole - cached) - (CACHE_WRITE_PRICE - 1) * whole
        return saving

    def _count(self, preamble: Preamble, format: str) -> float:
        if self._characters[format] > MOST_CHARACTERS_COUNTED:
            return len(preamble.json) * self._tokens[format] / self._characters[format]
        tokens = count_request(preamble.request)
        self._characters[format] += len(preamble.json)
        self._tokens[format] += tokens
        return tokens


def _usage(model: Model, count: int, first: float, steps: float, reply: float) -> _Usage:
    """`first` is the tokens of all the trials' first requests."""
    inputs = first * steps + count * (reply + TOKENS_AN_OBSERVATION) * steps * (steps - 1) / 2
    return _Usage(count, inputs, count * steps * reply, model.cost(inputs, count * steps * reply))


def _grading_cost(judge: Judge, plan: Plan, tasks: Counter[int], tokens_an_attempt: float) -> float:
    model, cost = as_model(judge.model), 0.0
    for task, repeats in tasks.items():
        shown = count_request({"messages": plan.suite.tasks[task].messages}) + tokens_an_attempt
        cost += repeats * model.cost(shown + TOKENS_AROUND_A_GRADE, TOKENS_A_REPLY)
    return cost


def _cost_of_a_grade(store: Store, samples: Iterable[str]) -> float:
    """What the scorer really paid for a stored trial. Conditions share a sample, so this errs on the high side."""
    chosen = list(samples)[:MOST_SAMPLES_READ]
    costs = [grade["cost"] for sample in chosen for grade in store.replies(sample).values()]
    return sum(costs) / len(chosen) if chosen else 0.0


def _detectable_effect(plan: Plan) -> float:
    from corral_nb.results.stats import detectable_effect

    has_copies = any(repeats_are_copies([model]) for model in plan.settings.models)
    samples = 1 if has_copies else plan.settings.repeats
    variance = DIFFERENCE_SD["between tasks"] ** 2 + DIFFERENCE_SD["within a task"] ** 2 / samples
    comparisons = max(1, len(plan.conditions) - len(plan.conditions) // len(plan.settings.levels))
    return detectable_effect(variance, len(plan.groups), comparisons)
