"""The ways to carry out one trial. Each runs here or on a Dask worker, and returns plain data."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from corral_nb.agent.loop import Job, run_trial, score_again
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


@dataclass
class Execution:
    trial: Trial | None = None  # None if it did not reach an end.
    steps: list[Step] = field(default_factory=list)
    diverged: bool = False  # The stored trial no longer holds, even if this one did not end.
    is_unconfirmed: bool = False  # Pass `steps` to `execute_again`, a second or more later.
    noisy_tool: str | None = None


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


async def rescore(job: Job, cache: ReplyCache) -> Execution:
    assert job.stored
    grader = Grader(cache, job.sample, job.timeout)
    try:
        trial = await score_again(job, job.stored, grader.consult)
        grader.raise_interruption()
    except Stopped:
        return Execution(diverged=True)  # A grade was needed that the file lacks.
    return Execution(trial)


async def _execute(job: Job, cache: ReplyCache, kind: type[Conversation], *arguments: Any) -> Execution:
    conversation = kind(job, cache, cache.usable(await cache.load(job.key), job.model), *arguments)
    grader = Grader(cache, job.sample, job.timeout)
    try:
        trial = await run_trial(job, conversation, grader.consult)
    except Unconfirmed:
        return Execution(steps=conversation.steps, is_unconfirmed=True)
    except Noisy as noisy:
        return Execution(noisy_tool=str(noisy))
    except Stopped:
        return Execution(diverged=conversation.diverged)
    try:
        grader.raise_interruption()
    except Stopped:
        return Execution(diverged=True)  # A grade was needed that the file lacks.
    trial.diverged = conversation.diverged
    return Execution(trial, conversation.steps, conversation.diverged)


async def carry_out_alone(action: Action, job: Job, cache: ReplyCache, *arguments: Any) -> Execution:
    """Where no scheduler holds the suite open."""
    async with job.suite.running():
        return await action(job, cache, *arguments)
