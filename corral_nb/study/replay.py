"""The ways to carry out one trial. Each runs here or on a Dask worker, and returns plain data."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from corral_nb.agent.loop import Job, run_trial, score_again
from corral_nb.integrations.own_agent.replies import AgentReplies
from corral_nb.store.records import Trial
from corral_nb.study.budget import Stopped
from corral_nb.study.conversation import (
    Conversation,
    FirstExecution,
    Noisy,
    Rehearsal,
    SecondExecution,
    Step,
    Unconfirmed,
)
from corral_nb.study.grader import Grader
from corral_nb.study.reply_cache import ReplyCache
from corral_nb.suites.session import Consult


@dataclass
class Execution:
    trial: Trial | None = None  # None if it did not reach an end.
    steps: list[Step] = field(default_factory=list)
    diverged: bool = False  # The stored trial no longer holds, even if this one did not end.
    is_unconfirmed: bool = False  # Pass `steps` to `execute_again`, a second or more later.
    noise: str | None = None  # What varied by itself.
    lacks_our_tools: bool = False  # Whether the user's own agent sent none of them.


Action = Callable[..., Awaitable[Execution]]  # Takes a job, a reply cache and any arguments of its own.
CarryOut = Callable[..., Awaitable[Execution]]  # Takes an action, a job and those arguments.


async def execute(job: Job, cache: ReplyCache) -> Execution:
    """Stops short of paying if a tool's result differs from the stored one."""
    return await _execute(job, cache, FirstExecution)


async def execute_again(job: Job, cache: ReplyCache, first: list[Step]) -> Execution:
    return await _execute(job, cache, SecondExecution, first)


async def execute_and_pay(job: Job, cache: ReplyCache) -> Execution:
    """Sends every request that has no stored reply, whatever the reason."""
    return await _execute(job, cache, Conversation)


async def rehearse(job: Job, cache: ReplyCache) -> Execution:
    return await _execute(job, cache, Rehearsal)


async def execute_own_agent(job: Job, cache: ReplyCache, pays_for_ids: bool) -> Execution:
    from corral_nb.integrations.own_agent.trial import OwnAgentRun  # It loads a web server.

    replies = AgentReplies(job, cache, cache.usable(await cache.load(job.key), job.model), pays_for_ids=pays_for_ids)
    run = OwnAgentRun(job, replies.ask)
    execution = await _to_its_end(job, cache, run.run)
    execution.diverged |= replies.diverged
    execution.lacks_our_tools = not run.sent_our_tools
    return execution


async def rescore(job: Job, cache: ReplyCache) -> Execution:
    assert job.stored
    return await _to_its_end(job, cache, partial(score_again, job, job.stored))


async def _execute(job: Job, cache: ReplyCache, kind: type[Conversation], *arguments: Any) -> Execution:
    conversation = kind(job, cache, cache.usable(await cache.load(job.key), job.model), *arguments)
    execution = await _to_its_end(job, cache, partial(run_trial, job, conversation))
    execution.steps = conversation.steps
    execution.diverged |= conversation.diverged
    return execution


async def _to_its_end(job: Job, cache: ReplyCache, run: Callable[[Consult], Awaitable[Trial]]) -> Execution:
    grader = Grader(cache, job.sample, job.timeout)
    try:
        trial = await run(grader.consult)
    except Unconfirmed:
        return Execution(is_unconfirmed=True)
    except Noisy as noise:
        return Execution(noise=str(noise))
    except Stopped:
        return Execution()
    try:
        grader.raise_interruption()
    except Stopped:
        return Execution(diverged=True)  # A grade was needed that the file lacks.
    return Execution(trial)


async def carry_out_alone(action: Action, job: Job, cache: ReplyCache, *arguments: Any) -> Execution:
    """Where no scheduler holds the suite open."""
    async with job.suite.running():
        return await action(job, cache, *arguments)
