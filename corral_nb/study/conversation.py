"""One execution of a trial on its stored replies. docs/studies.md has the rules, under "Replay"."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from corral_nb.agent.formats.base import Message, Request
from corral_nb.agent.loop import Job
from corral_nb.models.completion import Completion
from corral_nb.store.records import Trial
from corral_nb.store.store import Replies
from corral_nb.study.budget import Stopped
from corral_nb.study.reply_cache import ReplyCache, as_completion, digest
from corral_nb.suites.session import Observation
from corral_nb.suites.volatile_ids import Difference, Ids, compare, count_new_ids

Results = list[Observation]  # Of one reply's calls.
Write = Callable[[Results], Request]


class Step(NamedTuple):
    """One reply's calls: the tools' names, the results that the model read, and those of this execution."""

    sources: Sequence[str]
    stored: Results
    fresh: Results

    @property
    def has_new_error(self) -> bool:
        return any(fresh.error and not stored.error for stored, fresh in zip(self.stored, self.fresh, strict=False))


class Unconfirmed(Exception):
    """A result differs from the stored one. Only a second execution can tell why."""


class Noisy(Exception):
    """Says what varies by itself, so that a stored trial cannot be checked."""


class Conversation:
    """Takes stored replies for as long as the requests match, and sends the rest."""

    def __init__(self, job: Job, cache: ReplyCache, replies: Replies) -> None:
        self.ids = Ids()
        self.steps: list[Step] = []
        self.diverged = False  # Whether it has left the stored replies for good.
        self._job, self._cache, self._replies = job, cache, replies
        self._requests = 0
        self._last_key: tuple[list[Message], str] = [], ""
        self._results: Results = []  # What the next request adds to the last.

    async def ask(self, request: Request) -> Completion:
        key, step = self._key_of(request), self._requests
        results, self._results = self._results, []
        self._requests += 1
        if key in self._replies:
            return as_completion(self._replies[key])
        self.before_sending()
        self.diverged |= any(reply["step"] >= step for reply in self._replies.values())
        completion = await self._cache.send(self._job.model, request, self._job.sample, self._job.timeout)
        # With the results that led to it, so that a trial that was killed can be checked too.
        shown = [[result.text, result.error] for result in results]
        await self._cache.keep(self._job.key, key, completion, step, **({"results": shown} if shown else {}))
        return completion

    def _key_of(self, request: Request) -> str:
        """The job's key fixes the tools. A replay asks twice about each request, so the last answer is kept."""
        if request["messages"] != self._last_key[0]:
            self._last_key = request["messages"], digest(request["messages"])
        return self._last_key[1]

    def show(self, sources: Sequence[str], results: Results, write: Write) -> Results:
        self._results = self.choose(sources, results, write)
        return self._results

    def choose(self, sources: Sequence[str], results: Results, write: Write) -> Results:
        return [Observation(self.ids.to_stored(result.text), result.error) for result in results]

    def before_sending(self) -> None:
        pass

    def end(self) -> None:
        pass

    def take(self, step: Step) -> Results:
        """Show the stored results, and carry the fresh ones' ids into what follows."""
        for stored, fresh in zip(step.stored, step.fresh, strict=True):
            if stored != fresh and count_new_ids(stored.text, fresh.text):
                self.ids.learn(stored.text, fresh.text)
        return step.stored


class FirstExecution(Conversation):
    """Follows the stored replies past what may be new ids. If anything differed, it pays nothing and scores nothing."""

    _is_unconfirmed = False

    def choose(self, sources: Sequence[str], results: Results, write: Write) -> Results:
        shown = super().choose(sources, results, write)
        if not self._replies:
            return shown
        is_answered = self._key_of(write(shown)) in self._replies
        earlier = [] if is_answered else list(self._earlier_results(write, len(results)))
        if not earlier or shown in earlier:
            self.steps.append(Step(sources, shown, results))
            return shown
        self._is_unconfirmed = True
        alike = [(count, stored) for stored in earlier if (count := _count_new_ids(stored, results)) is not None]
        nearest = min(alike, key=lambda pair: pair[0])[1] if alike else earlier[0]
        self.steps.append(Step(sources, nearest, results))
        if not alike:
            raise Unconfirmed
        return self.take(self.steps[-1])

    def _earlier_results(self, write: Write, count: int) -> Iterator[Results]:
        """What the model read at this point in earlier runs, the latest first."""
        if self._job.stored:  # It also has the results of its last step, and those of a version-2 file.
            path = results_in(self._job.stored, self._job)
            *before, here = path[: len(self.steps) + 1] or [[]]
            if before == [step.stored for step in self.steps] and len(here) == count:
                yield here
        for key, reply in reversed(self._replies.items()):
            results = [Observation(*result) for result in reply.get("results", ())]
            if reply["step"] == self._requests and len(results) == count and self._key_of(write(results)) == key:
                yield results

    def before_sending(self) -> None:
        self.end()

    def end(self) -> None:
        if self._is_unconfirmed:
            raise Unconfirmed


class SecondExecution(Conversation):
    """Holds each result against the first execution's and the stored one, and so tells a change from ids and noise."""

    def __init__(self, job: Job, cache: ReplyCache, replies: Replies, first: list[Step]) -> None:
        super().__init__(job, cache, replies)
        self._first = iter(first)

    def choose(self, sources: Sequence[str], results: Results, write: Write) -> Results:
        if not self.diverged and (first := next(self._first, None)):
            found = differences(first, results)
            self.steps.append(Step(sources, first.stored, results))
            if max(found) is Difference.NONE:
                return self.take(self.steps[-1])
            if max(found) is Difference.NOISE and self._job.stored:  # A trial that never ended is just finished.
                tool = sources[found.index(Difference.NOISE)]
                raise Noisy(f"{tool} gave two different results for the same call, as a live service or chance does")
            self.diverged = True
        return super().choose(sources, results, write)


class Rehearsal(Conversation):
    """Repeats a trial's calls whatever they give, and sends nothing."""

    def choose(self, sources: Sequence[str], results: Results, write: Write) -> Results:
        assert self._job.stored
        self.steps.append(Step(sources, results_in(self._job.stored, self._job)[len(self.steps)], results))
        return self.take(self.steps[-1])

    def before_sending(self) -> None:
        raise Stopped


def results_in(trial: Trial, job: Job) -> list[Results]:
    """All that the loop passed through `show` in this trial, in order."""
    prompt = trial.prompt[-1]["content"]
    path = [[Observation(prompt)]] if job.suite.runs_on_server and isinstance(prompt, str) else []
    for step in trial.steps:
        if results := [Observation(call["observation"], call["error"]) for call in step["calls"] if "error" in call]:
            path.append(results)
    return path


def differences(first: Step, second: Results) -> list[Difference]:
    """For each call of a step."""
    if len(second) != len(first.fresh):
        return [Difference.NOISE]
    return [compare(*map(_as_text, results)) for results in zip(first.stored, first.fresh, second, strict=True)]


def _as_text(result: Observation) -> str:
    return f"{'!' if result.error else ''} {result.text}"


def _count_new_ids(stored: Results, fresh: Results) -> int | None:
    counts = [count_new_ids(_as_text(old), _as_text(new)) for old, new in zip(stored, fresh, strict=True)]
    return None if None in counts else sum(filter(None, counts))
