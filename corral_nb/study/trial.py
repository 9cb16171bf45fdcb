"""The one function that runs a trial: an agent acts in a session, and what it did is scored. Guards watch it."""

from __future__ import annotations

import asyncio
import dataclasses
import math
import pickle
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from corral_nb.agent.formats.base import Request
from corral_nb.agent.loop import Job, Write, converse
from corral_nb.agent.mending import send_mending
from corral_nb.credentials import hiding, redact
from corral_nb.models.completion import Completion
from corral_nb.models.faults import ProviderFault
from corral_nb.store.records import CUT_SHORT, Trial
from corral_nb.store.store import Replies
from corral_nb.study.grader import Grader
from corral_nb.study.ledger import Stopped
from corral_nb.study.reply_cache import MessageKeys, ReplyCache, as_completion
from corral_nb.suites.repeated_calls import Step, results_of
from corral_nb.suites.session import Observation, ScorerFault, Session, clip
from corral_nb.suites.transcript import step_messages
from corral_nb.tools.outage import Outage


class Abandoned(Exception):
    """This execution is given up, and nothing is scored. The replies that it has are kept."""


class Noisy(Abandoned):
    """Says what varies by itself, so that a stored trial cannot be checked."""


class Spoiled(RuntimeError):
    """No score of this run may be kept."""


@dataclass
class Execution:
    """One go at a trial, as plain data: it may have run on a worker."""

    trial: Trial = field(default_factory=Trial)
    cut_short_by: Stopped | Abandoned | None = None  # If so, `trial` is unfinished.
    diverged: bool = False  # The stored trial no longer holds, even if this one did not end.
    seen: Any = None  # What the act noted for a guard.


Act = Callable[[Job, Session, ReplyCache, Execution], Awaitable[None]]  # It fills in the execution's trial.
RunTrial = Callable[[Job, Act], Awaitable[Execution]]


async def run_trial(job: Job, act: Act, cache: ReplyCache) -> Execution:
    """A fault that is not the agent's leaves the trial without a score."""
    with hiding(job.secrets):
        return await _run_trial(job, act, cache)


async def _run_trial(job: Job, act: Act, cache: ReplyCache) -> Execution:
    execution, is_cancelled = Execution(), False
    session = Session(job.suite, job.task, job.tools, job.timeout, toolset=job.toolset)
    grader = Grader(cache, job.sample, job.timeout)
    try:
        await act(job, session, cache, execution)
        await _score(execution.trial, session, grader)
    except (Stopped, Abandoned) as reason:
        execution.cut_short_by = reason
    except ProviderFault as error:
        execution.trial.status, execution.trial.error = "provider_error", str(error)
    except Outage as error:
        execution.trial.status, execution.trial.error = "setup_error", clip(redact(str(error))) or "An outage."
    except ScorerFault as error:
        execution.trial.status, execution.trial.error = "scorer_error", clip(redact(str(error)))
    except asyncio.CancelledError:
        is_cancelled = True
        raise
    finally:
        await session.close(cancelled=is_cancelled)
    try:
        grader.raise_interruption()
    except Stopped as reason:  # A grade was needed that the file lacks.
        execution.cut_short_by, execution.diverged = reason, True
    return execution


async def _score(trial: Trial, session: Session, grader: Grader) -> None:
    """An overflow, a refusal, an agent's crash and an unreadable first reply score 0, whatever the scorer would say."""
    is_unreadable = session.suite.mode == "first_reply" and any(step["error"] for step in trial.steps)
    # After nothing but lookups there is no reply to score, though a target of no call would be met.
    only_looked_up = session.suite.mode == "first_reply" and trial.status == "max_steps"
    if trial.status in CUT_SHORT or is_unreadable or only_looked_up:
        trial.score = 0.0
        session.suite.forfeit(session.state)
    else:
        messages = [*trial.prompt, *step_messages(trial.steps)]
        transcript = pickle.loads(pickle.dumps(messages))  # A quick copy: scorers may edit it.
        trial.score, trial.reason = await session.score(trial.answer, transcript, grader.consult)


