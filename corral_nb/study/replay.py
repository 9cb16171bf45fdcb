"""The guard that pays for a stored trial again only if its tools have changed. docs/studies.md has the rules."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial

from corral_nb.agent.loop import Job, Write
from corral_nb.study.reply_cache import ReplyCache
from corral_nb.study.trial import Abandoned, Act, Conversation, Execution, Guard, Noisy, RunTrial
from corral_nb.suites.repeated_calls import Results, Step, results_in
from corral_nb.suites.session import Observation, Session
from corral_nb.suites.volatile_ids import Difference

SECONDS_BETWEEN_EXECUTIONS = 1.0  # So that a clock has moved on.

StepAside = Callable[[Job, float], Awaitable[None]]  # Waits for some seconds, while other trials go on.


class Unconfirmed(Abandoned):
    """A result differs from the stored one. Only a second execution can tell why."""


class ReplayGuard(Guard):
    """Executes a trial once, or twice if a result differs from the stored one."""

    def __init__(self, step_aside: StepAside) -> None:
        self._step_aside = step_aside
        self._noise: Noisy | None = None  # Once one is known, no stored trial pays for a change.

    async def watch(self, job: Job, act: Act, run: RunTrial) -> Execution:
        execution = await self._confirmed(job, run)
        if isinstance(execution.cut_short_by, Noisy) and any(step.has_new_error for step in execution.seen):
            execution = await self._confirmed(job, run)  # A tool may fail once by chance.
        if isinstance(execution.cut_short_by, Noisy):
            self._noise = execution.cut_short_by
        return execution

    async def _confirmed(self, job: Job, run: RunTrial) -> Execution:
        first = await run(job, partial(_replay, None))
        if not isinstance(first.cut_short_by, Unconfirmed):
            return first
        await self._step_aside(job, SECONDS_BETWEEN_EXECUTIONS)
        if self._noise and job.stored:
            return Execution(cut_short_by=self._noise, seen=[])
        second = await run(job, partial(_replay, first.seen))
        second.seen = [*(second.seen or ()), *first.seen]
        return second


async def _replay(
    first: list[Step] | None, job: Job, session: Session, cache: ReplyCache, execution: Execution
) -> None:
    conversation = _Replay(job, session, cache, execution)
    conversation.first, execution.seen = first, conversation.steps
    await conversation.hold()
    conversation.before_paying()  # A judge's grade is paid for too.


class _Replay(Conversation):
    def __init__(self, job: Job, session: Session, cache: ReplyCache, execution: Execution) -> None:
        super().__init__(job, session, cache, execution)
        self.first: list[Step] | None = None  # The steps of the first execution, if this is the second.
        self.steps: list[Step] = []
        self._is_unconfirmed = False

    def before_paying(self) -> None:
        if self._is_unconfirmed:
            raise Unconfirmed

    def choose(self, sources: Sequence[str], results: Results, write: Write) -> Results:
        shown = super().choose(sources, results, write)
        if self.first is not None:
            return self._compare_with_first(self.first, sources, results) or shown
        return self._follow_stored(sources, results, shown, write) if self.replies else shown

    def _follow_stored(self, sources: Sequence[str], results: Results, shown: Results, write: Write) -> Results:
        """Go past what may be new ids. If anything differed, nothing is paid for or scored."""
        is_answered = self.key_of(write(shown)) in self.replies
        earlier = [] if is_answered else list(self._earlier_results(write, len(results)))
        if not earlier or shown in earlier:
            self.steps.append(Step(sources, shown, results))
            return shown
        self._is_unconfirmed = True
        candidates = [Step(sources, stored, results) for stored in earlier]
        alike = [step for step in candidates if step.new_ids is not None]
        self.steps.append(min(alike, key=lambda step: step.new_ids or 0) if alike else candidates[0])
        if not alike:
            raise Unconfirmed
        return self.steps[-1].carry_ids(self.session.ids)

    def _earlier_results(self, write: Write, count: int) -> Iterator[Results]:
        """What the model read at this point in earlier runs, the latest first."""
        if self.job.stored:  # It also has the results of its last step, and those of a version-2 file.
            path = results_in(self.job.stored, self.job.suite)
            *before, here = path[: len(self.steps) + 1] or [[]]
            if before == [step.stored for step in self.steps] and len(here) == count:
                yield here
        for key, reply in reversed(self.replies.items()):
            results = [Observation(*result) for result in reply.get("results", ())]
            if reply["step"] == self.requests and len(results) == count and self.key_of(write(results)) == key:
                yield results

    def _compare_with_first(self, first: list[Step], sources: Sequence[str], results: Results) -> Results | None:
        """The stored results, if two executions show that only ids have changed."""
        if self.execution.diverged or len(self.steps) >= len(first):
            return None
        earlier = first[len(self.steps)]
        found = earlier.differences(results)
        self.steps.append(Step(sources, earlier.stored, results))
        if max(found) is Difference.NONE:
            return self.steps[-1].carry_ids(self.session.ids)
        if max(found) is Difference.NOISE and self.job.stored:  # A trial that never ended is just finished.
            tool = sources[found.index(Difference.NOISE)]
            raise Noisy(f"{tool} gave two different results for the same call, as a live service or chance does")
        self.execution.diverged = True
        return None