class Guard:
    """Watches each trial of a plan. It may hold one back, run it again, or raise Spoiled."""

    async def watch(self, job: Job, act: Act, run: RunTrial) -> Execution:
        return await run(job, act)

    def end(self) -> None:
        """After the plan's last trial."""


def watched_by(guards: Sequence[Guard], run: RunTrial) -> RunTrial:
    """The first guard is the outermost."""
    for guard in reversed(guards):
        run = partial(guard.watch, run=run)
    return run


class Conversation:
    """Where our loop gets its replies: stored ones for as long as the requests match, and then new ones."""

    def __init__(self, job: Job, session: Session, cache: ReplyCache, execution: Execution) -> None:
        self.job, self.session, self.execution, self._cache = job, session, execution, cache
        self.replies: Replies = {}
        self.requests = 0
        self._keys = MessageKeys()
        self._results: list[Observation] = []  # What the next request adds to the last.

    async def hold(self) -> None:
        self.replies = self._cache.usable(await self._cache.load(self.job.key), self.job.model, self._is_unreadable)
        await self.session.open()
        await converse(self.job, self, self.session, self.execution.trial)

    def _is_unreadable(self, completion: Completion) -> bool:
        return bool(self.job.format.read(completion.message, self.session.tools, cut_off=completion.cut_off).error)

    async def ask(self, request: Request) -> Completion:
        key, step = self.key_of(request), self.requests
        results, self._results = self._results, []
        self.requests += 1
        if key in self.replies:
            return as_completion(self.replies[key])
        self.before_paying()
        self.execution.diverged |= any(reply["step"] >= step for reply in self.replies.values())
        completion = await send_mending(self._send, request)
        # With the results that led to it, so that a trial that was killed can be checked too.
        shown = [[result.text, result.error] for result in results]
        await self._cache.keep(self.job.key, key, completion, step, **({"results": shown} if shown else {}))
        return completion

    async def _send(self, request: Request) -> Completion:
        return await self._cache.send(self.job.model, request, self.job.sample, self.job.timeout)

    def key_of(self, request: Request) -> str:
        """The job's key fixes the tools, so this goes by the messages."""
        return self._keys.of(request["messages"])

    def show(self, sources: Sequence[str], results: list[Observation], write: Write) -> list[Observation]:
        self._results = self.choose(sources, results, write)
        return self._results

    def choose(self, sources: Sequence[str], results: list[Observation], write: Write) -> list[Observation]:
        """A replay may choose the stored results in place of these."""
        return [Observation(self.session.ids.to_stored(result.text), result.error) for result in results]

    def before_paying(self) -> None:
        """A replay may raise here."""


async def in_our_loop(job: Job, session: Session, cache: ReplyCache, execution: Execution) -> None:
    """The usual act. It sends every request that has no stored reply."""
    await Conversation(job, session, cache, execution).hold()


async def as_stored(job: Job, session: Session, cache: ReplyCache, execution: Execution) -> None:
    """An act with no setup and no call, so that the stored attempt is only scored again."""
    assert job.stored
    trial = execution.trial = dataclasses.replace(job.stored, score=math.nan, reason=None)
    if trial.status == "scorer_error":
        trial.status, trial.error = "ok" if trial.ended else "max_steps", None


async def rehearse(job: Job, session: Session, cache: ReplyCache, execution: Execution) -> None:
    """An act that repeats the stored trial's calls, whatever they give, and asks no model."""
    await as_stored(job, session, cache, execution)
    execution.seen = []
    await session.open()
    for step in execution.trial.steps:
        if stored := results_of(step):
            calls = job.format.read(step["reply"], session.tools, cut_off=False).calls  # Under the names it wrote.
            fresh = [await session.call(call) for call in calls]
            execution.seen.append(Step([call["name"] for call in step["calls"]], stored, fresh))
            execution.seen[-1].carry_ids(session.ids)
